package activity

import "sync"

// KeptSeconds is how far back a Meter remembers.
const KeptSeconds = 3600

// Meter is ready at its zero value, and safe for concurrent use. Its seconds are Unix times, by the broker's clock.
type Meter struct {
	mu      sync.Mutex
	total   Counts
	seconds [KeptSeconds]struct {
		at int64
		Counts
	}
}

// Add counts what has just happened.
func (m *Meter) Add(second int64, c *Counts) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.total.Add(c)
	slot := &m.seconds[uint64(second)%KeptSeconds]
	if slot.at != second {
		slot.at, slot.Counts = second, Counts{}
	}
	slot.Add(c)
}

// Total is all that was added.
func (m *Meter) Total() Counts {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.total
}

// Span is so many steps of so many seconds, from a second on.
type Span struct {
	From  int64 `json:"from"`
	Step  int64 `json:"step"`
	Steps int   `json:"steps"`
}

// Over returns the counts of each step.
func (m *Meter) Over(span Span) []Counts {
	steps := make([]Counts, span.Steps)
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range m.seconds {
		slot := &m.seconds[i]
		if step := (slot.at - span.From) / span.Step; slot.at >= span.From && step < int64(len(steps)) {
			steps[step].Add(&slot.Counts)
		}
	}
	return steps
}
