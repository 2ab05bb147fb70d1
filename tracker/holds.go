package tracker

import (
	"cmp"

	"github.com/google/btree"
)

// holds are the cancels that also catch later messages.
type holds struct {
	until  shrinking[holdKey, int64]
	byTime *btree.BTreeG[hold]
	weight int64
	// added is the sequence of the last entry that had one.
	added uint64
}

func keyOf(h Hold) holdKey {
	if h.IsTag {
		return holdKey{name{h.Subject, h.Text}, cancelByTag}
	}
	return holdKey{name{h.Subject, h.Text}, cancelByID}
}

// Holds returns those in force, the first to end first.
func (t *Partition) Holds() (all []Hold) {
	t.holds.byTime.Ascend(func(h hold) bool {
		all = append(all, Hold{Subject: h.subject, Text: h.text, IsTag: h.kind == cancelByTag, Until: h.until})
		return true
	})
	return all
}

// HeldSince reports whether an entry after a sequence had a hold.
func (t *Partition) HeldSince(seq uint64) bool { return t.holds.added > seq }

type holdKey struct {
	name // an empty subject stands for all
	kind actionKind
}

type hold struct {
	until int64
	holdKey
}

func (a hold) less(b hold) bool {
	return cmp.Or(cmp.Compare(a.until, b.until), cmp.Compare(a.kind, b.kind),
		cmp.Compare(a.subject, b.subject), cmp.Compare(a.text, b.text)) < 0
}

func newHolds() holds {
	return holds{byTime: btree.NewG(btreeDegree, hold.less)}
}

func (h *holds) add(e *Entry, until int64) {
	h.added = e.Seq
	for _, id := range e.CancelIDs {
		h.extend(holdKey{name{e.Subject, id}, cancelByID}, until)
	}
	for _, tag := range e.CancelTags {
		h.extend(holdKey{name{e.Subject, tag}, cancelByTag}, until)
	}
}

// extend never shortens a hold: each cancel was promised its own span.
func (h *holds) extend(key holdKey, until int64) {
	if before := h.until.m[key]; until > before {
		if _, known := h.byTime.Delete(hold{before, key}); !known {
			h.weight += holdWeight(key)
		}
		h.byTime.ReplaceOrInsert(hold{until, key})
		h.until.set(key, until)
	}
}

func (h *holds) cover(it *item) bool {
	if len(h.until.m) == 0 {
		return false
	}
	held := func(subject, text string, kind actionKind) bool {
		return h.until.m[holdKey{name{subject, text}, kind}] != 0
	}
	for _, tag := range it.Tags {
		if held(it.Subject, tag, cancelByTag) || held("", tag, cancelByTag) {
			return true
		}
	}
	return held(it.Subject, it.Name(), cancelByID)
}

func (h *holds) forget(now int64) {
	for {
		oldest, found := h.byTime.Min()
		if !found || oldest.until >= now {
			return
		}
		h.byTime.DeleteMin()
		h.until.delete(oldest.holdKey)
		h.weight -= holdWeight(oldest.holdKey)
	}
}
