package dispatch

import (
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar/internal/brokerclock"
	"github.com/nats-delayer/delayer/sidecar/internal/turns"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/tracker"
)

// The sender keeps a handler for as long as a late reply could come, which may be for good.
func TestAHandlerOfLateRepliesDoesNotKeepAClosedPartitionInMemory(t *testing.T) {
	shared := &Shared{Preparer: &Preparer{Searcher: &jetstream.Searcher{}}, Window: &Window{}, Clock: brokerclock.New(nil)}
	shared.Processors = &swap.Registry{}
	shared.Turns = turns.NewLimiter(shared.Clock.Now, func() (uint64, []model.Rate) { return 0, nil })
	partition := tracker.NewPartition(model.TrackerConfig{})
	inMemory := weak.Make(partition)
	d := New(t.Context(), shared, Config{Tracker: partition, Post: func(Event) { runtime.KeepAlive(partition) }})
	handler := d.replyHandler(&batch{messages: make([]model.Message, 1), attempt: &replyAttempt{}}, 0)
	d.Close()

	runtime.GC()
	if inMemory.Value() != nil {
		t.Error("the partition is still in memory")
	}
	handler(streams.Reply{Final: true}, time.Second)
}
