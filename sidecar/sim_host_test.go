package sidecar

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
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

// host is one sidecar process, from its start to its crash. Its fields belong to the world's goroutine,
// except where they say otherwise.
type host struct {
	*world
	number int
	ctx    context.Context
	stop   context.CancelFunc

	// The sidecar's goroutine sets opened. The world copies it to session when it next collects.
	opened     atomic.Pointer[session]
	session    *session
	placements [simPartitions]*placement
	// extraHistory is added to --history in the host's claims. Any goroutine may read it.
	extraHistory atomic.Int64

	links       [trafficKinds]link
	frozenSince time.Duration
	frozenUntil time.Duration
	crashed     bool
	crashedAt   time.Duration
	member      *member
	// trafficLost is set if the messages that were on their way are lost in the crash.
	trafficLost bool

	// The sidecar's goroutines leave these for the world to collect.
	mu          sync.Mutex
	conns       []*simConn
	goroutines  []chan struct{}
	completions []completion
	lookups     []finishedLookup
}

func (w *world) startHost() {
	w.counts["starts"]++
	h := &host{world: w, number: w.counts["starts"]}
	h.ctx, h.stop = context.WithCancel(context.Background())
	w.hosts = append(w.hosts, h)
	w.note("host %d starts", h.number)
	h.joinCluster()
	config := Config{
		Partitions: simPartitions,
		Replicas:   w.conditions.replicas,
		TrimAfter:  w.conditions.trimAfter,
		RetryFor:   w.conditions.retryFor,
		CoreRate:   simCoreRate,
		Logger:     slog.New(slog.DiscardHandler),
		Processors: &swap.Registry{},
	}
	if w.conditions.sourced {
		config.Sources = w.chooseSources()
	}
	if *showLog {
		handler := slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{Level: slog.LevelDebug})
		config.Logger = slog.New(handler).With("host", h.number)
	}
	go h.run(config)
}

// run stands in for Run. It opens a real session, but starts only its bucket. The world drives the rest.
func (h *host) run(config Config) {
	must(config.Processors.Swap(swap.Step{
		Name:      "slow",
		Subjects:  []string{processedSubject, processedSubject + ".*"},
		Processor: swap.ProcessorFunc(processSlowly),
		Timeout:   time.Minute,
	}))
	conn, err := nats.Connect("", nats.InProcessServer(h))
	must(err)
	defer conn.Close()
	in, err := newInstance(conn, config, nil)
	must(err)
	defer in.close()
	in.ballastBytes = 0 // The simulated storage has no limit.

	for h.ctx.Err() == nil {
		s, err := openSession(h.ctx, in)
		if err == nil {
			h.runSession(s)
			return
		}
		in.logger.Warn("waiting to start", "cause", err)
		wait.Sleep(h.ctx, 50*time.Millisecond)
	}
}

func (h *host) runSession(s *session) {
	defer s.sender.Close()
	// Go's scheduler would decide the order of these.
	s.shared.Dispatch.Preparer.Routes = orderedRoutes{Routes: s.shared.Dispatch.Preparer.Routes, host: h}
	s.shared.Dispatch.Sender = &orderedSender{sender: s.sender, host: h}
	s.shared.Dispatch.Preparer.AwaitSearch = orderedSearches()
	s.shared.Dispatch.LimitDivisor = h.conditions.limitDivisor
	s.shared.NewGoroutines = func() partition.Goroutines { return &orderedGoroutines{host: h} }
	s.shared.Claim = func() model.Claim {
		claim := s.claim()
		claim.History += h.extraHistory.Load()
		return claim
	}
	s.sourceKeeper.CatchUp(h.ctx)
	h.opened.Store(s)
	_ = s.bucket.Run(h.ctx) // If it fails, nothing is delivered, and the audit says so.
}

// InProcessConn implements nats.InProcessConnProvider.
func (h *host) InProcessConn() (net.Conn, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	conn := newSimConn()
	h.conns = append(h.conns, conn)
	return conn, nil
}

// inProcess does something in the host's process after a delay. It waits while the process is frozen, and
// does nothing if it has crashed.
func (h *host) inProcess(delay time.Duration, do func()) {
	h.after(delay, func() {
		if untilThaw := h.frozenUntil - h.now(); untilThaw > 0 {
			h.inProcess(untilThaw+h.upTo(time.Millisecond), do)
		} else if !h.crashed {
			do()
		}
	})
}

// collect takes what the process has done since the last event, in an order that does not depend on
// Go's scheduler.
func (h *host) collect() {
	h.mu.Lock()
	conns, goroutines, completions := h.conns, h.goroutines, h.completions
	h.goroutines = nil
	h.completions = nil
	lookups := h.lookups
	h.lookups = nil
	h.mu.Unlock()

	for i, conn := range conns {
		h.collectPublished(conn, i > 0)
	}
	for _, start := range goroutines {
		h.inProcess(h.latency(), func() { close(start) })
	}
	slices.SortFunc(lookups, func(a, b finishedLookup) int { return cmp.Compare(a.subject, b.subject) })
	for _, lookup := range lookups {
		h.inProcess(h.latency(), func() { close(lookup.resume) })
	}
	slices.SortFunc(completions, func(a, b completion) int { return cmp.Compare(a.batch, b.batch) })
	for _, c := range completions {
		c.done()
	}
	if s := h.opened.Load(); s != nil && h.session == nil {
		h.session = s
		h.onSessionOpened()
	}
	for _, p := range h.placements {
		if p != nil {
			p.collect()
		}
	}
}

// collectPublished sends what was published on a connection toward the broker. Every connection but
// the first is for deliveries.
func (h *host) collectPublished(conn *simConn, forDeliveries bool) {
	published := conn.takePublished()
	if !forDeliveries {
		// Several goroutines share this connection, so the order in which they wrote means nothing.
		slices.SortStableFunc(published, func(a, b *nats.Msg) int {
			return cmp.Or(cmp.Compare(a.Subject, b.Subject), bytes.Compare(a.Data, b.Data))
		})
	}
	if forDeliveries {
		// Probes come from other goroutines than deliveries do.
		probed := func(msg *nats.Msg) string {
			if isProbe(msg) {
				return msg.Subject
			}
			return ""
		}
		slices.SortStableFunc(published, func(a, b *nats.Msg) int { return cmp.Compare(probed(a), probed(b)) })
	}
	for _, msg := range published {
		r := request{Msg: msg, host: h, conn: conn}
		receive := func() { h.broker.receive(r) }
		switch {
		case forDeliveries:
			h.transmit(toTargets, func() { h.broker.receiveDelivery(r) })
		case strings.HasPrefix(r.Subject, h.names.Inner("answer")):
			h.users.onAnswer(r.Data)
		case strings.HasSuffix(r.Subject, ".rec"):
			h.transmit(toLog, receive)
		case strings.HasPrefix(r.Subject, "$KV."):
			h.transmit(toBucket, receive)
		default:
			h.transmit(toAPI, receive)
		}
	}
}

func (h *host) onSessionOpened() {
	s := h.session
	skewed := time.Now().Add(h.plusOrMinus(h.conditions.hostSkew))
	s.instance.clock.Observe(time.Now(), skewed.UnixNano())
	h.inProcess(0, func() { go s.shared.Checkpoints.Truncator.Run(h.ctx) })
	h.inProcess(h.latency(), func() { go s.sourceKeeper.Run(h.ctx, h.ownsAny) }) //nolint:errcheck // The audit says what it fails to do.
	h.watch(0)
	for number := range simPartitions {
		h.inProcess(h.latency(), func() { h.place(number) })
	}
}

// ownsAny chooses the keepers of the sources. It often chooses two, as a real fleet does only in a handover.
func (h *host) ownsAny() bool {
	for number := range h.owners {
		if owner := h.owners[number].Load(); owner != nil && owner.host == h {
			return true
		}
	}
	return false
}

// watch stands in for session.watch: it keeps the clock set, and notes where the log ends.
func (h *host) watch(delay time.Duration) {
	h.inProcess(delay, func() {
		h.session.bucket.Barrier(func(int64) {})
		h.session.usage.SetLog(h.broker.named(h.names.LogStream()).last, false)
		h.watch(checkpoint.Interval(h.conditions.trimAfter))
	})
}

// crash ends the process. Nothing that it does from here on is collected.
func (h *host) crash() {
	h.crashed = true
	h.crashedAt = h.now()
	h.member.drop()
	h.trafficLost = h.oneIn(2)
	h.hosts = slices.DeleteFunc(slices.Clone(h.hosts), func(other *host) bool { return other == h })
	h.stop()
}

// orderedSender is the real sender, but reports its batches in the order in which they were sent. The real
// one times out silent batches in the order of a map.
type orderedSender struct {
	sender  dispatch.Sender
	host    *host
	batches int
}

// completion is a batch whose target has answered or timed out.
type completion struct {
	batch int
	done  func()
}

func (s *orderedSender) Send(subject string, messages []streams.Outgoing, fill func(int, *nats.Msg), done func([]model.Settle)) {
	s.batches++
	h, batch := s.host, s.batches
	s.sender.Send(subject, messages, fill, func(settles []model.Settle) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.completions = append(h.completions, completion{batch: batch, done: func() { done(settles) }})
	})
}

// orderedRoutes are the real routes, but their lookups return one at a time. Several can end at one instant, as
// when they share a request that times out.
type orderedRoutes struct {
	dispatch.Routes
	host *host
}

// finishedLookup is a lookup that returns when the world closes resume.
type finishedLookup struct {
	subject string
	resume  chan struct{}
}

func (r orderedRoutes) Await(ctx context.Context, subject string, needsAck bool) (streams.Route, error) {
	defer r.awaitTurn(ctx, subject)
	return r.Routes.Await(ctx, subject, needsAck)
}

func (r orderedRoutes) Lookup(ctx context.Context, subject string, needsAck bool) (streams.Route, error) {
	defer r.awaitTurn(ctx, subject)
	return r.Routes.Lookup(ctx, subject, needsAck)
}

func (r orderedRoutes) awaitTurn(ctx context.Context, subject string) {
	lookup := finishedLookup{subject: subject, resume: make(chan struct{})}
	r.host.mu.Lock()
	r.host.lookups = append(r.host.lookups, lookup)
	r.host.mu.Unlock()
	select {
	case <-lookup.resume:
	case <-ctx.Done():
	}
}

// orderedSearches returns a function that lets one of a crowd's subjects search at a time. Their searches would
// share requests, and so go on at one instant.
func orderedSearches() func(context.Context, string) (done func()) {
	turns := map[string]chan struct{}{}
	for _, token := range crowdSubjects {
		turns[token] = make(chan struct{}, 1)
	}
	return func(ctx context.Context, subject string) func() {
		if turn := turns[firstToken(subject)]; turn != nil {
			select {
			case turn <- struct{}{}:
				return func() { <-turn }
			case <-ctx.Done():
			}
		}
		return func() {}
	}
}

// orderedGoroutines start one at a time, each when the world says so.
type orderedGoroutines struct {
	sync.WaitGroup
	host *host
}

func (g *orderedGoroutines) Go(work func()) {
	h := g.host
	start := make(chan struct{})
	h.mu.Lock()
	defer h.mu.Unlock()
	h.goroutines = append(h.goroutines, start)
	g.WaitGroup.Go(func() {
		select {
		case <-start:
		case <-h.ctx.Done():
		}
		work()
	})
}
