package jetstream

import (
	"bytes"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// This file handles the messages that a core subscriber must reply to.

const (
	// replyTimeout is how long such a message stays in flight. It is short, because a cancel of the message
	// and a handover of its partition wait for the outcome. A later reply goes to OnReply.
	replyTimeout = 2 * time.Second
	// maxLateBatches is how many batches can still get a late reply. Past it, the oldest is forgotten.
	maxLateBatches = 1 << 16
)

// wantsReplies reports whether any of the batch's messages needs a subscriber's reply.
func (b *batch) wantsReplies() bool {
	return slices.ContainsFunc(b.messages, func(m streams.Outgoing) bool { return m.Route.Replied })
}

// onSubscriberReply handles a reply to the message at position i of a batch in flight. The caller holds s.mu.
func (s *Sender) onSubscriberReply(b *batch, i int, reply *nats.Msg) {
	if isNoResponders(reply) {
		s.complete(b, i, model.Refused, faultNoResponders)
		return
	}
	answer, isAnswer := classifySubscriberReply(reply)
	switch {
	case !isAnswer:
	case answer.Failure != nil:
		if answer.Final {
			b.messages[i].OnReply(answer, time.Since(b.lastHeard))
		}
		// The subscriber has seen the message, so a cancel must not be told that it never arrived.
		s.complete(b, i, model.Unsure, answer.Failure)
	case b.settles[i].Outcome == model.Unsure:
		// One subscriber has failed, but another has succeeded.
		b.settles[i].Outcome = model.Accepted
		b.settles[i].Fault = nil
	default:
		s.complete(b, i, model.Accepted, nil)
	}
}

// classifySubscriberReply returns what a subscriber's reply says. isAnswer is false for a stream's
// acknowledgement, and for a note that work is in progress.
func classifySubscriberReply(reply *nats.Msg) (_ streams.Reply, isAnswer bool) {
	if streamThatSent(reply.Data) != "" || string(reply.Data) == "+WPI" {
		return streams.Reply{}, false
	}
	code, hasCode := findHeader(reply.Header, micro.ErrorCodeHeader)
	_, hasError := findHeader(reply.Header, micro.ErrorHeader)
	isUnavailable := len(reply.Data) == 0 && reply.Header.Get("Status") == "503"
	if !hasCode && !hasError && !isUnavailable && !bytes.HasPrefix(reply.Data, []byte("-NAK")) {
		return streams.Reply{Final: true}, true
	}
	// The error's text may quote the body, so the reason has only a numeric code.
	number, err := strconv.ParseUint(strings.TrimSpace(code), 10, 16)
	if err != nil {
		return streams.Reply{Failure: undeliverable("a subscriber replied with an error")}, true
	}
	reason := "a subscriber replied with the error code " + strconv.FormatUint(number, 10)
	if !blamesTheMessage(number) {
		return streams.Reply{Failure: undeliverable(reason)}, true
	}
	reason += ", which is final; fix the message or the subscriber, then retry the dead letter"
	return streams.Reply{Final: true, Failure: undeliverable(reason)}, true
}

// blamesTheMessage reports whether an error code says, as in HTTP, that another attempt would fail too.
func blamesTheMessage(code uint64) bool {
	return code/100 == 4 && code != http.StatusRequestTimeout && code != http.StatusTooManyRequests
}

// findHeader returns a header's first value, whatever the letter case of its name.
func findHeader(h nats.Header, name string) (value string, found bool) {
	for key := range h {
		if strings.EqualFold(key, name) {
			return h.Get(key), true
		}
	}
	return "", false
}

// lateBatches remembers the batches that ended with a message Unsure, so that a slow subscriber's reply
// still counts. It also has those that ended in silence, which a slow stream may yet answer. Sender.mu guards it.
type lateBatches struct {
	byID map[uint64]lateBatch
	// order has the keys of byID, oldest first.
	order []uint64
}

// lateBatch is what a late reply needs. It does not keep the bodies in memory.
type lateBatch struct {
	sent    time.Time
	subject string
	// messages is nil unless a subscriber must reply.
	messages []streams.Outgoing
}

// remember adds a batch that has just ended, if a reply to it may still matter.
func (l *lateBatches) remember(b *batch) {
	isUnsure := func(settle model.Settle) bool { return settle.Outcome == model.Unsure }
	late := lateBatch{sent: b.lastHeard, subject: b.subject}
	if slices.ContainsFunc(b.settles, isUnsure) && b.wantsReplies() {
		late.messages = b.messages
	} else if b.silenceEnds == 0 {
		return
	}
	if len(l.order) == maxLateBatches {
		delete(l.byID, l.order[0])
		l.order = l.order[1:]
	}
	l.byID[b.id] = late
	l.order = append(l.order, b.id)
}

// onLateReply handles a reply to the message at position i of a batch that has ended. The caller holds s.mu.
func (s *Sender) onLateReply(batchID uint64, i int, reply *nats.Msg) {
	b, known := s.late.byID[batchID]
	if i < len(b.messages) && b.messages[i].Route.Replied && !isNoResponders(reply) {
		if answer, isAnswer := classifySubscriberReply(reply); isAnswer {
			b.messages[i].OnReply(answer, time.Since(b.sent))
		}
		return
	}

	stream := streamThatSent(reply.Data)
	if stream == "" {
		return
	}
	s.routes.noteAcknowledges(stream)
	if !known || b.messages != nil {
		return
	}
	s.routes.onAnswer(b.subject, stream)
	if _, fault, _ := classifyReply(reply, streams.Route{Acked: true}); fault != nil {
		delete(s.late.byID, batchID)
		s.logger.Warn("a stream behind a service import refused a message that may have counted as delivered; "+
			"set allow_trace on the export, or Delayer-Delivery: stream", "refusal", fault.Text())
	}
}
