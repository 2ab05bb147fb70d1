package tracker

import (
	"math"
	"slices"
)

// Never is the time of a turn that is not coming.
const Never = math.MaxInt64

// Run is the next messages of one lane, in the order in which they must leave.
type Run struct {
	Lane     string
	Messages []Message
	// Lapsed says that they have expired or run out of retries, and will not be sent.
	Lapsed bool
}

// Due proposes a batch of what is due at now, shared fairly among the lanes that are not busy. It
// has at most limit messages, and stops at the one that takes it past maxBytes. It changes nothing:
// only a record does.
func (t *Tracker) Due(now int64, limit, maxBytes int, busy func(lane string) bool) []Run {
	var lanes []*lane
	t.queue.turns.Ascend(func(next turn) bool {
		if next.at > now || len(lanes) == limit {
			return false
		}
		if next.lane.open(busy) {
			lanes = append(lanes, next.lane)
		}
		return true
	})
	runs := make([]Run, 0, len(lanes))
	for i, l := range lanes {
		if maxBytes <= 0 {
			break
		}
		waiting := len(lanes) - i
		run, size := t.runOf(l, now, limit/waiting, maxBytes/waiting)
		runs = append(runs, run)
		limit, maxBytes = limit-len(run.Messages), maxBytes-size
	}
	return runs
}

func (t *Tracker) runOf(l *lane, now int64, limit, maxBytes int) (run Run, size int) {
	run = Run{Lane: l.subject, Messages: t.scratch[:0]}
	t.queue.walk(l, math.MinInt64, 0, func(p place) bool {
		if p.due > now {
			return false
		}
		it := t.items[p.seq]
		lapsed := it.expired(now) || t.outOfRetries(it)
		if len(run.Messages) > 0 && lapsed != run.Lapsed {
			return false
		}
		run.Lapsed, run.Messages = lapsed, append(run.Messages, it.Message)
		size += len(it.Header) + len(it.Body)
		return len(run.Messages) < limit && size < maxBytes && (lapsed || len(run.Messages) < l.window-l.out)
	})
	t.scratch, run.Messages = run.Messages, slices.Clone(run.Messages)
	clear(t.scratch)
	return run, size
}

func (l *lane) open(busy func(lane string) bool) bool {
	return l.out < l.window && !busy(l.subject)
}

// NextTurn is the time from which Due has something to propose, or Never.
func (t *Tracker) NextTurn(busy func(lane string) bool) int64 {
	at := int64(Never)
	t.queue.turns.Ascend(func(next turn) bool {
		if next.lane.open(busy) {
			at = next.at
		}
		return at == Never
	})
	return at
}

// Throttled reports whether a lane's next messages have to wait for the settles of its last.
func (t *Tracker) Throttled(lane string) bool {
	l := t.queue.lanes[lane]
	return l != nil && 2*l.out >= l.window
}

// Refusal says why a lane's target is refusing, if it is.
func (t *Tracker) Refusal(lane string) (reason string, refusing bool) {
	if l := t.queue.lanes[lane]; l != nil && l.trouble != nil {
		return l.trouble.reason, true
	}
	return "", false
}
