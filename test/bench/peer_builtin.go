package main

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// builtIn is nats-server's own scheduler. Each schedule needs a subject of its own, and must be in
// the same stream as its target.
type builtIn struct{ bed *testbed }

func startBuiltIn(ctx context.Context, bed *testbed) (peer, error) {
	config := natsjs.StreamConfig{Subjects: []string{"schedule.>", "cancels"}, AllowMsgSchedules: true}
	return builtIn{bed}, bed.createTarget(ctx, config)
}

func (b builtIn) process() *process { return b.bed.servers[0] }

func (b builtIn) submit(ctx context.Context, jobs jobs) error {
	return b.bed.publishAll(ctx, jobs, func(j job) *nats.Msg {
		return &nats.Msg{Subject: "schedule." + j.id(), Data: j.body(), Header: nats.Header{
			"Nats-Schedule": {"@at " + j.dueText()}, "Nats-Schedule-Target": {j.subject()},
		}}
	})
}

func (b builtIn) cancelAll(ctx context.Context, jobs jobs) error {
	return b.bed.publishAll(ctx, jobs, func(j job) *nats.Msg {
		return &nats.Msg{Subject: "cancels", Header: nats.Header{
			"Nats-Schedule-Next": {"purge"}, "Nats-Scheduler": {"schedule." + j.id()},
		}}
	})
}

// cancel purges the schedule's subject. That is the only way to cancel that also says whether there
// was a schedule.
func (b builtIn) cancel(ctx context.Context, j job) error {
	request := `{"filter":"schedule.` + j.id() + `"}`
	reply, err := b.bed.conn.RequestWithContext(ctx, "$JS.API.STREAM.PURGE."+targetStream, []byte(request))
	if err != nil {
		return err
	}
	var result struct{ Purged int }
	if json.Unmarshal(reply.Data, &result) != nil || result.Purged != 1 {
		return fmt.Errorf("cancelling %s: %s", j.id(), reply.Data)
	}
	return nil
}

// pending counts the stream's subjects other than "cancels". That is the number of schedules for as
// long as nothing has been delivered.
func (b builtIn) pending(ctx context.Context) (int, error) {
	info, err := b.bed.target.Info(ctx, natsjs.WithSubjectFilter("cancels"))
	if err != nil {
		return 0, err
	}
	return int(info.State.NumSubjects) - len(info.State.Subjects), nil
}
