package sidecar

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/tracker"
)

// These are interfaces only so that the simulation can choose who is granted what, and what happens first.

// turn is a *fleet.Turn.
type turn interface {
	Await(ctx context.Context) bool
	Working()
	Revoked() <-chan struct{}
	OwnedElsewhere() bool
	Moving() bool
}

// goroutines is a *sync.WaitGroup.
type goroutines interface {
	Go(work func())
	Wait()
}

// sender is a *jetstream.Sender.
type sender interface {
	Send(lane string, parcels []jetstream.Parcel, fill func(int, *nats.Msg), done func([]tracker.Settle))
	Connected() bool
	Closed() <-chan struct{}
	Close()
}
