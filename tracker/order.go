package tracker

import (
	"maps"
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const maxPauses = 64

// Sources are those of the last order that set them. The caller must not change them.
func (t *Partition) Sources() []Source { return t.sources }

// Pauses are those in force. The caller must not change them.
func (t *Partition) Pauses() []Pause { return t.queue.pauses }

// PausedBy returns a pattern that holds a subject back, or "".
func (t *Partition) PausedBy(subject string) string { return t.queue.pausedBy(subject) }

func (q *queue) pausedBy(subject string) string {
	for _, p := range q.pauses {
		if subject != DeadLane && names.Match(p.Pattern, subject) {
			return p.Pattern
		}
	}
	return ""
}

func (t *Partition) obey(o *Order, q *question) {
	switch o.Kind {
	case PauseSubjects:
		t.pause(o.Pattern, q)
	case ResumeSubjects:
		if i := t.queue.pauseOf(o.Pattern); i >= 0 {
			t.queue.setPauses(slices.Delete(slices.Clone(t.queue.pauses), i, i+1), t.now)
			q.count(&Message{}, Done)
		}
	case CancelEach, MoveEach:
		for _, seq := range o.Seqs {
			a := action{kind: cancelByID, question: q}
			if o.Kind == MoveEach {
				a.kind, a.due = move, o.Due+jitterOf(seq, o.Due, o.Jitter)
			}
			if it := t.item(seq); it != nil && it.State == Pending {
				t.act(it, a)
			}
		}
	case SetSources:
		t.sources = o.Sources
	}
}

func (q *queue) pauseOf(pattern string) int {
	return slices.IndexFunc(q.pauses, func(p Pause) bool { return p.Pattern == pattern })
}

// pause is answered once what was released before it has been settled.
func (t *Partition) pause(pattern string, q *question) {
	switch {
	case t.queue.pauseOf(pattern) >= 0:
	case len(t.queue.pauses) < maxPauses:
		t.queue.setPauses(append(slices.Clip(t.queue.pauses), Pause{Pattern: pattern, Since: t.now}), t.now)
	case q != nil:
		q.Refusal = &Fault{Code: problem.Conflict, Text: "64 patterns are paused, which is the limit; pause a wider one in place of some"}
		return
	}
	for _, seq := range slices.Sorted(maps.Keys(t.out)) {
		if it := t.out[seq]; q != nil && it.State == Pending && names.Match(pattern, it.Subject) {
			t.postpone(it, action{kind: await, question: q})
		}
	}
}

// setPauses forgets the trouble of a lane that stops or starts: its time of refusing must not count a pause.
func (q *queue) setPauses(pauses []Pause, now int64) {
	q.pauses = pauses
	for _, l := range q.byID {
		if l != nil && l.paused != (q.pausedBy(l.subject) != "") {
			l.paused = !l.paused
			q.recover(l, now)
			q.touch(l)
		}
	}
}
