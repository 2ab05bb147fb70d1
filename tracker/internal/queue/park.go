package queue

import "container/list"

// A parked queue is left out of Ready, and stands in a line instead. There is one line for each reason
// to wait. Only the partition's owner parks queues, and no record depends on it.

// line is the queues that are parked for one reason, in the order in which they were parked.
type line struct {
	reason string
	queues list.List
}

// ParkedFor returns the reason for which the queue is parked, or "".
func (q *Queue) ParkedFor() string {
	if q.line == nil {
		return ""
	}
	return q.line.reason
}

// Park puts a queue at the end of the line for a reason. With the reason "", the queue is no longer
// parked. Park takes effect at once, without Reorder.
func (s *Set) Park(q *Queue, reason string) {
	s.leaveLine(q)
	if reason == "" {
		s.list(q)
		return
	}
	s.unlist(q)
	if s.lines[reason] == nil {
		s.lines[reason] = &line{reason: reason}
	}
	q.line = s.lines[reason]
	q.inLine = q.line.queues.PushBack(q)
}

func (s *Set) leaveLine(q *Queue) {
	if q.line == nil {
		return
	}
	q.line.queues.Remove(q.inLine)
	if q.line.queues.Len() == 0 {
		delete(s.lines, q.line.reason)
	}
	q.line = nil
	q.inLine = nil
}

// HasLine reports whether any queue is parked for a reason.
func (s *Set) HasLine(reason string) bool { return s.lines[reason] != nil }

// Parked yields the queues that are parked for a reason, in order. The caller may unpark the queue
// that it has been given.
func (s *Set) Parked(reason string, yield func(*Queue) bool) {
	l := s.lines[reason]
	if l == nil {
		return
	}
	for element := l.queues.Front(); element != nil; {
		next := element.Next()
		q, _ := element.Value.(*Queue)
		if !yield(q) {
			return
		}
		element = next
	}
}
