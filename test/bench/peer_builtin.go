package main

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// builtIn is nats-server's own scheduler. A schedule needs a subject of its own, in the target's stream.
type builtIn struct{ *stage }

func startBuiltIn(ctx context.Context, s *stage) (peer, error) {
	return builtIn{s}, s.createTarget(ctx, natsjs.StreamConfig{Subjects: []string{"schedule.>", "cancels"}, AllowMsgSchedules: true})
}

func (b builtIn) holder() *process { return b.servers[0] }

func (b builtIn) submit(ctx context.Context, jobs jobs) error {
	return b.publishAll(ctx, jobs, func(j job) *nats.Msg {
		return &nats.Msg{Subject: "schedule." + j.id(), Data: j.body(), Header: nats.Header{
			"Nats-Schedule": {"@at " + j.dueText()}, "Nats-Schedule-Target": {j.subject()},
		}}
	})
}

func (b builtIn) cancelAll(ctx context.Context, jobs jobs) error {
	return b.publishAll(ctx, jobs, func(j job) *nats.Msg {
		return &nats.Msg{Subject: "cancels", Header: nats.Header{"Nats-Schedule-Next": {"purge"}, "Nats-Scheduler": {"schedule." + j.id()}}}
	})
}

// cancel purges the schedule's subject, the one way that says whether there was a schedule.
func (b builtIn) cancel(ctx context.Context, j job) error {
	reply, err := b.conn.RequestWithContext(ctx, "$JS.API.STREAM.PURGE."+targetStream, []byte(`{"filter":"schedule.`+j.id()+`"}`))
	if err != nil {
		return err
	}
	var result struct{ Purged int }
	if json.Unmarshal(reply.Data, &result) != nil || result.Purged != 1 {
		return fmt.Errorf("cancelling %s: %s", j.id(), reply.Data)
	}
	return nil
}

// pending is right while nothing has been delivered: each subject but "cancels" is a schedule's.
func (b builtIn) pending(ctx context.Context) (int, error) {
	info, err := b.target.Info(ctx, natsjs.WithSubjectFilter("cancels"))
	if err != nil {
		return 0, err
	}
	return int(info.State.NumSubjects) - len(info.State.Subjects), nil
}
