package sidecar

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/sidecar/internal/logfeed"
	"github.com/nats-delayer/delayer/sidecar/internal/partition"
)

// simLease is short, so that a frozen owner often wakes to find that it has a rival.
const simLease = 300 * time.Millisecond

// placement is one partition on one host, from its load until it stops. It stands in for the fleet, for
// the log's reader, and for the loop in Partition.Run.
type placement struct {
	host   *host
	number int

	// The world closes granted and revoked, and sends on step.
	granted chan struct{}
	revoked chan struct{}
	step    chan struct{}

	// warm is set once the partition waits for its grant.
	warm atomic.Bool
	// The partition's goroutine sets the next three fields, and then waiting or ended.
	partition *partition.Partition
	alarm     time.Time
	failure   error
	waiting   atomic.Bool
	ended     atomic.Bool

	// These belong to the world.
	stepScheduled  bool
	readScheduled  bool
	alarmScheduled time.Time
	wasGranted     bool
	wasReplaced    bool
}

func (p *placement) Await(ctx context.Context) bool {
	p.warm.Store(true)
	select {
	case <-p.granted:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

func (p *placement) Working()                 {}
func (p *placement) Revoked() <-chan struct{} { return p.revoked }
func (p *placement) Moving() bool             { return wait.Closed(p.revoked) }

func (p *placement) OwnedElsewhere() bool {
	owner := p.host.owners[p.number].Load()
	return owner != nil && owner.host != p.host
}

// place loads a partition on the host. Every host stands by for every partition.
func (h *host) place(number int) {
	p := &placement{
		host:    h,
		number:  number,
		granted: make(chan struct{}),
		revoked: make(chan struct{}),
		step:    make(chan struct{}, 1),
	}
	h.placements[number] = p
	h.counts["loads"]++
	go func() {
		defer p.ended.Store(true)
		p.failure = p.run()
	}()
}

// run is the partition's goroutine. It takes a step only when the world says so.
func (p *placement) run() error {
	s := p.host.session
	loaded, err := s.partitions.Load(p.host.ctx, p.number, p)
	if err != nil {
		return err
	}
	p.partition = loaded
	defer loaded.Close()
	loaded.Feed().SetConnected()
	<-loaded.Wake() // SetConnected raised it, but nothing waits for the feed yet.
	loaded.Start()

	for loaded.Running() {
		p.waiting.Store(true)
		select {
		case <-loaded.Done():
			return nil
		case <-p.step:
		}
		if len(loaded.Wake()) > 0 {
			<-loaded.Wake()
		}
		p.alarm = time.Time{}
		if wake := loaded.Step(); wake != model.Never {
			p.alarm = time.Now().Add(time.Duration(wake - s.instance.clock.Now()))
		}
	}
	return loaded.Failure()
}

// collect looks at the partition after each event, and schedules what it needs next.
func (p *placement) collect() {
	h := p.host
	switch {
	case p.wasReplaced:
	case p.ended.Load():
		p.wasReplaced = true
		if errors.Is(p.failure, provision.ErrUnusable) {
			h.fail("P1: host %d cannot go on with partition %d: %v", h.number, p.number, p.failure)
		}
		h.note("host %d lets go of partition %d", h.number, p.number)
		h.inProcess(h.upTo(200*time.Millisecond), func() { h.place(p.number) })
	case p.waiting.Load() && !wait.Closed(p.partition.Done()):
		p.scheduleRead()
		p.scheduleStep()
	}
}

// scheduleStep has the partition take a step, a little after it has a reason to.
func (p *placement) scheduleStep() {
	h := p.host
	hasAlarm := !p.alarm.IsZero()
	alarmRang := hasAlarm && !p.alarm.After(time.Now())
	if hasAlarm && !alarmRang && !p.alarm.Equal(p.alarmScheduled) {
		p.alarmScheduled = p.alarm
		h.after(time.Until(p.alarm), func() {}) // The world collects after every event, even an empty one.
	}

	hasWork := alarmRang || len(p.partition.Wake()) > 0 || p.partition.HasInput()
	if p.stepScheduled || !hasWork {
		return
	}
	p.stepScheduled = true
	h.inProcess(h.latency(), func() {
		p.stepScheduled = false
		p.waiting.Store(false)
		p.step <- struct{}{}
	})
}

// scheduleRead sends the partition its next messages of the log, in order and with no gap. If the log was
// truncated past what it has read, the partition is stopped, and so loaded again.
func (p *placement) scheduleRead() {
	h, feed := p.host, p.partition.Feed()
	read := feed.LastSeq()
	if p.readScheduled || h.users.logEnds[p.number] <= read || len(feed.Messages()) > logfeed.Depth/2 {
		return
	}
	log := h.broker.named(h.names.LogStream())
	root := h.names.InPartition(p.number, "")
	truncated := log.kept[0].seq > max(read, 1)

	limit := pick(h.world, 1, 4, 64)
	var messages []*storedMsg
	for m := log.nextOn(root+">", read+1); m.seq > 0 && len(messages) < limit; m = log.nextOn(root+">", m.seq+1) {
		messages = append(messages, m)
	}

	p.readScheduled = true
	h.transmit(fromLog, func() {
		p.readScheduled = false
		if truncated {
			p.partition.Stop()
		}
		for _, m := range messages {
			kind, target, _ := strings.Cut(strings.TrimPrefix(m.Subject, root), ".")
			feed.Push(h.ctx, &streams.LogMessage{
				Seq:      m.seq,
				Time:     m.at.UnixNano(),
				IsRecord: kind == "rec",
				Target:   target,
				Header:   maps.Clone(m.Header),
				Data:     m.Data,
				Size:     len(m.Data),
			})
		}
	})
}

// assign grants each partition whose owner is gone, or seems to be, to another host. The owner is not told.
func (w *world) assign() {
	for number := range w.owners {
		switch owner := w.owners[number].Load(); {
		case owner != nil && owner.host.crashed && owner.host.member.keepsLease():
		case owner == nil || owner.host.crashed || owner.ended.Load():
			w.owners[number].Store(nil)
			w.grant(number)
		case !owner.host.member.keepsLease():
			w.grant(number)
		case owner.host.frozenUntil > w.now() && w.now()-owner.host.frozenSince > simLease:
			w.grant(number)
		}
	}
}

// grant gives a partition to a random host that is ready for it, if there is one.
func (w *world) grant(number int) {
	var ready []*placement
	for _, h := range w.hosts {
		p := h.placements[number]
		if p != nil && p.warm.Load() && !p.ended.Load() && !p.wasGranted && h.frozenUntil <= w.now() && h.member.keepsLease() {
			ready = append(ready, p)
		}
	}
	if len(ready) == 0 {
		return
	}
	p := pick(w, ready...)
	p.wasGranted = true
	w.owners[number].Store(p)
	w.note("partition %d is granted to host %d", number, p.host.number)
	p.host.inProcess(w.latency(), func() { close(p.granted) })
}
