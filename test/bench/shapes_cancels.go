package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"
)

// orderTimeouts sets timeouts on one subject at a steady rate, and cancels 19 in 20 with an answer.
func orderTimeouts(ctx context.Context, bed *testbed) (figures, error) {
	const timeout, paidAfter = 6 * time.Second, 2 * time.Second
	p, _ := bed.peer.(scheduler)
	b := &batch{name: "timeout", uuids: true, subjects: 1, keepEvery: 20}
	b.count = bed.scaled(75_000)
	b.interval = time.Second / 5000
	var load period
	o, err := runBesideOthers(ctx, bed, func(ctx context.Context, _ *others) error {
		bed.profile(ctx, "", 10)
		started := time.Now()
		b.start = started.Add(timeout)
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return p.submit(ctx, b.paced(ctx, timeout)) })
		group.Go(func() error {
			return callAll(ctx, b.paced(ctx, timeout-paidAfter), func(ctx context.Context, j job) error {
				if !j.isCancelled() {
					return nil
				}
				return p.cancel(ctx, j)
			})
		})
		err := group.Wait()
		load = periodSince(started)
		return err
	})
	if err != nil {
		return nil, err
	}
	_, err = audit(ctx, bed.target, b)
	return figures{timeoutsP99: o.p99(load)}, err
}

// largeTag cancels many messages by their tag, with one request.
func largeTag(ctx context.Context, bed *testbed) (figures, error) {
	d, _ := bed.peer.(delayer)
	b := dueTomorrow(bed.scaled(500_000))
	b.uuids = true
	b.tag = "campaign"
	if err := scheduleAll(ctx, d, b); err != nil {
		return nil, err
	}
	var asking, recording period
	o, err := runBesideOthers(ctx, bed, func(ctx context.Context, _ *others) error {
		bed.profile(ctx, "", 5)
		started := time.Now()
		if err := d.cancelTag(ctx, b); err != nil {
			return err
		}
		asking = periodSince(started)
		recorded, err := d.awaitCancelRecords(ctx, b.count)
		recording = period{started, recorded}
		return err
	})
	if err != nil {
		return nil, err
	}
	return figures{tagP99: o.p99(asking, recording), tagRecorded: recording.length().Seconds()}, expectPending(ctx, d, 0)
}

// cancelTag cancels a batch by its tag. It accepts the answer that the result is not known yet.
func (d delayer) cancelTag(ctx context.Context, b *batch) error {
	reply, err := d.bed.conn.RequestWithContext(ctx, "delayer.api.cancel", []byte(`{"tag":"`+b.tag+`"}`))
	if err != nil {
		return err
	}
	if reply.Header.Get("Nats-Service-Error-Code") == "504" {
		fmt.Fprintf(os.Stderr, "  the cancel of the tag was not confirmed: %s\n", reply.Data)
		return nil
	}
	if want := fmt.Sprintf(`"cancelled":%d`, b.count); !strings.Contains(string(reply.Data), want) {
		return fmt.Errorf("cancelling the tag: %s lacks %s", reply.Data, want)
	}
	return nil
}

// manyBlocks restarts the sidecar, puts the blocks of many IDs, and restarts it again. One in a
// thousand of those IDs has a message, and these come due from the moment of the second restart.
func manyBlocks(ctx context.Context, bed *testbed) (figures, error) {
	const starting, spacing = 2 * time.Second, 1000
	d, _ := bed.peer.(delayer)
	watched := bed.scaledTime(12 * time.Second)
	b := &batch{name: "blocked", uuids: true, count: bed.scaled(1_000_000)}
	b.interval = watched / time.Duration(b.count)
	var bareStop, putting, stop period
	o, err := runBesideOthers(ctx, bed, func(ctx context.Context, _ *others) (err error) {
		bareStop, err = d.restart(ctx)
		if err != nil {
			return err
		}
		if err := sleepUntil(ctx, bareStop.to.Add(starting)); err != nil {
			return err
		}
		started := time.Now()
		if err := bed.publishAll(ctx, b.jobs, blockMessage); err != nil {
			return err
		}
		putting = periodSince(started)

		b.start = time.Now().Add(100 * time.Millisecond)
		if err := d.submit(ctx, b.where(func(j job) bool { return j.number%spacing == 0 })); err != nil {
			return err
		}
		stop, err = d.restart(ctx)
		if err != nil {
			return err
		}
		return sleepUntil(ctx, stop.to.Add(watched))
	})
	if err != nil {
		return nil, err
	}
	o.excuse(bareStop)
	o.excuse(stop)
	f := figures{
		bareRestartP99:   o.p99(period{bareStop.from, bareStop.to.Add(starting)}),
		blockingP99:      o.p99(putting),
		blocksRestartP99: o.p99(period{stop.from, stop.to.Add(starting)}, period{stop.from, stop.to.Add(watched)}),
		blocksStop:       millis(stop.length()),
	}
	return f, d.expectBlocked(ctx, b)
}

// blockMessage returns the put of the key that blocks a job.
func blockMessage(j job) *nats.Msg {
	return &nats.Msg{Subject: "$KV.DELAYER_CANCEL.block.id." + j.id() + "." + j.subject(), Data: []byte("exact")}
}

// restart stops the sidecar cleanly, and starts it again at once. It returns the period from the
// signal to the launch.
func (d delayer) restart(ctx context.Context) (period, error) {
	signalled := time.Now()
	d.sidecar.stop(os.Interrupt)
	return periodSince(signalled), d.sidecar.start(ctx)
}

// expectBlocked requires that every message has ended, and that none of a batch was delivered.
func (d delayer) expectBlocked(ctx context.Context, b *batch) error {
	ctx, stop := context.WithTimeout(ctx, othersTimeout)
	defer stop()
	if err := poll(ctx, "the blocked messages to end", func() error { return expectPending(ctx, d, 0) }); err != nil {
		return err
	}
	stored, _, err := countStored(ctx, d.bed.target, b.filter())
	if err != nil {
		return err
	}
	if stored > 0 {
		return fmt.Errorf("%d blocked messages were delivered", stored)
	}
	first := job{batch: b}
	return d.expect(ctx, "get."+first.subject(), `{"id":"`+first.id()+`"}`, `"state":"cancelled"`)
}
