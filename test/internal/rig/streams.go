package rig

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// The names of the streams that hold the log, the body pages and the index pages.
const (
	Log   = "DELAYER_LOG"
	Pages = "DELAYER_PAGES"
	Index = "DELAYER_INDEX"
)

const controlBucket = "DELAYER_CONTROL"

// Stream creates a stream, as a user would.
func (r *Rig) Stream(config natsjs.StreamConfig) natsjs.Stream {
	r.T.Helper()
	return Must(r.JS.CreateStream(r.Ctx(), config))(r.T)
}

// Open returns an existing stream.
func (r *Rig) Open(name string) natsjs.Stream {
	r.T.Helper()
	return Must(r.JS.Stream(r.Ctx(), name))(r.T)
}

// Edit changes a stream's configuration.
func (r *Rig) Edit(name string, change func(*natsjs.StreamConfig)) {
	r.T.Helper()
	config := r.Open(name).CachedInfo().Config
	change(&config)
	Must(r.JS.UpdateStream(r.Ctx(), config))(r.T)
}

// Bucket opens the cancellation bucket, as a user would.
func (r *Rig) Bucket() natsjs.KeyValue {
	r.T.Helper()
	return Must(r.JS.KeyValue(r.Ctx(), "DELAYER_CANCEL"))(r.T)
}

// State returns a stream's current state.
func (r *Rig) State(name string) natsjs.StreamState {
	r.T.Helper()
	return r.Open(name).CachedInfo().State
}

// Subjects returns the sorted subjects that match the filter and have a message in the stream.
func (r *Rig) Subjects(stream, filter string) []string {
	r.T.Helper()
	info := Must(r.Open(stream).Info(r.Ctx(), natsjs.WithSubjectFilter(filter)))(r.T)
	return slices.Sorted(maps.Keys(info.State.Subjects))
}

// Each calls visit for every message that a stream holds now, in order.
func (r *Rig) Each(stream natsjs.Stream, visit func(natsjs.Msg)) {
	r.T.Helper()
	const maxFetch = 5000
	info := Must(stream.Info(r.Ctx()))(r.T)
	remaining := int(info.State.Msgs)
	consumer := Must(stream.CreateConsumer(r.Ctx(), natsjs.ConsumerConfig{
		AckPolicy:         natsjs.AckNonePolicy,
		MemoryStorage:     true,
		InactiveThreshold: Timeout,
	}))(r.T)
	for remaining > 0 {
		batch := Must(consumer.Fetch(min(remaining, maxFetch)))(r.T)
		for msg := range batch.Messages() {
			visit(msg)
			remaining--
		}
		Must(0, batch.Error())(r.T)
	}
}

// Last returns the newest message on a subject of a stream.
func (r *Rig) Last(stream, subject string) *natsjs.RawStreamMsg {
	r.T.Helper()
	return Must(r.Open(stream).GetLastMsgForSubject(r.Ctx(), subject))(r.T)
}

// Remove deletes the newest message on a subject of a stream.
func (r *Rig) Remove(stream, subject string) {
	r.T.Helper()
	seq := r.Last(stream, subject).Sequence
	Must(0, r.Open(stream).DeleteMsg(r.Ctx(), seq))(r.T)
}

// Overwrite corrupts the newest message on a subject of a stream. It deletes the message, and
// publishes a copy of its body in which the byte at the given offset has the given value.
func (r *Rig) Overwrite(stream, subject string, offset int, value byte) {
	r.T.Helper()
	data := r.Last(stream, subject).Data
	data[offset] = value
	r.Remove(stream, subject)
	Must(r.JS.Publish(r.Ctx(), subject, data))(r.T)
}

// AwaitTruncated waits until the log has been truncated so far that it holds no publisher's message.
func (r *Rig) AwaitTruncated() {
	r.T.Helper()
	const fillerEntries = 40
	fillAt := time.Now().Add(2 * time.Second)
	r.Eventually("the log is truncated", func() bool {
		// An idle partition keeps the last few messages in the log until the log has grown further.
		// So if the wait is long, append entries that have no effect.
		if time.Now().After(fillAt) {
			r.PublishAll(fillerEntries, func(int) *nats.Msg { return nats.NewMsg("_DELAYER.0.all") })
			fillAt = time.Now().Add(Timeout)
		}
		return len(r.Subjects(Log, "_DELAYER.*.in.>")) == 0
	})
}

// DeleteLeases deletes the lease of every sidecar. A test that has disconnected a sidecar calls it to
// avoid waiting for that sidecar's lease to expire.
func (r *Rig) DeleteLeases() {
	r.T.Helper()
	const keyPrefix = "$KV." + controlBucket + "."
	control := Must(r.JS.KeyValue(r.Ctx(), controlBucket))(r.T)
	for _, subject := range r.Subjects("KV_"+controlBucket, keyPrefix+"member.*") {
		Must(0, control.Delete(r.Ctx(), strings.TrimPrefix(subject, keyPrefix)))(r.T)
	}
}

// Reads starts to count the requests for single messages of a stream, which is how a sidecar reads
// pages. It returns a function that gives the count so far.
func (r *Rig) Reads(stream string) func() int {
	r.T.Helper()
	directGets := r.Listen("$JS.API.DIRECT.GET." + stream + ".>")
	leaderGets := r.Listen("$JS.API.STREAM.MSG.GET." + stream)
	return func() int {
		Must(0, r.Conn.Flush())(r.T)
		directCount, _, _ := directGets.sub.Pending()
		leaderCount, _, _ := leaderGets.sub.Pending()
		return directCount + leaderCount
	}
}
