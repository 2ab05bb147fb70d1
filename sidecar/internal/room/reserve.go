package room

import (
	"cmp"
	"context"
	"errors"
	"math/bits"
	"sync/atomic"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/jetstream"
)

const (
	// capacityLasts is how long a measured capacity is believed, once nothing is refused any more.
	capacityLasts = time.Hour
	// minCapacity is the lowest capacity that is believed. Less has no room for ballast that would be of use, and
	// means that other streams have taken the storage for now.
	minCapacity = 512 << 10
)

var errNoRoom = errors.New("there is no room for the ballast")

// reserve decides how large the ballast is, and when to try to complete it.
//
// No request tells a client the server's limit, or how much other accounts have left of it. So the only test for
// room is to write the ballast, and its refusal shows the deployment's capacity.
//
// It belongs to the check that is under way. Call read first. Any goroutine may read the atomic fields.
type reserve struct {
	ballast  ballast
	fullSize int64
	// held is the ballast when it was last read.
	held *pile

	// capacity is what the deployment held, ballast included, when ballast was last refused. It is zero if unknown.
	capacity   int64
	measuredAt time.Time
	estimate   capacityEstimate
	// kept is read when ballast is refused, and for as long as the keeper remembers full storage. keptAtRefusal is its
	// size when the capacity was measured.
	kept          kept
	keptAtRefusal int64
	// nextTry is when to try again although the capacity says that there is no room. A limit may have been raised.
	nextTry time.Time
	backoff wait.Backoff

	historyBytes atomic.Int64
	bodyLimit    atomic.Int64
	hasPageLimit atomic.Bool
}

func newReserve(b ballast, d names.Deployment, fullSize int64) *reserve {
	return &reserve{
		ballast:  b,
		fullSize: fullSize,
		kept:     kept{js: b.js, names: d},
		backoff:  wait.Backoff{Min: time.Second, Max: 10 * time.Second},
	}
}

// read asks for the streams' usage and the ballast.
func (r *reserve) read(ctx context.Context, log *jetstream.Log) (streams.Usage, error) {
	var ballastRead errgroup.Group
	ballastRead.Go(func() error { return r.readBallast(ctx) })
	usage, err := log.Usage(ctx)
	if err := errors.Join(err, ballastRead.Wait()); err != nil {
		return usage, err
	}

	if totalBytes(&usage) > r.capacity || time.Since(r.measuredAt) > capacityLasts {
		r.capacity = 0
	}
	r.estimate.observe(&usage, r.held.bytes(), !r.held.has(r.size(&usage)))
	r.historyBytes.Store(historyShare(usage.Index.MaxBytes, cmp.Or(r.capacity, r.estimate.bytes)))
	r.bodyLimit.Store(max(usage.Bodies.MaxBytes, 0))
	r.hasPageLimit.Store(usage.Bodies.MaxBytes > 0 || usage.Index.MaxBytes > 0)
	return usage, nil
}

func (r *reserve) readBallast(ctx context.Context) error {
	var stream natsjs.Stream
	if r.held != nil {
		stream = r.held.stream
	}
	held, err := r.ballast.read(ctx, stream)
	if err == nil {
		r.held = held
	}
	return err
}

// historyShare returns how much the history may take, or zero for no limit. Only time frees the history, so a
// history that filled the storage would keep the log closed with nothing pending.
func historyShare(indexLimit, capacity int64) int64 {
	if indexLimit > 0 {
		return max(indexLimit/5, 1)
	}
	if capacity == 0 {
		return 0
	}
	// Each change takes a record in every partition. So the share is a power of two, which seldom changes.
	return 1 << (bits.Len64(uint64(capacity)/8|1) - 1)
}

// size returns how large the ballast should be. No checkpoint is larger than the rest of the capacity.
func (r *reserve) size(usage *streams.Usage) int64 {
	if allLimited(usage) {
		return 0
	}
	size := r.fullSize
	if r.capacity > 0 {
		// What is kept counts too. Otherwise each flood of dead letters would halve the ballast.
		size = min(size, (r.capacity+r.keptAtRefusal)/2)
	}
	if r.held.bucketLimit > 0 {
		size = min(size, r.held.bucketLimit/4)
	}
	return size
}

// fits reports whether the capacity has room for the ballast, and for a quarter as much of new schedules.
func (r *reserve) fits(usage *streams.Usage) bool {
	return totalBytes(usage)+r.size(usage)*5/4 <= r.capacity
}

// complete brings the ballast to its size, unless it is too soon to try. With forSchedules, it also makes sure that
// there is some room beyond the ballast. It returns errNoRoom if the ballast was refused.
func (r *reserve) complete(ctx context.Context, usage *streams.Usage, forSchedules bool) (isWhole bool, _ error) {
	size := r.size(usage)
	if r.held.has(size) {
		return true, r.shrinkTo(ctx, size)
	}
	if !r.fits(usage) && time.Now().Before(r.nextTry) {
		return false, nil
	}

	if forSchedules {
		size += size / 4
	}
	growErr := r.ballast.grow(ctx, r.held, size)
	if err := r.readBallast(ctx); err != nil {
		return false, err
	}
	if api.IsSharedStorageFull(growErr) {
		r.capacity = totalBytes(usage) + r.held.bytes()
		if r.capacity < minCapacity {
			r.capacity = 0
		}
		r.measuredAt = time.Now()
		r.kept.read(ctx)
		r.keptAtRefusal = r.kept.bytes()
		if !r.fits(usage) {
			r.nextTry = time.Now().Add(r.backoff.Next())
			return false, errNoRoom
		}
	} else if growErr != nil {
		return false, growErr
	}
	r.backoff.Reset()
	err := r.shrinkTo(ctx, r.size(usage))
	return err == nil, err
}

// isStillWhole reads the ballast again.
func (r *reserve) isStillWhole(ctx context.Context, usage *streams.Usage) (bool, error) {
	err := r.readBallast(ctx)
	return err == nil && r.held.has(r.size(usage)), err
}

// shrinkTo purges the ballast beyond a size, if there is any.
func (r *reserve) shrinkTo(ctx context.Context, size int64) error {
	if r.held.bytes() <= size {
		return nil
	}
	return r.ballast.shrink(ctx, r.held, size)
}
