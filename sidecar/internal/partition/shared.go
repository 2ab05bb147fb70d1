package partition

import (
	"context"
	"log/slog"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/internal/ops/activity"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/sidecar/internal/brokerclock"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/sidecar/internal/dispatch"
	"github.com/nats-delayer/delayer/sidecar/internal/health"
)

// Shared is what all of an instance's partitions use. Every field is safe for concurrent use.
type Shared struct {
	Names names.Deployment
	// Claim returns what this instance writes to the log to take a partition: its ID, and the settings in
	// force. Wake every partition when those change.
	Claim   func() model.Claim
	Streams checkpoint.Streams

	// These are passed on to each partition's parts.
	Dispatch    *dispatch.Shared
	Checkpoints *checkpoint.Shared
	CacheBudget *checkpoint.CacheBudget
	FeedSlow    wait.Signal

	// Answer sends an answer to whoever asked for it.
	Answer        func(*model.Answer)
	CancelRecords *cancel.Bucket
	CancelStorm   CancelStorm
	// ProcessorsReady reports whether the instance has the processors that it must run.
	ProcessorsReady func() bool
	// AssignedOwner returns the instance that owns a partition according to the assignment.
	AssignedOwner func(partition int) string
	// Problems returns the problems that affect every partition.
	Problems func() []string
	// Scans allows one long query at a time. With every core busy, Go is slow to notice network input.
	Scans *semaphore.Weighted
	// RemovalPace gives the partitions their turns to remove the rows of large cancels by tag.
	RemovalPace *rate.Limiter
	// NewGoroutines returns the group in which one partition starts its other goroutines.
	NewGoroutines func() Goroutines

	Meter    *activity.Meter
	Clock    *brokerclock.Clock
	Logger   *slog.Logger
	Warnings *health.Warnings
	Damage   *health.Damage
}

// These two are interfaces only so that the simulation can decide the order of everything.

// Placement is a *fleet.Placement.
type Placement interface {
	Await(ctx context.Context) bool
	Working()
	Revoked() <-chan struct{}
	OwnedElsewhere() bool
	Moving() bool
}

// Goroutines is a *sync.WaitGroup.
type Goroutines interface {
	Go(work func())
	Wait()
}
