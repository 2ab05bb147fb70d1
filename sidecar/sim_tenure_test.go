package sidecar

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/tracker"
)

// simLease is short, so that many a frozen owner wakes to find a rival.
const simLease = 300 * time.Millisecond

// tenure is a host's turn at one partition. It stands in for the fleet, for the log's reader, and for
// the select in partition.run.
type tenure struct {
	*host
	index int
	ctx   context.Context

	granted, revoked, proceed chan struct{}
	// Its goroutine sets the fields below, and then resting or ended.
	warm, resting, ended atomic.Bool
	p                    *partition
	alarm                time.Time
	failure              error

	called, reading, chosen, replaced bool
	alarmSet                          time.Time
}

func (t *tenure) Await(ctx context.Context) bool {
	t.warm.Store(true)
	select {
	case <-t.granted:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

func (t *tenure) Working()                 {}
func (t *tenure) Revoked() <-chan struct{} { return t.revoked }
func (t *tenure) Moving() bool             { return wait.Closed(t.revoked) }

func (t *tenure) OwnedElsewhere() bool {
	holder := t.holders[t.index].Load()
	return holder != nil && holder.host != t.host
}

func (h *host) follow(index int) {
	ctx, stop := context.WithCancel(h.ctx)
	t := &tenure{host: h, index: index, ctx: ctx, granted: make(chan struct{}), revoked: make(chan struct{}), proceed: make(chan struct{}, 1)}
	h.tenures[index] = t
	h.counts["loads"]++
	go func() {
		defer t.ended.Store(true)
		defer stop()
		t.failure = t.work(stop)
	}()
}

func (t *tenure) work(stop context.CancelFunc) error {
	s := t.session
	p, err := s.loadPartition(t.ctx, t.index, t, stop)
	if err != nil {
		return err
	}
	// The bucket's records of cancels are written in batches whose size is up to Go's scheduler.
	t.p, p.helpers, p.recordedBefore = p, &orderlyHelpers{host: t.host}, math.MaxInt64
	s.followed.change(func() { s.followed.partitions[t.index] = p })
	defer p.close()
	p.feed.open.Store(true)
	p.helpers.Go(func() { p.attend(t.ctx) })
	for p.failure == nil && t.ctx.Err() == nil {
		t.resting.Store(true)
		select {
		case <-t.ctx.Done():
			return nil
		case <-t.proceed:
		}
		if len(p.mail.Ready) > 0 {
			<-p.mail.Ready
		}
		if wake := p.advance(t.ctx); wake == tracker.Never {
			t.alarm = time.Time{}
		} else {
			t.alarm = time.Now().Add(time.Duration(wake - p.clock.now()))
		}
	}
	return p.failure
}

func (t *tenure) collect() {
	switch {
	case t.replaced:
	case t.ended.Load():
		if t.replaced = true; errors.Is(t.failure, provision.ErrUnusable) {
			t.fail("P1: host %d cannot go on with partition %d: %v", t.number, t.index, t.failure)
		}
		t.note("host %d lets go of partition %d", t.number, t.index)
		t.act(t.upTo(200*time.Millisecond), func() { t.follow(t.index) })
	case t.resting.Load() && t.ctx.Err() == nil:
		t.read()
		t.call()
	}
}

// call has the partition advance, a little after there is cause to.
func (t *tenure) call() {
	rung := !t.alarm.IsZero() && !t.alarm.After(time.Now())
	if !rung && !t.alarm.IsZero() && !t.alarm.Equal(t.alarmSet) {
		t.alarmSet = t.alarm
		t.after(time.Until(t.alarm), func() {})
	}
	if !t.called && (rung || len(t.p.mail.Ready) > 0 || len(t.p.feed.messages) > 0 && !t.p.shelf.Overfull()) {
		t.called = true
		t.act(t.latency(), func() {
			t.called = false
			t.resting.Store(false)
			t.proceed <- struct{}{}
		})
	}
}

// read brings the next messages of the log, in order and with no gap. Past a cut, the partition is loaded again.
func (t *tenure) read() {
	log, root, fed := t.broker.named(t.names.LogStream()), t.names.InPartition(t.index, ""), t.p.Fed()
	if t.reading || t.users.logEnds[t.index] <= fed || len(t.p.feed.messages) > feedDepth/2 {
		return
	}
	cut := fed > 0 && log.kept[0].seq > fed || fed == 0 && log.kept[0].seq > 1
	var batch []*storedMsg
	for m, most := log.nextOn(root+">", fed+1), pick(t.world, 1, 4, 64); m.seq > 0 && len(batch) < most; m = log.nextOn(root+">", m.seq+1) {
		batch = append(batch, m)
	}
	t.reading = true
	t.carry(fromLog, func() {
		if t.reading = false; cut {
			t.p.stop()
		}
		for _, m := range batch {
			kind, target, _ := strings.Cut(strings.TrimPrefix(m.Subject, root), ".")
			t.p.pass(t.ctx, &jetstream.Stored{
				Seq: m.seq, Time: m.at.UnixNano(), Record: kind == "rec", Target: target, Header: maps.Clone(m.Header), Data: m.Data, Size: len(m.Data),
			})
		}
	})
}

// assign gives each partition whose holder is gone, or seems to be, to another. The holder is not told.
func (w *world) assign() {
	for index := range w.holders {
		switch t := w.holders[index].Load(); {
		case t == nil || t.crashed || t.ended.Load():
			w.holders[index].Store(nil)
			w.grant(index)
		case t.frozenUntil > w.now() && w.now()-t.frozenSince > simLease:
			w.grant(index)
		}
	}
}

func (w *world) grant(index int) {
	var warm []*tenure
	for _, h := range w.hosts {
		warm = append(warm, h.tenures[index])
	}
	if warm = slices.DeleteFunc(warm, func(t *tenure) bool {
		return t == nil || !t.warm.Load() || t.ended.Load() || t.chosen || t.frozenUntil > w.now()
	}); len(warm) > 0 {
		t := pick(w, warm...)
		t.chosen = true
		w.holders[index].Store(t)
		w.note("partition %d is granted to host %d", index, t.number)
		t.act(w.latency(), func() { close(t.granted) })
	}
}
