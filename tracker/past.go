package tracker

// The endings can come after the rest of the state, so that a start does not wait for them. They
// decide only answers, and whether an import is a repeat.

// Past is the endings up to a head. It is filled apart from its tracker, on any goroutine.
type HistoryLoader struct {
	history    history
	from, upTo uint64
}

// awaited stands in for a past that has not come.
type awaited struct {
	from, upTo uint64
	// The latest forgetting that was put off: the time that it went by, and the weight since the head then.
	before, weight int64
	forgets        bool
}

// AwaitsPast reports whether the tracker needs its Past before Head, Endings or Remembered are
// called, or before what Get does not find is known not to be there.
func (t *Partition) AwaitsPast() bool { return t.awaited != nil }

// NeedsPast reports whether it must come before an entry is applied.
func (t *Partition) NeedsPast(e *Entry) bool {
	return t.awaited != nil && (len(e.CancelIDs) > 0 || e.Move != "" || e.Fault != nil || e.Imported)
}

// RecordNeedsPast reports whether it must come before a record is applied.
func (t *Partition) RecordNeedsPast(r *Record) bool {
	return t.awaited != nil && r.Claim != nil && (r.Claim.History != t.claim.History || r.Claim.HistoryLimit != t.claim.HistoryLimit)
}

// NewPast returns an empty one, for a tracker that awaits it.
func (t *Partition) NewPast() *HistoryLoader {
	return &HistoryLoader{history: history{hasher: t.history.hasher}, from: t.awaited.from, upTo: t.awaited.upTo}
}

// Add takes the endings in order, each with its number. A gap forgets those before it.
func (p *HistoryLoader) Add(number uint64, e *Ending) {
	if number >= p.from {
		p.skipTo(number)
		p.history.add(e)
	}
}

func (p *HistoryLoader) skipTo(number uint64) {
	if h := &p.history; h.next != number {
		*h = history{hasher: h.hasher, first: number, next: number}
	}
}

// TakePast leaves the tracker as if it had had them all along.
func (t *Partition) TakePast(p *HistoryLoader) {
	a, h := t.awaited, &t.history
	if a == nil {
		return
	}
	p.skipTo(p.upTo)
	since := h.weight - a.weight
	h.blocks, h.first, h.weight, t.awaited = append(p.history.blocks, h.blocks...), p.history.first, h.weight+p.history.weight, nil
	if a.forgets {
		h.forget(a.before, t.claim.HistoryLimit+since)
	}
}

func (t *Partition) forgetEndings() {
	if a := t.awaited; a != nil {
		a.before, a.weight, a.forgets = t.now-t.claim.History, t.history.weight, true
	} else {
		t.history.forget(t.now-t.claim.History, t.claim.HistoryLimit)
	}
}
