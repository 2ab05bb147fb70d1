package fleet

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
)

const roundTimeout = 2 * time.Second

// NewID names one run of an instance.
func NewID() string { return strings.ToLower(rand.Text()[:10]) }

// Hostname is the one that a container's runtime has set, or else the system's.
func Hostname() string {
	if name := strings.TrimSpace(os.Getenv("HOSTNAME")); name != "" {
		return name
	}
	name, _ := os.Hostname() // whoever needs one refuses an empty one
	return name
}

// Config describes an instance that joins a fleet.
type Config struct {
	Store Store
	Seed  Seed
	// Wants are the indexes that it asks for, in order. With none it takes a free one.
	Wants  []int
	Logger *slog.Logger
	// Self is called for each beat. The ID must not change.
	Self func() Beat
	// Work runs on a goroutine of its own for each partition that the instance is to own or stands by
	// for. If it returns while that is still so, it is called again. An error ends Run.
	Work func(context.Context, *Turn) error
	// OnSteady is called each time the instance has come to work on its whole share, and on no more.
	OnSteady func(partitions []int)
	// Unfenced work is stopped as soon as the lease may have run out.
	Unfenced bool
}

// Member is an instance in a fleet. Nothing happens until Run.
type Member struct {
	*Leases
	config  Config
	wake    wait.Signal
	plan    atomic.Pointer[Plan]
	leaving atomic.Bool
	// revision is the plan's. behind is set while there is reason to read it again at the next beat.
	revision atomic.Uint64
	behind   atomic.Bool

	mu    sync.Mutex
	turns map[int]*Turn
	// rounded is closed and replaced after each round.
	rounded chan struct{}

	told told
}

// NewMember returns one that has not joined yet.
func NewMember(config Config) *Member {
	m := &Member{config: config, wake: wait.NewSignal(), turns: map[int]*Turn{}, rounded: make(chan struct{})}
	m.plan.Store(config.Seed.plan())
	m.behind.Store(true)
	m.Leases = &Leases{
		store: config.Store, logger: config.Logger, self: config.Self, id: config.Self().ID, peers: map[string]peer{},
		onChange: func() {
			if m.behind.Load() || slices.ContainsFunc(m.Plan().Seats, m.isGone) {
				m.wake.Raise()
			}
		},
		onPlan: func(revision uint64) {
			if revision != m.revision.Load() {
				m.wake.Raise()
			}
		},
		lapse: time.AfterFunc(time.Hour, m.onLapse), lapsed: m.onLapse,
	}
	m.lapse.Stop()
	return m
}

// Plan is the one that was read last. It must not be changed.
func (m *Member) Plan() *Plan { return m.plan.Load() }

// Wants are the indexes that the instance asks for by now, for a Member that is to follow this one.
// Call it after Run has returned.
func (m *Member) Wants() []int { return m.config.Wants }

func (m *Member) isGone(seat Seat) bool { return seat.ID != m.id && m.Gone(seat.ID, seat.Since) }

// Run takes part until the context ends, and then stops all work at once.
func (m *Member) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return m.keep(ctx) })
	group.Go(func() error {
		for {
			select {
			case <-ctx.Done():
				return nil
			case <-m.wake:
			}
			if err := m.round(ctx, group); errors.Is(err, provision.ErrUnusable) {
				return err
			} else if err != nil && ctx.Err() == nil {
				m.tellTrouble(err)
			}
		}
	})
	return group.Wait()
}

// round writes down how far this instance has come, and then does as the plan says.
func (m *Member) round(ctx context.Context, group *errgroup.Group) error {
	m.behind.Store(true)
	m.mu.Lock()
	for partition, turn := range m.turns {
		if turn.ended.Load() {
			delete(m.turns, partition)
		}
	}
	m.mu.Unlock()

	briefly, stop := context.WithTimeout(ctx, roundTimeout)
	defer stop()
	_, plan, revision, err := m.store.update(briefly, m.advance)
	if err != nil || plan == nil || len(plan.Slots) != m.config.Seed.Partitions {
		return err
	}
	m.plan.Store(plan)
	m.revision.Store(revision)
	_, held := m.held()
	if seat := plan.Seat(m.id); seat != nil {
		if !seat.Auto {
			m.config.Wants = seat.Wants
		}
		m.behind.Store(!held || slices.ContainsFunc(plan.Slots, func(s Slot) bool { return !s.arrived() }))
	}

	m.mu.Lock()
	for partition := range plan.Slots {
		m.obey(ctx, group, plan, partition)
	}
	close(m.rounded)
	m.rounded = make(chan struct{})
	m.mu.Unlock()
	if held {
		m.tell(plan)
	}
	return nil
}

func (m *Member) onLapse() {
	m.behind.Store(true)
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, turn := range m.turns {
		if m.config.Unfenced && wait.Closed(turn.granted) {
			turn.stop()
		}
	}
}

// Retire gives up the instance's indexes, and returns once each partition that has somewhere to go
// has gone. The work on the others goes on.
func (m *Member) Retire(ctx context.Context) error {
	m.leaving.Store(true)
	m.wake.Raise()
	for {
		m.mu.Lock()
		rounded := m.rounded
		m.mu.Unlock()
		plan := m.Plan()
		if !slices.ContainsFunc(plan.Slots, func(s Slot) bool { return s.Owner == m.id && s.Next != "" }) {
			return nil
		}
		select {
		case <-rounded:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Leave spares the others the wait for the lease. Call it after Run has returned.
func (m *Member) Leave(ctx context.Context) error {
	_, _, _, err := m.store.update(ctx, func(p *Plan) (*Plan, error) {
		if p != nil {
			p.Seats = slices.DeleteFunc(p.Seats, func(s Seat) bool { return s.ID == m.id })
			p.settle()
		}
		return p, nil
	})
	return errors.Join(err, m.leave(ctx))
}
