package tracker

import (
	"strconv"
	"strings"
)

// Get returns the message that an ID names, live or from the history.
func (t *Partition) Get(subject, id string) (Message, bool) {
	it, past := t.find(subject, id)
	switch series, tick, isRun := splitRunID(id); {
	case it != nil:
		return it.snapshot(), true
	case isRun && (past == nil || id == runID(series, tick)):
		it, run := t.findRun(subject, series, tick)
		if it != nil {
			run = asRun(it.snapshot())
		}
		return run, run.State != 0
	case past != nil:
		return past.Message(), true
	}
	return Message{}, false
}

// find returns the live message that an ID names, or else the last ending under that ID.
func (t *Partition) find(subject, id string) (*item, *Ending) {
	digits, isDefault := strings.CutPrefix(id, "#")
	if !isDefault {
		if it := t.named(subject, id); it != nil {
			return it, nil
		}
		past := t.history.recall(name{subject, id})
		if past != nil {
			past.ID = id // and not that of a series' last run
		}
		return nil, past
	}
	seq, _ := strconv.ParseUint(digits, 10, 64) // no message has sequence 0
	if it := t.item(seq); it != nil && it.State == Pending && it.Subject == subject {
		return it, nil
	}
	return nil, t.history.recall(seqKey(subject, seq))
}
