package room

import (
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
)

// capacityEstimate stands for the capacity in an instance that has not measured it. Only the instance that opens
// the log does that, but each must keep its own partitions' history within the storage.
type capacityEstimate struct {
	// bytes is the most that the deployment was seen to hold when shared storage filled, or zero if it has not.
	bytes int64
	setAt time.Time
	// peak is the most that it has held, ballast included, since the log was last seen open.
	peak int64
}

// observe takes one reading of the storage.
func (e *capacityEstimate) observe(usage *streams.Usage, ballastBytes int64, lacksBallast bool) {
	if totalBytes(usage) > e.bytes || time.Since(e.setAt) > capacityLasts {
		e.bytes = 0
	}
	if !usage.Closed {
		e.peak = 0
	}
	e.peak = max(e.peak, totalBytes(usage)+ballastBytes)
	if usage.Closed && lacksBallast && e.peak > max(e.bytes, minCapacity) {
		e.bytes = e.peak
		e.setAt = time.Now()
	}
}
