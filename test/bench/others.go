package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	othersInterval = 2 * time.Millisecond
	// othersWarmUp is the time from the start of the others until a load may begin. By then some have
	// been delivered, so their route is known.
	othersWarmUp = steadyLead + 500*time.Millisecond
	// othersTimeout is how long the last of the others may take, once a load is over.
	othersTimeout = time.Minute
)

// others is light traffic on subjects that have nothing to do with a load. runBesideOthers returns it
// once all of it is delivered.
type others struct {
	batch batch
	// stored has the time at which the target stored each message, by the message's number.
	stored []time.Time
}

// period is a time during which a load was at work.
type period struct{ from, to time.Time }

func periodSince(from time.Time) period { return period{from, time.Now()} }

func periodOf(from time.Time, length time.Duration) period { return period{from, from.Add(length)} }

func (p period) length() time.Duration { return p.to.Sub(p.from) }

// runBesideOthers keeps the others going for as long as load runs, and then audits them.
func runBesideOthers(ctx context.Context, bed *testbed, load func(context.Context, *others) error) (*others, error) {
	publisher, err := bed.peerOnNewConnection(ctx)
	if err != nil {
		return nil, err
	}
	started := time.Now()
	o := &others{batch: batch{name: "others", uuids: true, start: started.Add(steadyLead), interval: othersInterval}}
	endless := o.batch
	endless.count = int(runTimeout / othersInterval)

	// The load gets ctx itself, because a process that it starts must outlive it.
	var group errgroup.Group
	loading, endLoad := context.WithCancel(ctx)
	sent := 0
	group.Go(func() error {
		return publisher.submit(ctx, func(yield func(job) bool) {
			endless.paced(loading, steadyLead)(func(j job) bool {
				sent++
				return yield(j)
			})
		})
	})
	group.Go(func() error {
		defer endLoad()
		if err := sleepUntil(ctx, started.Add(othersWarmUp)); err != nil {
			return err
		}
		return load(ctx, o)
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	o.batch.count = sent
	return o, o.audit(ctx, bed)
}

func (o *others) audit(ctx context.Context, bed *testbed) error {
	ctx, stop := context.WithTimeout(ctx, othersTimeout)
	defer stop()
	if err := awaitStored(ctx, bed.target, &o.batch); err != nil {
		return fmt.Errorf("the others: %w", err)
	}
	o.stored = make([]time.Time, o.batch.count)
	return readStored(ctx, bed.target, &o.batch, func(j job, stored time.Time) error {
		o.stored[j.number] = stored
		return nil
	})
}

// scheduledBy returns how many of the others are to have been scheduled by a time.
func (o *others) scheduledBy(t time.Time) int {
	return int(t.Add(steadyLead).Sub(o.batch.start) / othersInterval)
}

// p99 returns the highest of the periods' p99 latenesses, in milliseconds. So a long, calm part of a
// load cannot hide a short, hard one.
func (o *others) p99(periods ...period) float64 {
	var highest time.Duration
	for _, p := range periods {
		late := o.latenessIn(p)
		p99 := late[(len(late)*99+99)/100-1]
		fmt.Fprintf(os.Stderr, "  %d others in %.1f s: median %s ms, p99 %s ms, worst %s ms\n",
			len(late), p.length().Seconds(),
			number(millis(late[len(late)/2])), number(millis(p99)), number(millis(slices.Max(late))))
		highest = max(highest, p99)
	}
	return millis(highest)
}

// latenessIn returns the lateness of the others that came due in a period, least first. There is at
// least one, however short the period.
func (o *others) latenessIn(p period) []time.Duration {
	var late []time.Duration
	for j := range o.batch.jobs {
		if j.due().After(p.to) && late != nil {
			break
		}
		if !j.due().Before(p.from) {
			late = append(late, o.stored[j.number].Sub(j.due()))
		}
	}
	slices.Sort(late)
	return late
}

// excuse takes a period out of the lateness of every message that waited through it.
func (o *others) excuse(p period) {
	for j := range o.batch.jobs {
		stored := o.stored[j.number]
		if stored.After(p.to) && j.due().Before(p.to) {
			o.stored[j.number] = stored.Add(-min(p.length(), p.to.Sub(j.due())))
		}
	}
}

// peerOnNewConnection returns the testbed's peer as another program would use it. So what it
// publishes does not queue behind a load in the client.
func (bed *testbed) peerOnNewConnection(ctx context.Context) (peer, error) {
	side, err := bed.newConnection(ctx)
	if err != nil {
		return nil, err
	}
	if bed.peerName == builtInName {
		return builtIn{side}, nil
	}
	return delayer{bed: side}, nil
}

// newConnection returns a testbed that has only a connection of its own to the same servers.
func (bed *testbed) newConnection(ctx context.Context) (*testbed, error) {
	side := &testbed{url: bed.url, publishFailed: make(chan error, 1)}
	if err := side.connect(ctx); err != nil {
		return nil, err
	}
	bed.closers = append(bed.closers, func() error {
		side.conn.Close()
		return nil
	})
	return side, nil
}
