package queue

import (
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// Pauses returns the pauses in force. The caller must not modify the slice.
func (s *Set) Pauses() []model.Pause { return s.pauses }

// PausedBy returns the pattern of a pause that covers a subject, or "" if there is none. The
// dead-letter queue is never paused.
func (s *Set) PausedBy(subject string) string {
	if subject == model.DeadLetterQueue {
		return ""
	}
	for _, pause := range s.pauses {
		if names.Match(pause.Pattern, subject) {
			return pause.Pattern
		}
	}
	return ""
}

// SetPauses replaces the pauses. A queue that is paused or resumed by this forgets its target's
// refusals, because the time that it spends paused must not count as time spent retrying.
func (s *Set) SetPauses(pauses []model.Pause, now int64) {
	s.pauses = pauses
	for _, q := range s.byID {
		if q == nil {
			continue
		}
		paused := s.PausedBy(q.subject) != ""
		if paused != q.paused {
			q.paused = paused
			s.Recover(q, now)
			s.markChanged(q)
		}
	}
}
