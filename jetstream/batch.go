package jetstream

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/election"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// This file tracks the Sender's batches in flight, until each of their messages has an outcome.

const (
	// ackTimeout is how long a stream may be silent before the messages that were sent to it are
	// Unsure.
	ackTimeout = 5 * time.Second
	// expiryInterval is how often the Sender looks for batches that have timed out.
	// It is no sum of the other timers' round durations, or the simulation could not decide which of two fires first.
	expiryInterval = 247 * time.Millisecond
)

// batch is the messages of one call of Send. Sender.mu guards it.
type batch struct {
	id uint64
	// subject is the target, and address the subject that is published to.
	subject  string
	address  string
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
	// suspect is set if such an error came for a subject that no batch has, as after a mapping.
	suspect bool

	// published is set when Send has published every message. reachedServer is set when the sentinel has shown that
	// the server has handled them, and denied none.
	published, reachedServer bool
	// revising and revised say how far the lookup of the true route has come. held waits for it.
	revising, revised bool
	held              []heldAnswer
	// answered is set once the RouteCache has been told of a stream's answer.
	answered bool
	// silenceEnds is how long some of the messages wait before silence counts as their delivery.
	silenceEnds time.Duration
	// sent is when the batch began. The other two are for watchLeader.
	sent               time.Time
	stopWatchingLeader func()
	missedLeader       bool
	// whySilent, if set, is the fault of the messages that time out.
	whySilent *model.Fault
}

// answer says when an answer came, and for which batch or trace.
type answer struct {
	id uint64
	at time.Time
}

// begin registers a new batch as in flight.
func (s *Sender) begin(subject string, messages []streams.Outgoing, done func([]model.Settle)) *batch {
	now := time.Now()
	b := &batch{
		subject:    subject,
		address:    s.address(subject),
		messages:   messages,
		done:       done,
		settles:    make([]model.Settle, len(messages)),
		remaining:  len(messages),
		lastHeard:  now,
		sent:       now,
		reconnects: s.conn.Stats().Reconnects,
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastBatchID++
	b.id = s.lastBatchID
	s.batches[b.id] = b
	s.bySubject[b.address] = append(s.bySubject[b.address], b)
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
	if !b.isOpen(i) {
		return
	}
	b.settles[i] = model.Settle{Seq: b.messages[i].Seq, Outcome: outcome, Fault: fault}
	b.remaining--
	if b.remaining > 0 {
		return
	}

	delete(s.batches, b.id)
	others := slices.DeleteFunc(s.bySubject[b.address], func(other *batch) bool { return other == b })
	if len(others) == 0 {
		delete(s.bySubject, b.address)
	} else {
		s.bySubject[b.address] = others
	}
	s.late.remember(b)
	b.done(b.settles)
	if b.stopWatchingLeader != nil {
		b.stopWatchingLeader()
	}
	s.leaveIfIdle()
}

// completeAll gives an outcome to every message of a batch that has none yet. The caller holds s.mu.
func (s *Sender) completeAll(b *batch, outcome model.Outcome, fault *model.Fault) {
	for i := range b.messages {
		s.complete(b, i, outcome, fault)
	}
}

// awaitsAck reports whether a message still waits for a stream's acknowledgement, and for nothing else.
func (b *batch) awaitsAck() bool {
	for i, m := range b.messages {
		if m.Route.Acked && m.Route.Revisable && !m.Route.Traced && b.isOpen(i) {
			return true
		}
	}
	return false
}

// onInbox handles a message to the Sender's inbox, by the last token of its subject:
//
//	<batch ID>-<position>  a reply to the message at that position of the batch
//	<batch ID>-            the batch's sentinel
//	~<trace ID>            a server's report on a traced message
//	~                      a reply to a probe
func (s *Sender) onInbox(token string, msg *nats.Msg) {
	if idText, isTrace := strings.CutPrefix(token, traceMark); isTrace {
		if idText != "" {
			s.tracer.onReport(parseID(idText), msg.Data)
		} else if stream := streamThatSent(msg.Data); stream != "" {
			s.routes.noteAcknowledges(stream)
		}
		return
	}
	idText, positionText, _ := strings.Cut(token, "-")
	if positionText == "" {
		s.onSentinel(parseID(idText))
		return
	}
	if position, err := strconv.ParseUint(positionText, replyBase, 31); err == nil {
		s.onReply(parseID(idText), int(position), msg)
	}
}

// parseID returns zero, which is no batch's or trace's ID, for text that is unreadable.
func parseID(text string) uint64 {
	id, _ := strconv.ParseUint(text, replyBase, 64)
	return id
}

// onReply handles a reply to the message at position i of a batch.
func (s *Sender) onReply(batchID uint64, i int, reply *nats.Msg) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.batches[batchID]
	switch {
	case b == nil:
		s.onLateReply(batchID, i, reply)
	case i >= len(b.messages):
	case b.messages[i].Route.Replied:
		s.onSubscriberReply(b, i, reply)
	default:
		s.onAnswer(b, i, reply)
	}
}

// onAnswer handles a reply to the message at position i, which may be from a stream or from the server. The caller
// holds s.mu.
func (s *Sender) onAnswer(b *batch, i int, reply *nats.Msg) {
	route := b.messages[i].Route
	outcome, fault, isAnswer := classifyReply(reply, route)
	if !isAnswer {
		if route.Revisable && streamThatSent(reply.Data) != "" {
			s.hold(b, i, reply)
		}
		return
	}
	if !b.answered && (route.Stream == "" || route.Traced) {
		if stream := streamThatSent(reply.Data); stream != "" {
			b.answered = true
			s.routes.onAnswer(b.subject, stream)
		}
	}
	s.noteAnswer(b, i)
	s.complete(b, i, outcome, fault)
}

// noteAnswer notes that the target of the message at position i is answering. The caller holds s.mu.
func (s *Sender) noteAnswer(b *batch, i int) {
	if b.isOpen(i) {
		b.messages[i].Route.Caution = ""
	}
	b.lastHeard = time.Now()
	s.lastAnswers[b.messages[i].Route.Stream] = answer{id: b.id, at: b.lastHeard}
}

// onDisconnect ends every batch in flight, since the server may or may not have received its
// messages.
func (s *Sender) onDisconnect() {
	s.mu.Lock()
	s.leaving = false
	for _, b := range s.batches {
		s.completeAll(b, model.Unsure, faultDisconnected)
	}
	tracer := s.tracer
	s.mu.Unlock()
	if tracer != nil {
		tracer.onDisconnect()
	}
}

// expireSilent ends the batches that have had no answer for ackTimeout. The expiry timer calls it
// for as long as any batch is in flight.
func (s *Sender) expireSilent() {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Only a few batches are checked at a time, and those should be the oldest.
	for _, id := range slices.Sorted(maps.Keys(s.batches)) {
		b := s.batches[id]
		if b.revising {
			continue // The probe has its own timeout.
		}
		if b.wantsReplies() {
			if time.Since(b.lastHeard) > replyTimeout {
				s.completeAll(b, model.Unsure, streams.NoReply)
			}
			continue
		}
		// A stream that is still answering earlier batches is only slow, and has not got to this
		// batch yet.
		last := s.lastAnswers[b.messages[0].Route.Stream]
		if last.id <= b.id && last.at.After(b.lastHeard) {
			b.lastHeard = last.at
		}
		silence := time.Since(b.lastHeard)
		if silence >= election.Interval {
			s.watchLeader(b)
		}
		isLost := b.missedLeader && silence >= election.Interval && b.awaitsOnlyAcks()
		// No batch times out unchecked, or its next attempt could repeat it for core subscribers.
		checksEarly := silence >= expiryInterval && s.ackRevisions < maxSilenceChecks
		if (checksEarly || isLost || silence > ackTimeout) && !b.revised && b.awaitsAck() {
			s.revise(b, 0)
		}
		if isLost && !b.revising {
			s.completeAll(b, model.Unsure, faultMissedLeader)
		} else if silence > ackTimeout+b.silenceEnds && !b.revising {
			s.routes.onSilence(b.subject, false)
			s.completeAll(b, model.Unsure, cmp.Or(b.whySilent, faultSilent))
		}
	}
	clear(s.lastAnswers)

	s.expiryArmed = len(s.batches) > 0
	if s.expiryArmed {
		s.expiryTimer.Reset(expiryInterval)
	}
}
