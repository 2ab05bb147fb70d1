package main

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// busySource adds a source whose origin has a backlog, which is overdue. Once that is delivered, the
// origin gets more messages at a steady rate.
func busySource(ctx context.Context, bed *testbed) (figures, error) {
	const source = originStream + ":in." + targetRoot + ">=" + targetRoot + "> delay=1s start=first id-header=Order-Id"
	d, _ := bed.peer.(delayer)
	origin := natsjs.StreamConfig{Name: originStream, Subjects: []string{"in.>"}}
	if _, err := bed.js.CreateStream(ctx, origin); err != nil {
		return nil, err
	}
	backlog := &batch{name: "backlog", uuids: true, count: bed.scaled(200_000), start: time.Now()}
	live := &batch{name: "live", uuids: true, count: bed.scaled(50_000), interval: time.Second / 5000}
	if err := bed.publishAll(ctx, backlog.jobs, originMessage); err != nil {
		return nil, err
	}
	// Only an instance that starts can add a source. With one index, the second instance stands by.
	if _, err := d.scale(ctx, "1"); err != nil {
		return nil, err
	}
	o, err := runBesideOthers(ctx, bed, func(ctx context.Context, _ *others) error {
		bed.profile(ctx, "", 4)
		backlog.start = time.Now()
		if _, err := startSidecar(ctx, bed, "--source", source); err != nil {
			return err
		}
		if err := awaitStored(ctx, bed.target, backlog); err != nil {
			return err
		}
		live.start = time.Now().Add(time.Second)
		if err := bed.publishAll(ctx, live.paced(ctx, time.Second), originMessage); err != nil {
			return err
		}
		return awaitStored(ctx, bed.target, live)
	})
	if err != nil {
		return nil, err
	}
	catchingUp, err := auditLoad(ctx, bed, backlog)
	if err != nil {
		return nil, err
	}
	following, err := auditLoad(ctx, bed, live)
	if err != nil {
		return nil, err
	}
	return figures{sourceP99: o.p99(catchingUp, following)}, nil
}

func originMessage(j job) *nats.Msg {
	return &nats.Msg{Subject: "in." + j.subject(), Data: j.body(), Header: nats.Header{"Order-Id": {j.id()}}}
}
