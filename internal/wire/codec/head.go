package codec

import "github.com/nats-delayer/delayer/internal/wire/model"

// This file has the first part of a checkpoint's contents: the head of the tracker's snapshot.

func (w *writer) head(head *model.SnapshotHead) {
	w.int(head.Now)
	w.uint(head.Applied)
	w.uint(head.LastRecord)
	w.uint(head.Epoch)
	w.claim(&head.Claim)
	w.int(head.ClaimedAt)
	for state := model.Delivered; state <= model.Dead; state++ {
		w.uint(head.Ended[state])
	}
	w.uint(head.Forgotten)
	w.openAnswers(head.OpenAnswers)
	w.inFlight(head.InFlight, head.Now)
	w.backoffs(head.Backoffs)
	writeList(w, head.Pauses, w.pause)
	w.sources(&head.Sources)
	writeList(w, head.TagCancels, w.tagCancel)
	w.uint(head.NextCancelled)
	w.uint(head.PassBegan)
	writeList(w, head.Spent, w.spentKeys)
}

func (r *reader) head() model.SnapshotHead {
	var head model.SnapshotHead
	head.Now = r.int()
	head.Applied = r.uint()
	head.LastRecord = r.uint()
	head.Epoch = r.uint()
	head.Claim = *r.claim()
	head.ClaimedAt = r.int()
	for state := model.Delivered; state <= model.Dead; state++ {
		head.Ended[state] = r.uint()
	}
	head.Forgotten = r.uint()
	head.OpenAnswers = r.openAnswers()
	head.InFlight = r.inFlight(head.Now, len(head.OpenAnswers))
	head.Backoffs = r.backoffs()
	head.Pauses = readList(r, r.pause)
	head.Sources = r.sources()
	if r.version != firstVersion {
		head.TagCancels = readList(r, r.tagCancel)
		head.NextCancelled = r.uint()
		head.PassBegan = r.uint()
		head.Spent = readList(r, r.spentKeys)
	}
	return head
}

// openAnswers writes the answers that wait for a settle. Each answer's message is written as a row.
func (w *writer) openAnswers(answers []model.Answer) {
	var coder rowCoder
	writeList(w, answers, func(answer model.Answer) {
		w.string(answer.Ask)
		w.count(answer.Done)
		w.count(answer.TooLate)
		coder.write(w, &model.Row{Message: answer.Message})
		w.fault(answer.Refusal)
	})
}

func (r *reader) openAnswers() []model.Answer {
	var coder rowCoder
	return readList(r, func() model.Answer {
		return model.Answer{
			Ask:     r.string(),
			Done:    r.size(),
			TooLate: r.size(),
			Message: coder.read(r).Message,
			Refusal: r.fault(),
		}
	})
}

// inFlight writes the messages that are released and not yet settled. The time of each release is
// written as its distance from now, which is the log time of the snapshot.
func (w *writer) inFlight(messages []model.InFlight, now int64) {
	var seqs deltas[uint64]
	writeList(w, messages, func(message model.InFlight) {
		seqs.write(w, message.Seq)
		w.int(now - message.ReleasedAt)
		writeList(w, message.Postponed, w.waitingAction)
	})
}

// inFlight needs the number of open answers, to check the positions that the waiting actions refer
// to.
func (r *reader) inFlight(now int64, openAnswers int) []model.InFlight {
	var seqs deltas[uint64]
	return readList(r, func() model.InFlight {
		return model.InFlight{
			Seq:        seqs.read(r),
			ReleasedAt: now - r.int(),
			Postponed:  readList(r, func() model.PostponedAction { return r.waitingAction(openAnswers) }),
		}
	})
}

func (w *writer) waitingAction(action model.PostponedAction) {
	w.uint(uint64(action.Kind))
	w.count(action.Answer)
	w.int(action.Due)
	w.uint(action.UnresolvedBy)
}

func (r *reader) waitingAction(openAnswers int) model.PostponedAction {
	return model.PostponedAction{
		Kind:         uint8(r.atMost(model.MaxActionKind)),
		Answer:       r.atMost(openAnswers),
		Due:          r.int(),
		UnresolvedBy: r.uint(),
	}
}

// backoffs writes the state of the subject queues whose targets refuse messages.
func (w *writer) backoffs(backoffs []model.Backoff) {
	var reasons dictionary
	writeList(w, backoffs, func(backoff model.Backoff) {
		w.string(backoff.Subject)
		w.int(backoff.Since)
		w.int(backoff.Last)
		w.int(backoff.NotBefore)
		reasons.write(w, backoff.Reason)
	})
}

func (r *reader) backoffs() []model.Backoff {
	var reasons dictionary
	return readList(r, func() model.Backoff {
		return model.Backoff{
			Subject:   r.string(),
			Since:     r.int(),
			Last:      r.int(),
			NotBefore: r.int(),
			Reason:    reasons.read(r),
		}
	})
}

func (w *writer) tagCancel(cancel model.TagCancel) {
	w.string(cancel.Subject)
	w.string(cancel.Tag)
	w.uint(cancel.Seq)
}

func (r *reader) tagCancel() model.TagCancel {
	return model.TagCancel{Subject: r.string(), Tag: r.string(), Seq: r.uint()}
}

func (w *writer) pause(pause model.Pause) {
	w.string(pause.Pattern)
	w.int(pause.Since)
}

func (r *reader) pause() model.Pause {
	return model.Pause{Pattern: r.string(), Since: r.int()}
}
