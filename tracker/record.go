package tracker

import (
	"maps"
	"slices"
	"time"
)

var settingsBeforeFirstClaim = Settings{History: int64(time.Hour), HistoryLimit: 4 << 20, IndexLimit: 1 << 62}

// ApplyRecord applies a record. One from a past epoch, or the zero Record, only moves the fence.
// The effects are valid until the next entry or record.
func (t *Partition) ApplyRecord(seq uint64, timestamp int64, r *Record) *Effects {
	t.begin(seq, timestamp)
	t.lastRecord = seq
	if r.Claim != nil && r.Epoch > t.epoch {
		t.takeOver(r.Epoch, r.Claim)
	}
	if r.Epoch != t.epoch {
		return t.finish()
	}
	for _, resolve := range r.Resolves {
		t.resolve(resolve)
	}
	for _, settle := range r.Settles {
		t.settle(settle)
	}
	for _, release := range r.Releases {
		t.release(release, min(t.now, r.Barrier))
	}
	return t.finish()
}

// takeOver starts an epoch. The old owner may still be sending what it released.
func (t *Partition) takeOver(epoch uint64, claim *Claim) {
	t.epoch, t.claim, t.claimedAt = epoch, *claim, t.now
	for _, seq := range slices.Sorted(maps.Keys(t.out)) {
		it := t.out[seq]
		t.doubt(it)
		t.takeBack(it)
		t.actDeferred(it, it.Series)
	}
	t.queue.probeNow(t.now)
}

func (t *Partition) resolve(r Resolve) {
	it := t.item(r.Seq)
	if it == nil || it.Unpinned != r.Entry {
		return
	}
	if !it.out && it.Due != r.Due {
		t.queue.move(it, r.Due)
	}
	if !it.out && it.Series != nil {
		it.editSeries().Tick = r.Due - r.AfterTick
	}
	it.Unpinned = 0
	t.save(it)
}

// WantsRecord reports whether an answer waits for a settle, or a due time for its resolve.
func (t *Partition) WantsRecord() bool { return t.deferred > 0 || len(t.unpinned.m) > 0 }

// Unpinned returns up to limit due times that the owner's next record should fix.
func (t *Partition) Unpinned(limit int) []Resolve {
	var resolves []Resolve
	for seq := range t.unpinned.m {
		if len(resolves) == limit {
			break
		}
		it := t.item(seq)
		r := Resolve{Seq: seq, Entry: it.Unpinned, Due: it.Due}
		if it.Series != nil {
			r.AfterTick = it.Due - it.Series.Tick
		}
		resolves = append(resolves, r)
	}
	return resolves
}
