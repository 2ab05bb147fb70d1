package sidecar

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"math"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/sidecar/internal/dispatch"
	"github.com/nats-delayer/delayer/sidecar/internal/partition"
	"github.com/nats-delayer/delayer/swap"
)

// host is one process of a sidecar, from its start to its crash.
type host struct {
	*world
	number int
	ctx    context.Context
	stop   context.CancelFunc

	opened  atomic.Pointer[session]
	session *session // once the world has seen it opened
	tenures [simPartitions]*tenure

	roads                    [ways]road
	frozenSince, frozenUntil time.Duration
	// severed is set if what was on its way is lost with the crash.
	crashed, severed bool

	// The sidecar's goroutines leave these for the world.
	mu       sync.Mutex
	wires    []*wire
	starts   []chan struct{}
	landings []landing
}

func (w *world) boot() {
	w.counts["starts"]++
	h := &host{world: w, number: w.counts["starts"]}
	h.ctx, h.stop = context.WithCancel(context.Background())
	w.hosts = append(w.hosts, h)
	w.note("host %d starts", h.number)
	config := Config{
		Partitions: simPartitions, Replicas: w.weather.replicas, TrimAfter: w.weather.trimAfter, RetryFor: w.weather.retryFor,
		Logger: slog.New(slog.DiscardHandler), Processors: &swap.Registry{},
	}
	if *showLog {
		config.Logger = slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{Level: slog.LevelDebug})).With("host", h.number)
	}
	go h.live(config)
}

// live is Run, without what the world does in its place.
func (h *host) live(config Config) {
	must(config.Processors.Swap(swap.Step{Name: "slow", Subjects: []string{processedSubject}, Processor: swap.ProcessorFunc(processSlowly), Timeout: time.Minute}))
	conn, err := nats.Connect("", nats.InProcessServer(h))
	must(err)
	defer conn.Close()
	in, err := newInstance(conn, config, nil)
	must(err)
	defer in.close()
	for h.ctx.Err() == nil {
		s, err := openSession(h.ctx, in)
		if err == nil {
			defer s.sender.Close()
			s.shared.Dispatch.Sender = &orderlySender{Sender: s.sender, host: h}
			s.shared.NewGoroutines = func() partition.Goroutines { return &orderlyHelpers{host: h} }
			s.shared.CancelRecords = noCancelRecords{s.bucket}
			h.opened.Store(s)
			_ = s.bucket.Run(h.ctx) // if it fails, nothing leaves, and the audit says so
			return
		}
		in.logger.Warn("waiting to start", "cause", err)
		wait.Sleep(h.ctx, 50*time.Millisecond)
	}
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

// InProcessConn implements nats.InProcessConnProvider.
func (h *host) InProcessConn() (net.Conn, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.wires = append(h.wires, newWire())
	return h.wires[len(h.wires)-1], nil
}

// act does something in the process, once that is not frozen.
func (h *host) act(delay time.Duration, do func()) {
	h.after(delay, func() {
		if thaw := h.frozenUntil - h.now(); thaw > 0 {
			h.act(thaw+h.upTo(time.Millisecond), do)
		} else if !h.crashed {
			do()
		}
	})
}

// collect takes what the process has done since the last event, in an order that does not depend on Go's scheduler.
func (h *host) collect() {
	h.mu.Lock()
	wires, starts, landings := h.wires, h.starts, h.landings
	h.starts, h.landings = nil, nil
	h.mu.Unlock()

	for i, c := range wires {
		published := c.take()
		if i == 0 {
			slices.SortStableFunc(published, func(a, b *nats.Msg) int {
				return cmp.Or(cmp.Compare(a.Subject, b.Subject), bytes.Compare(a.Data, b.Data))
			})
		}
		for _, msg := range published {
			h.post(request{msg, h, c}, i > 0)
		}
	}
	for _, start := range starts {
		h.act(h.latency(), func() { close(start) })
	}
	slices.SortFunc(landings, func(a, b landing) int { return cmp.Compare(a.flight, b.flight) })
	for _, l := range landings {
		l.done()
	}
	if s := h.opened.Load(); s != nil && h.session == nil {
		h.session = s
		h.begin()
	}
	for _, t := range h.tenures {
		if t != nil {
			t.collect()
		}
	}
}

func (h *host) post(r request, isDelivery bool) {
	receive := func() { h.broker.receive(r) }
	switch {
	case isDelivery:
		h.carry(toTargets, func() { h.broker.receiveDelivery(r) })
	case strings.HasPrefix(r.Subject, h.names.Inner("answer")):
		h.users.answered(r.Data)
	case strings.HasSuffix(r.Subject, ".rec"):
		h.carry(toLog, receive)
	case strings.HasPrefix(r.Subject, "$KV."):
		h.carry(toBucket, receive)
	default:
		h.carry(toRest, receive)
	}
}

func (h *host) begin() {
	s := h.session
	s.instance.clock.Observe(time.Now(), time.Now().Add(h.within(h.weather.hostSkew)).UnixNano())
	h.act(0, func() { go s.shared.Checkpoints.Truncator.Run(h.ctx) })
	h.watch(0)
	for number := range simPartitions {
		h.act(h.latency(), func() { h.follow(number) })
	}
}

// watch keeps the clock set and notes where the log ends, as a session does.
func (h *host) watch(delay time.Duration) {
	h.act(delay, func() {
		h.session.bucket.Barrier(func(int64) {})
		h.session.shared.Checkpoints.LogUsage.Set(h.broker.named(h.names.LogStream()).last, false)
		h.watch(checkpoint.Interval(h.weather.trimAfter))
	})
}

// crash ends the process. Nothing that it does from here on is seen.
func (h *host) crash() {
	h.crashed, h.severed = true, h.oneIn(2)
	h.hosts = slices.DeleteFunc(slices.Clone(h.hosts), func(other *host) bool { return other == h })
	h.stop()
}

// orderlySender is the real one, which gives up on silent flights in the order of a map.
type orderlySender struct {
	dispatch.Sender
	host    *host
	flights int
}

type landing struct {
	flight int
	done   func()
}

func (s *orderlySender) Send(lane string, parcels []streams.Outgoing, fill func(int, *nats.Msg), done func([]model.Settle)) {
	s.flights++
	h, flight := s.host, s.flights
	s.Sender.Send(lane, parcels, fill, func(settles []model.Settle) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.landings = append(h.landings, landing{flight, func() { done(settles) }})
	})
}

// orderlyHelpers start one at a time, when the world says so.
type orderlyHelpers struct {
	sync.WaitGroup
	host *host
}

func (g *orderlyHelpers) Go(work func()) {
	h, start := g.host, make(chan struct{})
	h.mu.Lock()
	defer h.mu.Unlock()
	h.starts = append(h.starts, start)
	g.WaitGroup.Go(func() {
		select {
		case <-start:
		case <-h.ctx.Done():
		}
		work()
	})
}

type noCancelRecords struct{ partition.CancelRecords }

func (r noCancelRecords) RecordedUpTo(ctx context.Context, number int) (int64, error) {
	_, err := r.CancelRecords.RecordedUpTo(ctx, number)
	return math.MaxInt64, err
}
