package partition

import (
	"time"

	"github.com/nats-delayer/delayer/internal/ops/activity"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// counter works out what a partition has done since it last reported to the instance's meter.
type counter struct {
	// The dispatcher adds its attempts and its lateness to unreported.
	unreported activity.Counts
	// These are the tracker's counts at the last report.
	pending int
	ended   model.StateCounts
}

// reportCounts adds what has happened since the last call to the instance's meter. Only an owner counts
// messages, so that the instances' counts add up and a replay adds nothing.
func (p *Partition) reportCounts() {
	c := &p.counter
	pending, ended := p.tracker.Counts()
	if p.Owns() {
		// Each message that was scheduled is either still pending or has ended.
		scheduled := int64(pending - c.pending)
		for state := range ended {
			c.unreported.Ended[state] = ended[state] - c.ended[state]
			scheduled += int64(c.unreported.Ended[state])
		}
		c.unreported.Scheduled = uint64(scheduled)
	}
	c.pending = pending
	c.ended = ended

	if c.unreported != (activity.Counts{}) {
		p.shared.Meter.Add(p.shared.Clock.Now()/int64(time.Second), &c.unreported)
		c.unreported = activity.Counts{}
	}
}
