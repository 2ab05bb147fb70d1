package dispatch

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/ops/activity"
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/sidecar/internal/brokerclock"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/sidecar/internal/health"
	"github.com/nats-delayer/delayer/sidecar/internal/turns"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/tracker"
)

// Shared is what all of an instance's dispatchers use. Every field is safe for concurrent use.
type Shared struct {
	Names      names.Deployment
	Processors *swap.Registry
	Shadows    *ShadowQueue
	Turns      *turns.Limiter
	Preparer   *Preparer
	Bucket     *cancel.Bucket
	Sender     Sender
	Window     *Window
	Clock      *brokerclock.Clock
	Warnings   *health.Warnings
	Damage     *health.Damage
	Cautions   *health.Cautions
	Pace       Pace
	// LargestLetter is optional. It returns the size above which a dead letter is stored without its body, or
	// zero if there is no such size.
	LargestLetter func() int64
	// AdmitLetter is optional. It reports whether a dead letter of about this size may be stored now.
	AdmitLetter func(bytes int) bool

	// LimitDivisor, if above zero, divides the sizes of the rooms and the rate of retries. It lets the simulation
	// reach those limits with few messages.
	LimitDivisor int

	pacer       pacer
	replyGroups replyGroups
	// dispatchers counts those that are not closed.
	dispatchers atomic.Int64
}

// owned returns the number of partitions among which the instance's limits are shared.
func (s *Shared) owned() int { return max(int(s.dispatchers.Load()), 1) }

// scaled returns a limit with LimitDivisor applied.
func (s *Shared) scaled(limit int) int { return max(limit/max(s.LimitDivisor, 1), 1) }

// LiftPace lets messages leave for core subscribers at full speed, until restore is called. It is for
// the test clock, in whose jumps no real time passes.
func (s *Shared) LiftPace() (restore func()) { return s.pacer.lift() }

// Sender publishes to targets. It is a *jetstream.Sender, except in the simulation.
type Sender interface {
	Send(subject string, messages []streams.Outgoing, fill func(int, *nats.Msg), done func([]model.Settle))
}

// RecordWriter writes records to the partition's log, one at a time.
type RecordWriter interface {
	// Write starts to write a record. The next record that is read back goes to Dispatcher.OnRecord.
	Write(record *model.Record)
	// MaxBytes returns the size limit of an encoded record.
	MaxBytes() int
}

// Config is what a dispatcher uses of its own partition.
type Config struct {
	// Epoch is that of the claim by which this instance owns the partition.
	Epoch    uint64
	Takeover Takeover

	// These belong to the partition's goroutine. The dispatcher changes no message in the tracker.
	Tracker *tracker.Partition
	Bodies  *checkpoint.BodyStore
	Records RecordWriter
	Counts  *activity.Counts

	// Go runs work on another goroutine.
	Go func(work func())
	// Post brings an event to Handle. Any goroutine may call it.
	Post func(Event)
	// Wake has the partition call Step soon. Any goroutine may raise it.
	Wake wait.Signal
}

// Dispatcher runs a partition's rounds for as long as this instance owns it.
//
// It belongs to the partition's goroutine, and never waits. That goroutine calls Handle with each
// event, OnRecord with each record that the tracker has applied, and then Step. To hand the partition
// over, it calls Drain and goes on until Drained. It always calls Close.
type Dispatcher struct {
	shared    *Shared
	partition Config
	// ctx ends at Close. It stops the work on other goroutines.
	ctx  context.Context
	stop context.CancelFunc

	// chain is the version of the processors for new rounds. The dispatcher holds a reference to it.
	chain        *swap.Chain
	stopWatching func()
	turns        *turns.Share
	// announcesRates is set while the tracker may have other rates than chain has.
	announcesRates bool
	// regrouping is set until what was due when chain was acquired has been through it.
	regrouping *model.RegroupScan

	outage  *outage
	batches pipeline
	// selected counts the batches so far.
	selected uint64
	// busy has the subjects with a batch that has not been read back yet. Each has at most one.
	busy     map[string]bool
	share    windowShare
	rooms    rooms
	retries  retryBudget
	sizer    roundSizer
	times    roundTimes
	prefetch prefetcher
	subjects subjectStates
	settles  settleQueue
	pace     paceState
	replies  replyWaits
	lookups  lookupRoom
	// latePost has Config.Post until Close. The sender may keep a handler of late replies for good, and the
	// handler must not keep the partition in memory.
	latePost *atomic.Pointer[func(Event)]
	// barrierStarted is when the last barrier was requested.
	barrierStarted time.Time
	// proposal is nil unless a record is on its way.
	proposal *proposal
	// sendingCredits counts the batches from their release until their target has answered.
	sendingCredits int

	// notBefore delays the next round while the log's clock is behind the bucket's.
	notBefore       int64
	recordRequested bool
	draining        bool
}

// New returns a dispatcher with nothing in flight.
func New(ctx context.Context, shared *Shared, partition Config) *Dispatcher {
	ctx, stop := context.WithCancel(ctx)
	shared.dispatchers.Add(1)
	shared.pacer.join(shared.Pace)
	latePost := &atomic.Pointer[func(Event)]{}
	latePost.Store(new(partition.Post))
	d := &Dispatcher{
		shared:    shared,
		partition: partition,
		ctx:       ctx,
		stop:      stop,
		outage:    newOutage(shared, partition.Takeover),
		busy:      map[string]bool{},
		share:     windowShare{window: shared.Window, wake: partition.Wake},
		rooms:     newRooms(partition.Tracker, shared),
		retries:   retryBudget{shared: shared},
		prefetch:  newPrefetcher(partition.Tracker, partition.Bodies),
		subjects:  subjectStates{},
		replies:   newReplyWaits(partition.Tracker, &shared.replyGroups, shared.Clock),
		latePost:  latePost,
		turns:     shared.Turns.Join(partition.Wake),
	}
	d.stopWatching = shared.Processors.Watch(private.Key{}, partition.Wake)
	d.acquireProcessors()
	return d
}

// Epoch returns the epoch in which the dispatcher writes its records.
func (d *Dispatcher) Epoch() uint64 { return d.partition.Epoch }

// RequestRecord has a record written, even if there is nothing to put in it.
func (d *Dispatcher) RequestRecord() { d.recordRequested = true }

// RecordRequested reports whether no record has been read back since RequestRecord.
func (d *Dispatcher) RecordRequested() bool { return d.recordRequested }

// OnBodiesAvailable lets the subjects that were waiting for a page try again.
func (d *Dispatcher) OnBodiesAvailable() { d.prefetch.onBodiesAvailable() }

// Drain starts no new round and no new barrier from now on.
func (d *Dispatcher) Drain() { d.draining = true }

// Drained reports whether every message that was released, or was about to be, is settled in the log.
// Call HurrySettles too, or the last settles will wait for a while.
func (d *Dispatcher) Drained() bool {
	aboutToRelease := d.batches.count(atBarrier) > 0 || d.batches.count(checked) > 0 || d.proposal != nil
	inFlight := d.batches.count(released) > 0 || d.batches.count(sending) > 0
	return !aboutToRelease && !inFlight && d.settles.empty()
}

// Idle reports whether the dispatcher is drained, and nothing else is due or being prepared. A
// subject that waits for a late reply is like one whose target refuses: it is due only at its next attempt.
func (d *Dispatcher) Idle() bool {
	d.replies.expire()
	d.offerTurns()
	t, now := d.partition.Tracker, d.shared.Clock.Now()
	anyParked := t.AnyParked(waitsForPace, now, model.QueueFilter{}) || len(d.replies.fullGroups) > 0
	anyParked = anyParked || d.anyParkedForBlocks(now)
	anyParked = anyParked || d.rooms.anyLines() || t.HasLine(private.Key{}, waitsForPage)
	return d.Drained() && len(d.busy) == 0 && !anyParked && t.NextReady(model.QueueFilter{}) > now
}

// Close stops the rounds at once, whatever is in flight. The next owner sends that again.
func (d *Dispatcher) Close() {
	d.stop()
	d.share.close()
	d.replies.close()
	d.turns.Close()
	d.stopWatching()
	d.chain.Unref()
	d.latePost.Store(nil)
	d.shared.dispatchers.Add(-1)
	d.shared.pacer.leave(d.partition.Wake)
}
