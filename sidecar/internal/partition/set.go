package partition

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/sidecar/internal/logfeed"
)

const (
	loadTries = 3
	// reloadPause comes before a partition is loaded again.
	reloadPause = 200 * time.Millisecond
)

// Set is the partitions that an instance has in memory: those that it owns, is about to own, or stands
// by for. It is safe for concurrent use.
type Set struct {
	shared *Shared
	// wasReady is set once the instance has dispatched.
	wasReady *atomic.Bool
	// backgroundLoads allows one load at a time of partitions that another instance is dispatching.
	backgroundLoads *semaphore.Weighted
	changed         wait.Signal

	mu     sync.Mutex
	loaded map[int]*Partition
	// loading counts the loads that are under way.
	loading int
	// unloadable says why each partition that cannot be loaded is missing.
	unloadable map[int]string
}

// NewSet returns an empty set. The instance sets wasReady when it first dispatches.
func NewSet(shared *Shared, wasReady *atomic.Bool) *Set {
	return &Set{
		shared:          shared,
		wasReady:        wasReady,
		backgroundLoads: semaphore.NewWeighted(1),
		changed:         wait.NewSignal(),
		loaded:          map[int]*Partition{},
		unloadable:      map[int]string{},
	}
}

// Run loads a partition and runs it, until the instance gives it up or loses it. The fleet calls Run
// for each partition that is placed on this instance, and calls it again if it returns nil too soon.
func (s *Set) Run(ctx context.Context, number int, placement Placement) error {
	p, err := s.loadWithRetries(ctx, number, placement)
	if err != nil {
		return err
	}
	defer s.update(func() { delete(s.loaded, number) })

	err = p.Run()
	if errors.Is(err, checkpoint.ErrReload) {
		s.shared.Warnings.Warn("loading a partition again", "partition", number, "cause", err)
		wait.Sleep(ctx, reloadPause)
		return nil
	}
	return err
}

func (s *Set) loadWithRetries(ctx context.Context, number int, placement Placement) (*Partition, error) {
	defer s.update(func() { delete(s.unloadable, number) })
	backoff := wait.Backoff{Min: 100 * time.Millisecond, Max: 10 * time.Second}
	for try := 1; ; try++ {
		p, err := s.Load(ctx, number, placement)
		stall.Work{Failure: "cannot load a partition", Partition: number}.NoteRefusal(ctx, err)
		unusable := errors.Is(err, provision.ErrUnusable)
		switch {
		case err == nil:
			return p, nil
		case unusable && s.wasReady.Load():
			// A working instance does not stop for this. Otherwise one damaged partition would take
			// down each instance that it is moved to.
			problem := fmt.Sprintf("partition %d cannot be taken over: %v", number, err)
			s.update(func() { s.unloadable[number] = problem })
			s.shared.Warnings.Warn("a partition cannot be taken over; trying again", "partition", number, "error", err)
		case errors.Is(err, checkpoint.ErrReload):
		case unusable || try >= loadTries:
			return nil, err
		}
		if !backoff.Sleep(ctx) {
			return nil, err
		}
	}
}

// Load loads a partition, and adds it to the set. Only Run and the simulation call it.
func (s *Set) Load(ctx context.Context, number int, placement Placement) (*Partition, error) {
	s.update(func() { s.loading++ })
	turnsLearned := s.shared.Dispatch.Turns.Expect()
	p, err := s.loadPaced(ctx, number, placement, turnsLearned)
	if err != nil {
		turnsLearned()
	}
	s.update(func() {
		s.loading--
		if err == nil {
			s.loaded[number] = p
		}
	})
	return p, err
}

func (s *Set) loadPaced(ctx context.Context, number int, placement Placement, turnsLearned func()) (*Partition, error) {
	// While another instance dispatches the partition there is no hurry, and this instance's own
	// partitions need the cores.
	if placement.OwnedElsewhere() {
		if err := s.backgroundLoads.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer s.backgroundLoads.Release(1)
	}
	return Load(ctx, s.shared, number, placement, turnsLearned)
}

// update changes the set under its lock, and raises Changed.
func (s *Set) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Raise()
}

// Changed is raised whenever the result of Feeds changes.
func (s *Set) Changed() wait.Signal { return s.changed }

// Feeds returns the feeds of the loaded partitions, and whether more partitions are loading.
func (s *Set) Feeds() (feeds []*logfeed.Feed, moreLoading bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.loaded {
		feeds = append(feeds, p.feed)
	}
	return feeds, s.loading > 0
}

// Get returns a partition, or nil if it is not loaded.
func (s *Set) Get(number int) *Partition {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.loaded[number]
}

func (s *Set) all() []*Partition {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.loaded))
}

// Owned returns the numbers of the partitions that this instance owns, in no order.
func (s *Set) Owned() []int {
	var numbers []int
	for _, p := range s.all() {
		if p.Owns() {
			numbers = append(numbers, p.number)
		}
	}
	return numbers
}

// AnyCaughtUp reports whether some partition has caught up with the log, and so can answer queries.
func (s *Set) AnyCaughtUp() bool {
	return slices.ContainsFunc(s.all(), func(p *Partition) bool { return p.feed.CaughtUp() })
}

// LoadProblems describes each partition that cannot be loaded.
func (s *Set) LoadProblems() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Values(s.unloadable))
}

// WakeAll has every partition take a step, because something that they all depend on has changed.
func (s *Set) WakeAll() {
	for _, p := range s.all() {
		p.Wake().Raise()
	}
}

// Drain stops every partition from releasing, and waits until what they have released is settled.
func (s *Set) Drain(ctx context.Context) {
	var draining sync.WaitGroup
	for _, p := range s.all() {
		draining.Go(func() { p.drain(ctx) })
	}
	draining.Wait()
}

// FlushCancelRecords has the owned partitions write their cancel records without delay, and waits for that.
func (s *Set) FlushCancelRecords(ctx context.Context) {
	var writing sync.WaitGroup
	for _, p := range s.all() {
		writing.Go(func() { _ = p.flushCancelRecords(ctx) })
	}
	writing.Wait()
}

// Checkpoint writes a checkpoint of each owned partition, so that the next start has little of the log
// to read. A checkpoint that is not done when the context ends is given up.
func (s *Set) Checkpoint(ctx context.Context) {
	var writing sync.WaitGroup
	for _, p := range s.all() {
		if p.Owns() {
			writing.Go(func() { _ = p.checkpointNow(ctx) })
		}
	}
	writing.Wait()
}

// Quiesce waits until every message that is due has been tried and settled, and returns the next due
// time. delayertest calls it before it moves the clock.
func (s *Set) Quiesce(ctx context.Context) (nextDue int64, _ error) {
	restorePace := s.shared.Dispatch.LiftPace()
	defer restorePace()
	// A partition can give a turn to one that has already been waited for. A high rate may never stop doing so.
	const maxSweeps = 4
	limiter := s.shared.Dispatch.Turns
	for sweeps := 1; ; sweeps++ {
		offersBefore, _ := limiter.Progress()
		nextDue, err := s.quiesceEach(ctx)
		offers, nextTurn := limiter.Progress()
		if err != nil || offers == offersBefore || sweeps == maxSweeps {
			return min(nextDue, nextTurn), err
		}
	}
}

func (s *Set) quiesceEach(ctx context.Context) (nextDue int64, _ error) {
	nextDue = model.Never
	for _, p := range s.all() {
		next, err := p.quiesce(ctx)
		if err != nil {
			return 0, err
		}
		nextDue = min(nextDue, next)
	}
	return nextDue, nil
}
