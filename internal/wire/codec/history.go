package codec

import (
	"iter"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

var historyFormat = format{magic: "DLYE", version: currentVersion, compressed: true}

// One field of a final state says what identifies its message, besides its sequence.
const (
	knownBySeqOnly    = 0
	knownByID         = 1 // a lookup of the ID finds this final state
	knownByTimeStored = 2 // the message has no ID; how long before its end it was stored follows
)

// Another field is a set of these bits. Version 1 has only the first.
const (
	endsSeries = 1
	wasRetry   = 2 // what the retry followed comes next
)

// EncodeHistory returns a history page. states must be in the order in which the messages ended.
func EncodeHistory(states []model.FinalState) []byte {
	w := historyFormat.writer(32 * len(states))
	var coder finalStateCoder
	w.count(len(states))
	for i := range states {
		coder.write(w, &states[i])
	}
	return historyFormat.frame(w)
}

// DecodeHistory checks the frame of a history page, and returns an iterator that decodes its final
// states. The iterator can be used once, and each pointer that it yields is valid only until the
// next.
//
// The iterator stops without an error at a final state that is malformed. So the caller must check
// that it got as many final states as it expected.
func DecodeHistory(data []byte) (iter.Seq[*model.FinalState], error) {
	r, err := historyFormat.open(data)
	if err != nil {
		return nil, err
	}
	states := func(yield func(*model.FinalState) bool) {
		var coder finalStateCoder
		var state model.FinalState
		n := r.length()
		for range n {
			coder.read(r, &state)
			if r.failed || !yield(&state) {
				return
			}
		}
	}
	return states, nil
}

// finalStateCoder writes or reads the final states of one history page. Each final state is encoded
// relative to those before it. The zero value is ready to use.
type finalStateCoder struct {
	seqs     deltas[uint64]
	due      deltas[int64]
	endedAt  deltas[int64]
	subjects dictionary
}

func (c *finalStateCoder) write(w *writer, state *model.FinalState) {
	c.seqs.write(w, state.Seq)
	c.subjects.write(w, state.Subject)
	w.string(state.ID)
	c.due.write(w, state.Due)
	c.endedAt.write(w, state.At)
	w.uint(uint64(state.State))
	w.flag(state.MaybeSent)
	switch {
	case state.Stored != 0:
		w.uint(knownByTimeStored)
		w.int(state.At - state.Stored)
	case state.Named:
		w.uint(knownByID)
	default:
		w.uint(knownBySeqOnly)
	}
	var marks uint64
	if state.EndsSeries {
		marks |= endsSeries
	}
	if state.RetryOf != nil {
		marks |= wasRetry
	}
	w.uint(marks)
	if state.RetryOf != nil {
		w.failure(state.RetryOf, state.Due)
	}
	w.fault(state.Fault)
}

// read overwrites state with the next final state.
func (c *finalStateCoder) read(r *reader, state *model.FinalState) {
	*state = model.FinalState{
		Seq:       c.seqs.read(r),
		Subject:   c.subjects.read(r),
		ID:        r.string(),
		Due:       c.due.read(r),
		At:        c.endedAt.read(r),
		State:     r.state(),
		MaybeSent: r.flag(),
	}
	knownBy := r.atMost(knownByTimeStored)
	switch knownBy {
	case knownByID:
		state.Named = true
	case knownByTimeStored:
		state.Stored = state.At - r.int()
	}
	marks := r.atMost(endsSeries | wasRetry)
	state.EndsSeries = marks&endsSeries != 0
	if marks&wasRetry != 0 {
		state.RetryOf = r.failure(state.Due)
	}
	state.Fault = r.fault()
}
