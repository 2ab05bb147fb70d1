package sidecar

import (
	"context"

	"github.com/nats-delayer/delayer/tracker"
)

// quiesce waits until every message that is due has been tried and settled, so that delayertest can move the clock.
func (s *session) quiesce(ctx context.Context) (nextDue int64, err error) {
	nextDue = tracker.Never
	for _, p := range s.followed.all() {
		last, err := s.log.Last(ctx, p.number, "")
		if err != nil {
			return 0, err
		}
		if err := p.await(ctx, func() bool {
			if p.tracker.Applied() < last || p.owner == nil || !p.owner.idle() {
				return false
			}
			nextDue = min(nextDue, p.tracker.NextTurn(tracker.Pick{Busy: func(lane string) bool {
				_, refusing := p.tracker.Refusal(lane)
				return refusing
			}}))
			return true
		}); err != nil {
			return 0, err
		}
	}
	return nextDue, nil
}

func (d *dispatcher) idle() bool {
	return d.settled() && len(d.busy) == 0 && d.tracker.NextTurn(tracker.Pick{}) > d.clock.now()
}
