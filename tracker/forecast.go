package tracker

// Forecast counts the live messages by when they are due. A series counts once, at its next run.
type Forecast struct {
	// Counts has a place for each span of Width from From on. It is whole once Step has reported true.
	From, Width int64
	Counts      []int

	scan scan
}

// Step does a little of the work.
func (f *Forecast) Step(t *Partition) (done bool) {
	end := f.From + f.Width*int64(len(f.Counts))
	return f.scan.step(t, func(minDue int64, _ uint64) bool { return minDue >= end }, func(_ *chunk, s *slot) {
		if s.due >= f.From && s.due < end {
			f.Counts[(s.due-f.From)/f.Width]++
		}
	})
}
