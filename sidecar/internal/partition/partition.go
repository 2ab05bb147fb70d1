// Package partition runs one goroutine for each partition that an instance has in memory.
//
// That goroutine loads a checkpoint and then applies the log to its tracker (apply.go). It does so
// whether or not the instance owns the partition, so a standby has the same state and gives the same
// answers. When the partition is granted to the instance, the goroutine claims it (ownership.go), and
// from then on also runs the rounds of package dispatch. handover.go has the steps of a move.
//
// Only that goroutine touches the tracker, the body store, the checkpointer and the dispatcher. Other
// goroutines reach it by the events in events.go, and by its feed from the log. They may also read its
// state of ownership and the texts of its problems.
package partition

import (
	"context"
	"runtime"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/sidecar/internal/dispatch"
	"github.com/nats-delayer/delayer/sidecar/internal/health"
	"github.com/nats-delayer/delayer/sidecar/internal/logfeed"
	"github.com/nats-delayer/delayer/tracker"
)

// Partition is one partition, from when an instance loads it until the instance lets it go. Call Load,
// and then Run on the goroutine that is to own it. A Partition is never used again after that: to take
// the partition back, the instance loads a new one.
type Partition struct {
	// Any goroutine may use these.
	shared    *Shared
	number    int
	placement Placement
	// ctx ends when the partition stops, and stop ends it.
	ctx        context.Context
	stop       context.CancelFunc
	feed       *logfeed.Feed
	events     *wait.Queue[event]
	goroutines Goroutines
	// Only the partition's goroutine changes the state.
	state atomicState
	// loadedLogEnd is the partition's last sequence in the log at the time of loading.
	loadedLogEnd uint64
	// turnsLearned tells the rate limits to wait for the partition no longer. It may be called more than once.
	turnsLearned func()

	// These belong to the partition's goroutine, except for the texts that Problems reads.
	tracker      *tracker.Partition
	bodies       *checkpoint.BodyStore
	checkpointer *checkpoint.Checkpointer
	records      *recordWriter
	// dispatcher is nil until the instance becomes the owner.
	dispatcher *dispatch.Dispatcher
	// claimedEpoch is the epoch of the last claim that this instance wrote.
	claimedEpoch uint64
	// lastRecordAt is the log time of the last record, and takeover describes the last claim that was applied.
	lastRecordAt  int64
	takeover      dispatch.Takeover
	cancelWriting cancelWriting
	counter       counter
	waiters       []*waiter
	// removalAt is the partition's next turn to remove cancelled rows, or zero if it has asked for none.
	removalAt int64
	// afterHistory is set while the log cannot be applied any further without the history.
	afterHistory func()
	// sharesTurns is set once the rate limits have learned what the tracker has of their turns.
	sharesTurns bool
	// claimEnded is set once the rate limits have been told to wait for a claim. It may be called more than once.
	claimEnded func()
	// scanning is set when a long query has more to do.
	scanning bool
	// failure, once set, stops the partition.
	failure error
}

// Load builds a partition from its checkpoint. The partition stops when the context ends. It calls turnsLearned once it
// has read the log, or has stopped.
func Load(
	ctx context.Context, shared *Shared, number int, placement Placement, turnsLearned func(),
) (*Partition, error) {
	p := &Partition{
		shared:       shared,
		number:       number,
		placement:    placement,
		turnsLearned: turnsLearned,
		events:       wait.NewQueue[event](),
		goroutines:   shared.NewGoroutines(),
	}
	p.ctx, p.stop = context.WithCancel(ctx)
	if err := p.load(); err != nil {
		p.stop()
		return nil, err
	}
	return p, nil
}

func (p *Partition) load() error {
	if err := p.loadCheckpoint(); err != nil {
		return err
	}
	return wait.Together(
		p.loadLastRecordTime,
		func() (err error) {
			p.loadedLogEnd, err = p.shared.Streams.Log.Last(p.ctx, p.number, "")
			return err
		},
	)
}

func (p *Partition) loadCheckpoint() (err error) {
	shared := p.shared
	p.bodies, err = checkpoint.Load(p.ctx, checkpoint.StoreConfig{
		Streams:    shared.Streams,
		Tracker:    model.TrackerConfig{Names: shared.Names, Partition: p.number, LoadZone: header.LoadZone},
		Budget:     shared.CacheBudget,
		StartFetch: p.startFetch,
		OnDamage:   shared.Damage.Report,
	})
	if err != nil {
		return err
	}
	p.tracker = p.bodies.Tracker()
	p.checkpointer = checkpoint.NewCheckpointer(shared.Checkpoints, p.number, p.bodies, p.startCheckpointJob)
	p.records = &recordWriter{
		log:        shared.Streams.Log,
		partition:  p.number,
		lastRecord: p.tracker.LastRecord,
		clock:      shared.Clock,
		warnings:   shared.Warnings,
		goroutines: p.goroutines,
		events:     p.events,
	}

	seq, timestamp := p.bodies.Position()
	p.feed = logfeed.NewFeed(logfeed.FeedConfig{
		Partition: p.number,
		After:     logfeed.Position{Seq: seq, Time: timestamp},
		Slow:      shared.FeedSlow,
		Wake:      p.events.Ready,
		Stop:      p.stop,
		Stopped:   p.ctx.Done(),
	})
	return nil
}

func (p *Partition) loadLastRecordTime() error {
	last := p.tracker.LastRecord()
	if last == 0 {
		return nil
	}
	record, err := p.shared.Streams.Log.Message(p.ctx, last)
	p.lastRecordAt = p.shared.Clock.Shift(record.Time)
	return err
}

// Run is the partition's goroutine. It returns when the partition is handed over or lost, when the
// context of Load ends, or with an error if the partition cannot go on.
func (p *Partition) Run() error {
	p.Start()
	defer p.Close()
	alarm := time.NewTimer(0)
	defer alarm.Stop()

	for p.Running() {
		select {
		case <-p.ctx.Done():
			return nil
		case m := <-p.input():
			p.apply(&m)
		case <-p.events.Ready:
		case <-alarm.C:
		}

		if wake := p.Step(); wake == model.Never {
			alarm.Stop()
		} else {
			alarm.Reset(time.Duration(wake - p.shared.Clock.Now()))
		}
		if p.scanning {
			p.scanning = false
			runtime.Gosched()
		}
	}
	return p.failure
}

// input returns the feed's messages, or nil while none can be applied.
func (p *Partition) input() <-chan streams.LogMessage {
	if !p.canRead() {
		return nil
	}
	return p.feed.Messages()
}

// Step applies the messages and events that have arrived, and starts whatever is due. It returns the
// time at which it must be called again, even if nothing arrives, or model.Never.
func (p *Partition) Step() (wake int64) {
	// Messages that arrive meanwhile wait for the next step, so that a flood cannot hold up deliveries.
	messages := p.feed.Messages()
	for waiting := len(messages); waiting > 0 && p.canRead(); waiting-- {
		m := <-messages
		p.apply(&m)
	}
	for _, e := range p.events.Take() {
		p.handle(e)
	}
	p.reportCounts()
	if !p.Running() {
		return model.Never
	}
	p.waiters = slices.DeleteFunc(p.waiters, (*waiter).check)

	wake = p.stepCheckpointer()
	if p.Owns() {
		p.amendClaim()
		wake = min(wake, p.removeCancelledRows(p.shared.Clock.Now()))
		wake = min(wake, p.dispatcher.Step())
	} else {
		p.claimIfGranted()
	}
	wake = min(wake, p.writeCancelRecords(p.shared.Clock.Now(), p.inCharge()))
	return min(wake, p.records.retryIfOverdue(p.ctx))
}

// inCharge reports whether this instance owns the partition, or no instance does.
func (p *Partition) inCharge() bool { return p.Owns() || !p.placement.OwnedElsewhere() }

func (p *Partition) stepCheckpointer() (wake int64) {
	now := p.shared.Clock.Now()
	owns := p.Owns()
	wantsRecord := p.checkpointer.Tick(now)
	if wantsRecord && owns {
		p.dispatcher.RequestRecord()
	}
	return p.checkpointer.Step(now, checkpoint.Situation{
		InCharge:        p.inCharge(),
		Draining:        p.state.load().leaving(),
		Moving:          p.placement.Moving(),
		LogFull:         p.records.logFull,
		RecordRequested: owns && p.dispatcher.RecordRequested(),
	})
}

// Problems returns what keeps the partition from working, and what has been found damaged. Any
// goroutine may call it.
func (p *Partition) Problems() []string {
	return append(p.shared.Problems(), health.NonEmpty(p.WriteProblem(), p.checkpointer.Problem())...)
}

// WriteProblem says why the log does not take the partition's record, or is "". Any goroutine may call it.
func (p *Partition) WriteProblem() string { return p.records.problem.Text() }

// Feed returns the partition's feed from the log.
func (p *Partition) Feed() *logfeed.Feed { return p.feed }

// Done is closed when the partition stops.
func (p *Partition) Done() <-chan struct{} { return p.ctx.Done() }

// Stop stops the partition at once. Any goroutine may call it.
func (p *Partition) Stop() { p.stop() }

// Wake is the signal that tells the partition's goroutine to call Step. Any goroutine may raise it.
func (p *Partition) Wake() wait.Signal { return p.events.Ready }

// The simulation replaces Run's loop with its own, so that it decides when each step happens. That is
// why Step and the methods below are exported. They belong to the partition's goroutine.

// Start begins the partition's placement. Call it once, before the first Step.
func (p *Partition) Start() { p.goroutines.Go(p.followPlacement) }

// Running reports whether the partition has neither stopped nor failed.
func (p *Partition) Running() bool { return p.failure == nil && p.ctx.Err() == nil }

// Failure returns the error with which the partition failed, or nil.
func (p *Partition) Failure() error { return p.failure }

// HasInput reports whether Step would apply a message of the log.
func (p *Partition) HasInput() bool { return len(p.input()) > 0 }

// HasCancelRecordsLeft reports whether some cancel record is not known to be written.
func (p *Partition) HasCancelRecordsLeft() bool { return !p.bodies.Cancels().Empty() }

// Tracker returns the partition's state.
func (p *Partition) Tracker() *tracker.Partition { return p.tracker }

// Close stops the partition, waits for its other goroutines, and frees its share of the instance's memory.
func (p *Partition) Close() {
	p.stopOwning()
	p.turnsLearned()
	p.stopExpectingClaim()
	p.goroutines.Wait()
	p.bodies.Close()
}
