package tracker

import (
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// portableMark begins the ID under which a message that has none is exported.
const portableMark = "was#"

func splitPortableID(id string) (seq uint64, stored int64, isPortable bool) {
	rest, marked := strings.CutPrefix(id, portableMark)
	if !marked {
		return 0, 0, false
	}
	digits, stamp, _ := strings.Cut(rest, "-")
	seq, seqErr := strconv.ParseUint(digits, 10, 64)
	stored, err := strconv.ParseInt(stamp, 36, 64)
	return seq, stored, seqErr == nil && err == nil
}

// Exportable returns the pending message with a sequence, unless a newer one has taken its ID.
func (t *Partition) Exportable(seq uint64) (Message, bool) {
	if it := t.item(seq); it != nil && it.State == Pending && !it.Superseded {
		return it.snapshot(), true
	}
	return Message{}, false
}

// Knows returns the state of the message that an import would repeat or replace, or zero. What ended
// before the imported one was scheduled only had the same ID. The tracker must have its past.
func (t *Partition) Knows(subject, id string, scheduled int64) State {
	if t.named(subject, id) != nil {
		return Pending
	}
	// It may have been exported from this very log.
	if seq, stored, isPortable := splitPortableID(id); isPortable {
		if it := t.item(seq); it != nil && it.State == Pending && it.Subject == subject && it.Stored == stored {
			return Pending
		}
		if past := t.history.recall(seqKey(subject, seq)); past != nil && past.Stored == stored && past.At >= scheduled {
			return past.State
		}
	}
	past := t.history.recall(name{subject, id})
	if past == nil || past.At < scheduled || past.Fault != nil && past.Fault.Code == problem.TooManyPending {
		return 0
	}
	return past.State
}

// HoldsTag reports whether a tag is held on every subject.
func (t *Partition) HoldsTag(tag string) bool {
	return t.holds.until.m[keyOf(Hold{Text: tag, IsTag: true})] != 0
}
