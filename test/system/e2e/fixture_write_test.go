package e2e

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// savedStream is a stream saved as JSON. The server's own files would not do for a bucket, because
// the TTLs of its keys would run out.
type savedStream struct {
	Config   natsjs.StreamConfig
	Messages []savedMessage
}

type savedMessage struct {
	Subject string
	Header  nats.Header
	Data    string
}

// writeIfMissing writes a fixture if -write-fixture is set. It never replaces a fixture that exists.
func writeIfMissing(t *testing.T, path string, content func(*rig.Rig) []byte) {
	if _, err := os.Stat(path); *writeFixture && errors.Is(err, fs.ErrNotExist) {
		rig.Must(0, os.WriteFile(path, content(rig.New(t, nil)), 0o644))(t)
	}
}

// saveStreams returns the named streams as JSON: their configs and, if withMessages is set, the
// last message on each subject.
func saveStreams(r *rig.Rig, withMessages bool, names ...string) []byte {
	var streams []savedStream
	for _, name := range names {
		stream := r.Open(name)
		saved := savedStream{Config: stream.CachedInfo().Config}
		maps.DeleteFunc(saved.Config.Metadata, func(key, _ string) bool { return strings.HasPrefix(key, "_nats.") })
		if withMessages {
			saved.Messages = lastMessages(r, name)
		}
		streams = append(streams, saved)
	}
	return append(rig.Must(json.MarshalIndent(streams, "", "  "))(r.T), '\n')
}

// lastMessages returns the last message on each subject of a stream. It leaves out the headers that
// could not be published again, and replaces this machine's host name.
func lastMessages(r *rig.Rig, stream string) []savedMessage {
	addedByServer := []string{natsjs.StreamHeader, natsjs.SubjectHeader, natsjs.SequenceHeader, natsjs.TimeStampHeaer}
	host := rig.Must(os.Hostname())(r.T)
	var messages []savedMessage
	for _, subject := range r.Subjects(stream, ">") {
		last := r.Last(stream, subject)
		maps.DeleteFunc(last.Header, func(name string, _ []string) bool {
			return slices.Contains(addedByServer, name) || strings.HasPrefix(name, "Nats-Expected-")
		})
		data := strings.ReplaceAll(string(last.Data), `"host":"`+host+`"`, `"host":"old-host"`)
		messages = append(messages, savedMessage{subject, last.Header, data})
	}
	return messages
}

// restoreStreams creates the streams that a fixture holds, with their messages. It returns the
// value of each subject.
func restoreStreams(r *rig.Rig, path string) map[string]string {
	var streams []savedStream
	rig.Must(0, json.Unmarshal(rig.Must(os.ReadFile(path))(r.T), &streams))(r.T)
	values := map[string]string{}
	for _, saved := range streams {
		r.Stream(saved.Config)
		for _, m := range saved.Messages {
			rig.Must(r.JS.PublishMsg(r.Ctx(), &nats.Msg{Subject: m.Subject, Header: m.Header, Data: []byte(m.Data)}))(r.T)
			values[m.Subject] = m.Data
		}
	}
	return values
}

func makeBuckets(r *rig.Rig) []byte {
	r.Sidecar(sidecar.Config{Partitions: 2, InstanceCount: 1, Mapping: "modulo"})
	for _, region := range []string{"us", "eu"} {
		rig.Must(r.Client.ApplyProcessors(r.Ctx(), "rules.yaml",
			"processors: [{name: stamp, headers: {set: {Region: "+region+"}}}]"))(r.T)
	}
	for _, key := range []string{"block.id.b=2F1.a", "block.tag.red"} {
		rig.Must(r.Bucket().Put(r.Ctx(), key, nil))(r.T)
	}
	r.Eventually("the recorded position is stored", func() bool {
		cancelOne(r)
		return len(r.Subjects("KV_DELAYER_CANCEL", "$KV.DELAYER_CANCEL.recorded.*")) > 0
	})
	return saveStreams(r, true, "KV_DELAYER_CANCEL", "KV_DELAYER_CONTROL")
}

func cancelOne(r *rig.Rig) {
	r.Publish("a.b", "", inHour, "Delayer-Id:order/42")
	r.Cancel("a.b", "order/42")
}

func makeDeadLetters(r *rig.Rig) []byte {
	r.Sidecar(sidecar.Config{})
	r.Publish("plain", "one", "Delayer-In:soon", "Delayer-Id:x", "Mine:1", "Nats-Msg-Id:m")
	// A message with this many headers carries them in the dead letter's body.
	r.Publish("packed", "two", append(slices.Repeat([]string{"M:x"}, 520), "Delayer-In:soon")...)
	r.Publish("a.*", "three", now)
	r.Eventually("the messages are dead-lettered", func() bool { return r.State("DELAYER_DEAD").Msgs == 3 })
	return saveStreams(r, true, "DELAYER_DEAD")
}

var groupJobs = natsjs.StreamConfig{Name: "JOBS", Subjects: []string{"jobs.>"}}

func makeGroups(r *rig.Rig) []byte {
	r.Stream(groupJobs)
	member := rig.Spawn(r.T, rig.Command(r.T, nil, "consume", "-s", r.URL, "JOBS",
		"--group", "billing", "--subject", "jobs.{partition}.>", "--partitions", "3"))
	member.AwaitLog("msg=consuming")
	return saveStreams(r, true, "KV_DELAYER_GROUPS")
}

func makeSources(r *rig.Rig) []byte {
	r.Stream(events)
	r.Sidecar(sidecar.Config{Sources: []sidecar.Source{{
		Stream:    events.Name,
		Filter:    "later.>",
		Target:    "due.>",
		Delay:     time.Hour,
		IDHeader:  "Order",
		FromFirst: true,
	}}})
	return saveStreams(r, false, rig.Log)
}

func makeExport(r *rig.Rig) []byte {
	r.Sidecar(sidecar.Config{})
	const at = "Delayer-At:2110-01-01T00:00:00Z"
	r.Publish("a", "text", at, "Delayer-Id:text", "Delayer-Tags:red,blue", "Delayer-Expires:80000h",
		"Delayer-Delivery:core", "Mine:1", "Mine:2")
	r.Publish("a", "\xff\x00", at, "Delayer-Id:bytes", "Mine:\xff")
	r.Publish("a", "run", at, "Delayer-Id:series", "Delayer-Cron:0 9 * * *", "Delayer-Time-Zone:Europe/Berlin", "Delayer-Missed:skip",
		"Delayer-Until:2120-01-01T00:00:00Z", "Delayer-Count:7", "Delayer-Jitter:1m")
	r.AwaitState("a", "series", client.StatePending)
	return []byte(rig.Run(r.T, rig.Command(r.T, nil, "export", "-s", r.URL)).Out)
}
