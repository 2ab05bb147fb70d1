package partition

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

// removalInterval is the time between two records that remove cancelled rows, in all of an instance's
// partitions together. Each takes about 2 ms to apply, and a large cancel by tag reaches every partition
// at once. With no pace, the removal would take every core from the deliveries.
const removalInterval = 8 * time.Millisecond

// NewRemovalPace returns the limiter for Shared.RemovalPace.
func NewRemovalPace() *rate.Limiter { return rate.NewLimiter(rate.Every(removalInterval), 1) }

// removeCancelledRows has the owner's next record remove some cancelled rows, once it is the partition's
// turn. It returns when it must be called again at the latest.
func (p *Partition) removeCancelledRows(now int64) (wake int64) {
	if !p.tracker.HasCancelledRows() || p.state.load().leaving() {
		p.removalAt = 0
		return model.Never
	}
	if !p.records.removesCancelled {
		if p.removalAt == 0 {
			p.removalAt = now + int64(p.shared.RemovalPace.Reserve().Delay())
		}
		if now < p.removalAt {
			return p.removalAt
		}
		p.removalAt = 0
		p.records.removesCancelled = true
	}
	p.dispatcher.RequestRecord()
	return model.Never
}
