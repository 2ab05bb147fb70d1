package tracker

import (
	"cmp"

	"github.com/google/btree"
)

// holds are the cancels that also catch later messages.
type holds struct {
	until  map[holdKey]int64
	byTime *btree.BTreeG[hold]
}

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
	return holds{until: map[holdKey]int64{}, byTime: btree.NewG(btreeDegree, hold.less)}
}

func (h *holds) add(e *Entry, until int64) {
	for _, id := range e.CancelIDs {
		h.extend(holdKey{name{e.Subject, id}, cancelByID}, until)
	}
	for _, tag := range e.CancelTags {
		h.extend(holdKey{name{e.Subject, tag}, cancelByTag}, until)
	}
}

// extend never shortens a hold: each cancel was promised its own span.
func (h *holds) extend(key holdKey, until int64) {
	if before := h.until[key]; until > before {
		h.byTime.Delete(hold{before, key})
		h.byTime.ReplaceOrInsert(hold{until, key})
		h.until[key] = until
	}
}

func (h *holds) cover(it *item) bool {
	if len(h.until) == 0 {
		return false
	}
	held := func(subject, text string, kind actionKind) bool {
		return h.until[holdKey{name{subject, text}, kind}] != 0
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
		delete(h.until, oldest.holdKey)
	}
}
