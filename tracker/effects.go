package tracker

// Effects is what applying one entry or record decided.
type Effects struct {
	// Released must now be sent by the owner, in this order.
	Released []Message
	Answers  []Answer
	Cancels  []Cancel

	// For whoever keeps the bodies and the checkpoints: whether the entry became a row, the rows
	// that changed, and then those that went.
	Kept    bool
	Changed []uint64
	Gone    []Gone
}

// Gone is a message that has nowhere left to go.
type Gone struct {
	Seq  uint64
	Size int
}

func (e *Effects) reset() {
	e.Released, e.Answers, e.Cancels = emptied(e.Released), emptied(e.Answers), emptied(e.Cancels)
	e.Kept, e.Changed, e.Gone = false, emptied(e.Changed), emptied(e.Gone)
}

// Result is what came of a cancel or a move.
type Result uint8

// The results.
const (
	NotFound Result = iota
	Done
	TooLate
)

// Answer is the final word on an entry that had an Ask.
type Answer struct {
	Ask string
	// Done and TooLate count the messages that the entry's cancels or move met.
	Done, TooLate int
	// Message is the one scheduled, or the last one met. Its State is zero if there was none.
	Message Message
	// Refusal is why the entry itself is a dead letter, if it is.
	Refusal *Fault
}

// Cancel is the final result of a cancel for one message or ID.
type Cancel struct {
	Subject, ID string
	Seq         uint64 // of the message; zero if there was none
	Result      Result
	By          string // id, tag, hold or block
}

// question is an Answer in the making. A nil one belongs to an entry that nobody waits for.
type question struct {
	Answer
	openParts int
}

func newQuestion(ask string) *question {
	if ask == "" {
		return nil
	}
	return &question{Answer: Answer{Ask: ask}, openParts: 1}
}

func (q *question) openPart() {
	if q != nil {
		q.openParts++
	}
}

func (q *question) count(m *Message, result Result) {
	if q == nil {
		return
	}
	q.Message = *m
	switch result {
	case Done:
		q.Done++
	case TooLate:
		q.TooLate++
	case NotFound:
	}
}

func (t *Tracker) closePart(q *question) {
	if q == nil {
		return
	}
	if q.openParts--; q.openParts == 0 {
		t.effects.Answers = append(t.effects.Answers, q.Answer)
	}
}

func (t *Tracker) reportCancel(subject, id string, seq uint64, result Result, by string) {
	t.effects.Cancels = append(t.effects.Cancels, Cancel{Subject: subject, ID: id, Seq: seq, Result: result, By: by})
}
