package sidecar

import (
	"context"
	"errors"
	"maps"
	"slices"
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

// simLease is short, so that many a frozen owner wakes to find a rival.
const simLease = 300 * time.Millisecond

// tenure is a host's turn at one partition. It stands in for the fleet, for the log's reader, and for
// the select in partition.run.
type tenure struct {
	*host
	index int

	granted, revoked, proceed chan struct{}
	// Its goroutine sets the fields below, and then resting or ended.
	warm, resting, ended atomic.Bool
	p                    *partition.Partition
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
	t := &tenure{host: h, index: index, granted: make(chan struct{}), revoked: make(chan struct{}), proceed: make(chan struct{}, 1)}
	h.tenures[index] = t
	h.counts["loads"]++
	go func() {
		defer t.ended.Store(true)
		t.failure = t.work()
	}()
}

func (t *tenure) work() error {
	p, err := t.session.partitions.Load(t.host.ctx, t.index, t)
	if err != nil {
		return err
	}
	t.p = p
	defer p.Close()
	p.Feed().SetConnected()
	<-p.Wake()
	p.Start()
	for p.Running() {
		t.resting.Store(true)
		select {
		case <-p.Done():
			return nil
		case <-t.proceed:
		}
		if len(p.Wake()) > 0 {
			<-p.Wake()
		}
		if wake := p.Step(); wake == model.Never {
			t.alarm = time.Time{}
		} else {
			t.alarm = time.Now().Add(time.Duration(wake - t.session.instance.clock.Now()))
		}
	}
	return p.Failure()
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
	case t.resting.Load() && !wait.Closed(t.p.Done()):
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
	if !t.called && (rung || len(t.p.Wake()) > 0 || t.p.HasInput()) {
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
	if t.reading || t.users.logEnds[t.index] <= fed || len(t.p.Feed().Messages()) > logfeed.Depth/2 {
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
			t.p.Stop()
		}
		for _, m := range batch {
			kind, target, _ := strings.Cut(strings.TrimPrefix(m.Subject, root), ".")
			t.p.Feed().Push(t.host.ctx, &streams.LogMessage{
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
