package rig

import (
	"encoding/json"
	"errors"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// OwnStreams lists the streams of a deployment, in the order in which the manual backs them up.
var OwnStreams = []string{Index, Pages, Log, "DELAYER_DEAD", "KV_DELAYER_CANCEL", "KV_" + controlBucket}

// Backup is a copy of some streams. Take it with Rig.Backup, and put it back with Rig.Restore.
type Backup []streamBackup

type streamBackup struct {
	request server.JSApiStreamRestoreRequest
	chunks  [][]byte
}

// Backup copies the streams, with the requests that "nats stream backup --no-consumers" sends.
func (r *Rig) Backup(streams ...string) Backup {
	r.T.Helper()
	var backup Backup
	for _, name := range streams {
		backup = append(backup, r.backUpStream(name))
	}
	return backup
}

func (r *Rig) backUpStream(name string) streamBackup {
	r.T.Helper()
	inbox := r.Listen(nats.NewInbox())
	request := server.JSApiStreamSnapshotRequest{DeliverSubject: inbox.sub.Subject, NoConsumers: true}
	var reply server.JSApiStreamSnapshotResponse
	r.callServer("$JS.API.STREAM.SNAPSHOT."+name, Must(json.Marshal(request))(r.T), &reply)

	saved := streamBackup{request: server.JSApiStreamRestoreRequest{Config: *reply.Config, State: *reply.State}}
	for {
		chunk := inbox.Next()
		if len(chunk.Data) == 0 {
			Equal(r.T, "the error of the backup of "+name, chunk.Header.Get("Description"), "")
			return saved
		}
		saved.chunks = append(saved.chunks, chunk.Data)
		if chunk.Reply != "" {
			Must(0, chunk.Respond(nil))(r.T)
		}
	}
}

// Restore deletes those of the backup's streams that exist. It then restores them all, in the order
// of the backup, with the requests that "nats stream restore" sends.
func (r *Rig) Restore(backup Backup) {
	r.T.Helper()
	r.RestoreSlowly(backup, func() {})
}

// RestoreSlowly is like Restore, but calls halfway when half of a stream's backup has been sent.
func (r *Rig) RestoreSlowly(backup Backup, halfway func()) {
	r.T.Helper()
	for _, saved := range backup {
		err := r.JS.DeleteStream(r.Ctx(), saved.request.Config.Name)
		if !errors.Is(err, natsjs.ErrStreamNotFound) {
			Must(0, err)(r.T)
		}
	}
	for _, saved := range backup {
		var reply server.JSApiStreamRestoreResponse
		r.callServer("$JS.API.STREAM.RESTORE."+saved.request.Config.Name, Must(json.Marshal(saved.request))(r.T), &reply)
		for i, chunk := range saved.chunks {
			if i == len(saved.chunks)/2 {
				halfway()
			}
			Must(r.Conn.Request(reply.DeliverSubject, chunk, Timeout))(r.T)
		}
		// An empty chunk ends the restore.
		r.callServer(reply.DeliverSubject, nil, &server.JSApiStreamCreateResponse{})
	}
}

// callServer sends a request of the JetStream API, decodes the reply, and requires that it has no error.
func (r *Rig) callServer(subject string, request []byte, reply interface{ ToError() error }) {
	r.T.Helper()
	msg := Must(r.Conn.Request(subject, request, Timeout))(r.T)
	Must(0, json.Unmarshal(msg.Data, reply))(r.T)
	Must(0, reply.ToError())(r.T)
}
