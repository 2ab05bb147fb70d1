package queue

import (
	"math"
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

// This file walks the queues that have a waiting message, and are neither paused nor parked.

// crowdSize is the number of queues with one ready time that make a crowd.
const crowdSize = 32

// Ready yields the queues whose targets do not refuse. The earliest ready time comes first.
func (s *Set) Ready(yield func(*Queue) bool) {
	s.ready.Ascend(func(next readyQueue) bool { return yield(s.byID[next.id]) })
}

// Retrying is like Ready, for the queues whose targets refuse.
func (s *Set) Retrying(yield func(*Queue) bool) {
	s.retrying.Ascend(func(next readyQueue) bool { return yield(s.byID[next.id]) })
}

// ReadyAfter returns the first of Ready's ready times that is after the given time, or model.Never.
func (s *Set) ReadyAfter(after int64) int64 {
	first := int64(model.Never)
	s.ready.AscendGreaterOrEqual(readyQueue{key: Key{Due: after + 1}}, func(next readyQueue) bool {
		first = next.key.Due
		return false
	})
	return first
}

// Latest yields those of Ready's queues that are ready by the given time, latest first. Of a crowd it yields
// only the first crowdSize queues, so that a crowd of any size does not hide the queues before it.
func (s *Set) Latest(until int64, yield func(q *Queue, inCrowd bool) bool) {
	for {
		crowdAt, found := s.latestAfterCrowd(until, yield)
		if !found {
			return
		}
		left := crowdSize
		wantsMore := true
		s.ready.AscendGreaterOrEqual(readyQueue{key: Key{Due: crowdAt}}, func(next readyQueue) bool {
			left--
			wantsMore = yield(s.byID[next.id], true)
			return wantsMore && left > 0
		})
		if !wantsMore {
			return
		}
		until = crowdAt - 1
	}
}

// latestAfterCrowd is like Latest, but stops before the first crowd that it meets, and returns its ready time.
func (s *Set) latestAfterCrowd(until int64, yield func(*Queue, bool) bool) (crowdAt int64, found bool) {
	// together has queues with one ready time, until it is known whether they are a crowd.
	together := make([]readyQueue, 0, crowdSize)
	wantsMore := true
	flush := func() {
		for _, next := range slices.Backward(together) {
			wantsMore = wantsMore && yield(s.byID[next.id], false)
		}
		together = together[:0]
	}
	s.ready.DescendLessOrEqual(readyQueue{key: Key{Due: until, Seq: math.MaxUint64}}, func(next readyQueue) bool {
		if len(together) > 0 && together[0].key.Due != next.key.Due {
			flush()
		}
		together = append(together, next)
		return wantsMore && len(together) < crowdSize
	})
	if len(together) == crowdSize {
		return together[0].key.Due, true
	}
	flush()
	return 0, false
}
