package rig

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// The sidecar's streams.
const (
	Log   = "DELAYER_LOG"
	Pages = "DELAYER_PAGES"
	Index = "DELAYER_INDEX"
)

// Open returns a stream that exists.
func (r *Rig) Open(name string) natsjs.Stream {
	r.T.Helper()
	return Must(r.JS.Stream(r.Ctx(), name))(r.T)
}

// State is a stream's, now.
func (r *Rig) State(name string) natsjs.StreamState {
	r.T.Helper()
	return r.Open(name).CachedInfo().State
}

// Subjects lists those of a stream that have a message, in order.
func (r *Rig) Subjects(stream, filter string) []string {
	r.T.Helper()
	return slices.Sorted(maps.Keys(Must(r.Open(stream).Info(r.Ctx(), natsjs.WithSubjectFilter(filter)))(r.T).State.Subjects))
}

// Last is the newest message on a subject.
func (r *Rig) Last(stream, subject string) *natsjs.RawStreamMsg {
	r.T.Helper()
	return Must(r.Open(stream).GetLastMsgForSubject(r.Ctx(), subject))(r.T)
}

// Remove deletes the newest message on a subject.
func (r *Rig) Remove(stream, subject string) {
	r.T.Helper()
	Must(0, r.Open(stream).DeleteMsg(r.Ctx(), r.Last(stream, subject).Sequence))(r.T)
}

// Overwrite replaces the newest message on a subject by one with a byte changed.
func (r *Rig) Overwrite(stream, subject string, at int, value byte) {
	r.T.Helper()
	data := r.Last(stream, subject).Data
	data[at] = value
	r.Remove(stream, subject)
	Must(r.JS.Publish(r.Ctx(), subject, data))(r.T)
}

// AwaitCut returns once the log has no publisher's message left.
func (r *Rig) AwaitCut() {
	r.T.Helper()
	nudgeAt := time.Now().Add(2 * time.Second)
	r.Eventually("the log is cut", func() bool {
		// An idle partition holds the last few messages back until the log has gone on, so it is given entries that say nothing.
		if time.Now().After(nudgeAt) {
			r.PublishAll(40, func(int) *nats.Msg { return nats.NewMsg("_DELAYER.0.all") })
			nudgeAt = time.Now().Add(Patience)
		}
		return len(r.Subjects(Log, "_DELAYER.*.in.>")) == 0
	})
}

// EndLeases spares a test the wait for the lease of a sidecar that it has cut off.
func (r *Rig) EndLeases() {
	r.T.Helper()
	control := Must(r.JS.KeyValue(r.Ctx(), "DELAYER_CONTROL"))(r.T)
	for _, subject := range r.Subjects("KV_DELAYER_CONTROL", "$KV.DELAYER_CONTROL.member.*") {
		Must(0, control.Delete(r.Ctx(), strings.TrimPrefix(subject, "$KV.DELAYER_CONTROL.")))(r.T)
	}
}

// Reads watches for pages being read from a stream. The function counts them so far.
func (r *Rig) Reads(stream string) func() int {
	r.T.Helper()
	direct, ofLeader := r.Listen("$JS.API.DIRECT.GET."+stream+".>"), r.Listen("$JS.API.STREAM.MSG.GET."+stream)
	return func() int {
		Must(0, r.Conn.Flush())(r.T)
		directs, _, _ := direct.sub.Pending()
		others, _, _ := ofLeader.sub.Pending()
		return directs + others
	}
}
