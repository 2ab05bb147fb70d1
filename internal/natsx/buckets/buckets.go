// Package buckets describes a deployment's two KV buckets: the cancellation bucket and the control
// bucket. It does no I/O.
//
// The descriptions are here because several packages need them, and may not import each other. The
// options of package cancel are here so that they stay out of its public API.
package buckets

import (
	"log/slog"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/budget"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// IntactKey is a key of the cancellation bucket that a sidecar writes before it does any work. If
// the key is missing later, the bucket was deleted or purged.
const IntactKey = "intact"

// BallastPrefix begins the keys of the control bucket that only take up room. A number follows it.
const BallastPrefix = "ballast."

// cancelKeyHistory is how many revisions of a key the cancellation bucket keeps. With only one
// revision, an instance could miss a block that is put twice: the second put would remove the first
// before the instance had read it, and the second put could be stored after the instance's barrier.
const cancelKeyHistory = 8

// CancelConfig returns the config of the cancellation bucket.
func CancelConfig(layout streams.Layout) natsjs.KeyValueConfig {
	return natsjs.KeyValueConfig{
		Bucket:      layout.Names.CancelBucket(),
		Description: "delayer's blocks and records of cancels",
		History:     cancelKeyHistory,
		Replicas:    layout.Replicas,
		MaxBytes:    layout.Budget.Of(budget.Cancel),
	}
}

// CancelSpec describes the stream of the cancellation bucket.
func CancelSpec(layout streams.Layout) provision.Spec {
	spec := provision.BucketSpec(CancelConfig(layout))
	spec.Consumers = 1 // for the mirror of the blocks
	return spec
}

// ControlConfig returns the config of the control bucket.
func ControlConfig(layout streams.Layout) natsjs.KeyValueConfig {
	return natsjs.KeyValueConfig{
		Bucket:      layout.Names.ControlBucket(),
		Description: "delayer's instances, and the versions of its processors",
		History:     1,
		Replicas:    layout.Replicas,
		MaxBytes:    layout.Budget.Of(budget.Control),
	}
}

// ControlSpec describes the stream of the control bucket.
func ControlSpec(layout streams.Layout) provision.Spec {
	spec := provision.BucketSpec(ControlConfig(layout))
	spec.Consumers = 2 // one for the leases, and one for the processors
	return spec
}

// CancelOptions are the options of cancel.OpenBucket.
type CancelOptions struct {
	Names    names.Deployment
	Replicas int
	Budget   budget.Budget
	// Instance is the ID of this instance, which becomes part of its barrier key.
	Instance string
	// History returns how long a cancel record is kept, which can change while the instance runs.
	History func() time.Duration
	Logger  *slog.Logger
	// RoomIsScarce is optional. It reports whether the account or the server is short of room. No cancel
	// record is written meanwhile, and the oldest are purged.
	RoomIsScarce func() bool
	// OnBarrier is called for each barrier that passes, and lets the caller compare the two clocks.
	// It gets a local time from before the barrier was written, and the broker's time of the
	// barrier.
	OnBarrier func(sent time.Time, brokerTime int64)
}
