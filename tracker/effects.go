package tracker

func reset(e *Effects) {
	e.Released, e.Answers, e.Cancels = emptied(e.Released), emptied(e.Answers), emptied(e.Cancels)
	e.Kept, e.Changed, e.Gone = false, emptied(e.Changed), emptied(e.Gone)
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

func (t *Partition) closePart(q *question) {
	if q == nil {
		return
	}
	if q.openParts--; q.openParts == 0 {
		t.effects.Answers = append(t.effects.Answers, q.Answer)
	}
}

func (t *Partition) reportCancel(subject, id string, seq uint64, result Result, by string) {
	t.effects.Cancels = append(t.effects.Cancels, Cancel{Subject: subject, ID: id, Seq: seq, Result: result, By: by})
}
