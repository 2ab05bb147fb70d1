package sidecar

import (
	"context"
	"errors"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
)

const inventoryTimeout = 2 * time.Second

// possession is one of the deployment's streams, and what goes if it does. A bucket's always has a
// message on one subject, unless it was purged.
type possession struct{ stream, holds, always string }

// possessions are those besides the log.
func (in *instance) possessions() []possession {
	n := in.names
	blocks, control := provision.BucketNamed(in.js, n.CancelBucket()), provision.BucketNamed(in.js, n.ControlBucket())
	return []possession{
		{n.PagesStream(), "the bodies of pending messages", ""},
		{n.IndexStream(), "the checkpoints", ""},
		{n.DeadStream(), "the dead letters", ""},
		{blocks.Stream, "the blocks and the records of cancels", blocks.Root + cancel.IntactKey},
		{control.Stream, "the processors and the assignment", control.Root + fleet.PlanKey},
	}
}

// takeInventory names what is missing although a sidecar has worked here before.
// Whatever keeps it from knowing, the session runs into as well.
func (in *instance) takeInventory(ctx context.Context) {
	if !in.conn.IsConnected() {
		return
	}
	ctx, stop := context.WithTimeout(ctx, inventoryTimeout)
	defer stop()
	// First, because the first record follows the creation of them all.
	record, _ := follow.Get(ctx, in.js, in.names.LogStream(), follow.Which{LastOn: in.names.Inner("*", "rec")})
	if record.Seq == 0 {
		return
	}
	// A store that was restored whole shows in nothing else.
	if !in.toldLastRecord {
		in.toldLastRecord = true
		in.logger.Info("going on from the log", "last_record", record.Time)
	}
	for _, p := range in.possessions() {
		if _, err := in.js.Stream(ctx, p.stream); errors.Is(err, natsjs.ErrStreamNotFound) {
			in.onDamage(fmt.Sprintf("stream %s was deleted, and %s with it; it is made again, empty", p.stream, p.holds))
		} else if p.always != "" {
			if key, err := follow.Get(ctx, in.js, p.stream, follow.Which{LastOn: p.always}); err == nil && key.Seq == 0 {
				in.onDamage(fmt.Sprintf("stream %s was deleted or purged, and %s with it", p.stream, p.holds))
			}
		}
	}
}
