package jetstream

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// This file tracks the Sender's batches in flight, until each of their messages has an outcome.

const (
	// ackTimeout is how long a stream may be silent before the messages that were sent to it are
	// Unsure.
	ackTimeout = 5 * time.Second
	// expiryInterval is how often the Sender looks for batches that have timed out.
	expiryInterval = 250 * time.Millisecond
)

// batch is the messages of one call of Send. Sender.mu guards it.
type batch struct {
	id       uint64
	subject  string
	messages []streams.Outgoing
	done     func([]model.Settle)

	// settles has the outcome of each message. A settle's Seq is zero until its message has an
	// outcome.
	settles []model.Settle
	// remaining counts the messages that have no outcome yet.
	remaining int
	// lastHeard is when the batch was sent, or when its target last showed that it is answering.
	lastHeard time.Time

	// reconnects is how often the connection had reconnected when the batch was sent.
	reconnects uint64
	// denials counts the permission errors for the subject that came while this was its newest
	// batch.
	denials int
	// maybeDenied is set if any permission error for the subject came while the batch was in flight.
	maybeDenied bool
}

// answer says when a stream answered, and for which batch.
type answer struct {
	batchID uint64
	at      time.Time
}

// begin registers a new batch as in flight.
func (s *Sender) begin(subject string, messages []streams.Outgoing, done func([]model.Settle)) *batch {
	b := &batch{
		subject:    subject,
		messages:   messages,
		done:       done,
		settles:    make([]model.Settle, len(messages)),
		remaining:  len(messages),
		lastHeard:  time.Now(),
		reconnects: s.conn.Stats().Reconnects,
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastBatchID++
	b.id = s.lastBatchID
	s.batches[b.id] = b
	s.bySubject[subject] = append(s.bySubject[subject], b)
	if !s.expiryArmed {
		s.expiryArmed = true
		s.expiryTimer.Reset(expiryInterval)
	}
	return b
}

// complete gives an outcome to the message at position i, unless it has an outcome already. If that
// was the batch's last message, complete calls the batch's done. The caller holds s.mu.
func (s *Sender) complete(b *batch, i int, outcome model.Outcome, fault *model.Fault) {
	// Once done has been called, the settles belong to its receiver and must not be read.
	if b.remaining == 0 || b.settles[i].Seq != 0 {
		return
	}
	b.settles[i] = model.Settle{Seq: b.messages[i].Seq, Outcome: outcome, Fault: fault}
	b.remaining--
	if b.remaining > 0 {
		return
	}

	delete(s.batches, b.id)
	others := slices.DeleteFunc(s.bySubject[b.subject], func(other *batch) bool { return other == b })
	if len(others) == 0 {
		delete(s.bySubject, b.subject)
	} else {
		s.bySubject[b.subject] = others
	}
	s.late.remember(b)
	b.done(b.settles)
}

// completeAll gives an outcome to every message of a batch that has none yet. The caller holds s.mu.
func (s *Sender) completeAll(b *batch, outcome model.Outcome, fault *model.Fault) {
	for i := range b.messages {
		s.complete(b, i, outcome, fault)
	}
}

// onReply handles a message to <inbox>.<batch ID>-<position>, which is a reply to the message at
// that position of the batch. A subject with no position is the batch's sentinel.
func (s *Sender) onReply(reply *nats.Msg) {
	idText, positionText, _ := strings.Cut(reply.Subject[len(s.inbox):], "-")
	batchID, _ := strconv.ParseUint(idText, replyBase, 64) // An unreadable ID matches no batch.
	if positionText == "" {
		s.onSentinel(batchID)
		return
	}
	position, err := strconv.ParseUint(positionText, replyBase, 31)
	i := int(position)

	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.batches[batchID]
	if b == nil && err == nil && s.late.onReply(batchID, i, reply) {
		return
	}
	if b == nil || err != nil || i >= len(b.messages) {
		s.warnOfUnexpectedRefusal(reply)
		return
	}
	if b.messages[i].Route.Replied {
		s.onSubscriberReply(b, i, reply)
		return
	}
	route := b.messages[i].Route
	if !route.Acked {
		s.warnOfUnexpectedRefusal(reply)
	}

	outcome, fault, isAnswer := classifyReply(reply, route)
	if !isAnswer {
		return
	}
	b.lastHeard = time.Now()
	s.lastAnswers[route.Stream] = answer{batchID: batchID, at: b.lastHeard}
	s.complete(b, i, outcome, fault)
}

// onDisconnect ends every batch in flight, since the server may or may not have received its
// messages.
func (s *Sender) onDisconnect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.batches {
		s.completeAll(b, model.Unsure, faultDisconnected)
	}
}

// expireSilent ends the batches that have had no answer for ackTimeout. The expiry timer calls it
// for as long as any batch is in flight.
func (s *Sender) expireSilent() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.batches {
		if b.wantsReplies() {
			if time.Since(b.lastHeard) > replyTimeout {
				s.completeAll(b, model.Unsure, streams.NoReply)
			}
			continue
		}
		// A stream that is still answering earlier batches is only slow, and has not got to this
		// batch yet.
		last := s.lastAnswers[b.messages[0].Route.Stream]
		if last.batchID <= b.id && last.at.After(b.lastHeard) {
			b.lastHeard = last.at
		}
		if time.Since(b.lastHeard) > ackTimeout {
			s.completeAll(b, model.Unsure, faultSilent)
		}
	}
	clear(s.lastAnswers)

	s.expiryArmed = len(s.batches) > 0
	if s.expiryArmed {
		s.expiryTimer.Reset(expiryInterval)
	}
}
