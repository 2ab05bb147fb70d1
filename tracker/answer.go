package tracker

import (
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// openAnswer collects the answer to an entry. The answer has one part for the entry itself, and one
// for each of its actions that waits for a settle. It is given when all the parts have finished.
//
// An entry that no request waits for has a nil *openAnswer, on which every method does nothing.
type openAnswer struct {
	answer    model.Answer
	openParts int
	// turns counts the messages that the entry has met. The answer names the last.
	turns int
}

// newOpenAnswer begins the answer to an entry, or returns nil if ask is empty.
func newOpenAnswer(ask string) *openAnswer {
	if ask == "" {
		return nil
	}
	return &openAnswer{answer: model.Answer{Ask: ask}, openParts: 1}
}

func (o *openAnswer) addPart() {
	if o != nil {
		o.openParts++
	}
}

func (o *openAnswer) setMessage(message *model.Message) { o.setMessageInTurn(message, o.takeTurn()) }

// takeTurn notes that the entry has met a message, which can be given to setMessageInTurn later.
func (o *openAnswer) takeTurn() int {
	if o == nil {
		return 0
	}
	o.turns++
	return o.turns
}

// setMessageInTurn sets the answer's message, unless the entry has met another since the turn was taken.
func (o *openAnswer) setMessageInTurn(message *model.Message, turn int) {
	if o != nil && o.turns == turn {
		o.answer.Message = *message
	}
}

func (o *openAnswer) countDone(messages int) {
	if o != nil {
		o.answer.Done += messages
	}
}

func (o *openAnswer) setRefusal(refusal *model.Fault) {
	if o != nil {
		o.answer.Refusal = refusal
	}
}

// count adds the result for one message.
func (o *openAnswer) count(result model.Result) {
	if o == nil {
		return
	}
	switch result {
	case model.Done:
		o.answer.Done++
	case model.TooLate:
		o.answer.TooLate++
	case model.NotFound:
	}
}

// finishPart ends one part of an answer. After the last part, it adds the answer to the effects.
func (p *Partition) finishPart(o *openAnswer) {
	if o == nil {
		return
	}
	o.openParts--
	if o.openParts == 0 {
		p.effects.Answers = append(p.effects.Answers, o.answer)
	}
}
