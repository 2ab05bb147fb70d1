package activity

import "sync"

// KeptSeconds is how many seconds a [Meter] remembers separately.
const KeptSeconds = 3600

// Meter collects an instance's counts. The partitions call Add, and readers call Total or Over. The
// zero value is ready to use, and is safe for concurrent use.
//
// All of a meter's times are Unix seconds by the broker's clock, so that the meters of different
// instances can be added up.
type Meter struct {
	mu    sync.Mutex
	total Counts
	// ring keeps each second at its time modulo KeptSeconds.
	ring [KeptSeconds]secondCounts
}

type secondCounts struct {
	second int64
	counts Counts
}

// Add counts what happened in a second.
func (m *Meter) Add(second int64, counts *Counts) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.total.Add(counts)
	slot := &m.ring[uint64(second)%KeptSeconds]
	if slot.second != second {
		*slot = secondCounts{second: second}
	}
	slot.counts.Add(counts)
}

// Total returns the sum of everything that was ever added.
func (m *Meter) Total() Counts {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.total
}

// Span is a period that is divided into equal steps, as on the time axis of a chart.
type Span struct {
	// From is the first second of the period.
	From int64 `json:"from"`
	// Step is the length of each step in seconds, and must be above zero.
	Step int64 `json:"step"`
	// Steps is the number of steps.
	Steps int `json:"steps"`
}

// Over returns the counts for each step of a span.
func (m *Meter) Over(span Span) []Counts {
	steps := make([]Counts, span.Steps)
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range m.ring {
		slot := &m.ring[i]
		step := (slot.second - span.From) / span.Step
		if slot.second >= span.From && step < int64(len(steps)) {
			steps[step].Add(&slot.counts)
		}
	}
	return steps
}
