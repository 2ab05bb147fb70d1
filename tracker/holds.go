package tracker

import (
	"github.com/google/btree"

	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/compact"
)

// holds is the set of holds in force. A hold is a cancel that also catches later messages, until it
// expires.
type holds struct {
	// until gives the time at which each hold expires.
	until compact.Map[holdKey, int64]
	// byExpiry has the same holds. The first to expire comes first.
	byExpiry *btree.BTreeG[model.Hold]
	// lastAdded is the sequence of the last entry or record that added a hold.
	lastAdded      uint64
	estimatedBytes int64
}

// holdKey says what a hold catches. An empty subject means every subject.
type holdKey struct {
	subject string
	text    string
	isTag   bool
}

func idHold(subject, id string) holdKey { return holdKey{subject: subject, text: id} }

func tagHold(subject, tag string) holdKey { return holdKey{subject: subject, text: tag, isTag: true} }

func keyOfHold(hold model.Hold) holdKey {
	return holdKey{subject: hold.Subject, text: hold.Text, isTag: hold.IsTag}
}

func (k holdKey) holdUntil(until int64) model.Hold {
	return model.Hold{Subject: k.subject, Text: k.text, IsTag: k.isTag, Until: until}
}

// estimatedBytes estimates the memory of a hold. Admission depends on it, so it must not change.
func (k holdKey) estimatedBytes() int64 { return int64(192 + len(k.subject) + len(k.text)) }

func expiresFirst(a, b model.Hold) bool {
	switch {
	case a.Until != b.Until:
		return a.Until < b.Until
	case a.IsTag != b.IsTag:
		return b.IsTag
	case a.Subject != b.Subject:
		return a.Subject < b.Subject
	}
	return a.Text < b.Text
}

func newHolds() holds { return holds{byExpiry: btree.NewG(btreeDegree, expiresFirst)} }

func (h *holds) empty() bool { return h.until.Len() == 0 }

func (h *holds) has(key holdKey) bool { return h.until.Get(key) != 0 }

// addCancels holds each ID and tag that an entry cancels.
func (h *holds) addCancels(entry *model.Entry, until int64) {
	h.lastAdded = entry.Seq
	for _, id := range entry.CancelIDs {
		h.extend(idHold(entry.Subject, id), until)
	}
	for _, tag := range entry.CancelTags {
		h.extend(tagHold(entry.Subject, tag), until)
	}
}

// extend adds a hold, or makes an existing hold last longer. It never shortens a hold, because each
// cancel was promised its own duration.
func (h *holds) extend(key holdKey, until int64) {
	previous := h.until.Get(key)
	if until <= previous {
		return
	}
	_, existed := h.byExpiry.Delete(key.holdUntil(previous))
	if !existed {
		h.estimatedBytes += key.estimatedBytes()
	}
	h.byExpiry.ReplaceOrInsert(key.holdUntil(until))
	h.until.Set(key, until)
}

// cover reports whether a hold catches a message, by its ID or by one of its tags.
func (h *holds) cover(message *model.Message) bool {
	if h.empty() {
		return false
	}
	for _, tag := range message.Tags {
		if h.has(tagHold(message.Subject, tag)) || h.has(tagHold("", tag)) {
			return true
		}
	}
	if seriesID := message.RetriedSeries(); seriesID != "" && h.has(idHold(message.Subject, seriesID)) {
		return true
	}
	return h.has(idHold(message.Subject, message.Name()))
}

// expire removes the holds that ended before now.
func (h *holds) expire(now int64) {
	for {
		oldest, found := h.byExpiry.Min()
		if !found || oldest.Until >= now {
			return
		}
		h.byExpiry.DeleteMin()
		key := keyOfHold(oldest)
		h.until.Delete(key)
		h.estimatedBytes -= key.estimatedBytes()
	}
}

// all returns the holds. The first to expire comes first.
func (h *holds) all() []model.Hold {
	var all []model.Hold
	h.byExpiry.Ascend(func(hold model.Hold) bool {
		all = append(all, hold)
		return true
	})
	return all
}
