package tracker

import (
	"iter"
	"slices"
)

// Run is the next messages of one lane, in the order in which they must leave.
type Run struct {
	Lane     string
	Messages []Message
	// Lapsed says that they have expired or run out of retries, and will not be sent.
	Lapsed bool
}

// Pick says which lanes may go.
type Pick struct {
	Busy func(lane string) bool
	// Fresh leaves out those with a backlog.
	Fresh bool
}

const (
	// A lane has a backlog if minBacklog of its messages were due at its last turn, and are still waiting.
	minBacklog = 32
	// maxPassed bounds the search for one that has none.
	maxPassed = 256
)

func (l *lane) backlogged() bool {
	count := 0
	l.walk(func(p place) bool {
		if p.due < l.notBefore {
			count++
		}
		return p.due < l.notBefore && count < minBacklog
	})
	return count == minBacklog
}

// picked yields the lanes in turn, each with the time from which it may go.
func (t *Partition) picked(pick Pick) iter.Seq2[*lane, int64] {
	return func(yield func(*lane, int64) bool) {
		passed := 0
		for l, at := range t.queue.inTurn {
			if pick.Fresh && l.backlogged() {
				if passed++; passed == maxPassed {
					return
				}
			} else if l.out < l.window && (pick.Busy == nil || !pick.Busy(l.subject)) && !yield(l, at) {
				return
			}
		}
	}
}

// Due proposes a batch of what is due at now, shared fairly among the lanes. It has at most limit
// messages, and stops at the one that takes it past maxBytes. It changes nothing: only a record does.
func (t *Partition) Due(now int64, limit, maxBytes int, pick Pick) []Run {
	var lanes []*lane
	for l, at := range t.picked(pick) {
		if at > now || len(lanes) == limit {
			break
		}
		lanes = append(lanes, l)
	}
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

func (t *Partition) runOf(l *lane, now int64, limit, maxBytes int) (run Run, size int) {
	run = Run{Lane: l.subject, Messages: t.scratch[:0]}
	l.walk(func(p place) bool {
		if p.due > now {
			return false
		}
		it := item{Row: t.unpack(t.table.find(p.seq)), lane: l}
		lapsed := t.expired(&it, now) || t.outOfRetries(&it)
		if len(run.Messages) > 0 && lapsed != run.Lapsed {
			return false
		}
		run.Lapsed, run.Messages = lapsed, append(run.Messages, it.Message)
		size += it.Size
		return len(run.Messages) < limit && size < maxBytes && (lapsed || len(run.Messages) < l.window-l.out)
	})
	t.scratch, run.Messages = run.Messages, slices.Clone(run.Messages)
	clear(t.scratch)
	return run, size
}

// NextTurn is the time from which Due has something to propose, or Never.
func (t *Partition) NextTurn(pick Pick) int64 {
	for _, at := range t.picked(pick) {
		return at
	}
	return Never
}

// Upcoming returns up to limit messages that are due by a time, in about the order in which Due
// will propose them.
func (t *Partition) Upcoming(until int64, limit int) (seqs []uint64) {
	var lanes []*lane
	for l, at := range t.queue.inTurn {
		if at > until || len(lanes) == limit {
			break
		}
		lanes = append(lanes, l)
	}
	lines := make([][]uint64, len(lanes))
	for i, l := range lanes {
		share := min(limit/(len(lanes)-i), 2*l.window)
		l.walk(func(p place) bool {
			if p.due <= until {
				lines[i] = append(lines[i], p.seq)
			}
			return p.due <= until && len(lines[i]) < share
		})
		limit -= len(lines[i])
	}
	for depth := 0; len(lines) > 0; depth++ {
		lines = slices.DeleteFunc(lines, func(line []uint64) bool { return len(line) == depth })
		for _, line := range lines {
			seqs = append(seqs, line[depth])
		}
	}
	return seqs
}

// Throttled reports whether a lane's next messages have to wait for the settles of its last.
func (t *Partition) Throttled(lane string) bool {
	l := t.queue.lanes.m[lane]
	return l != nil && 2*l.out >= l.window
}

// Refusal says why a lane's target is refusing, if it is.
func (t *Partition) Refusal(lane string) (reason string, refusing bool) {
	if l := t.queue.lanes.m[lane]; l != nil && l.trouble != nil {
		return l.trouble.reason, true
	}
	return "", false
}

// Paced reports whether a processor's rate limit holds a lane back.
func (t *Partition) Paced(lane string) bool {
	l := t.queue.lanes.m[lane]
	return l != nil && l.trouble == nil && l.notBefore > t.now
}
