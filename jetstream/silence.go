package jetstream

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/denial"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// Two kinds of publish get no reply: a publish that reached core subscribers, and a publish that the
// sidecar's permissions denied. This file tells them apart.
//
// After a batch for core subscribers, the Sender publishes a sentinel: an empty message to its own
// inbox. The server handles a connection's messages in order. So by the time that the sentinel is
// back, the server has sent every "no responders" reply and every denial for that batch. A message
// that got neither has reached a subscriber.

// sendSentinel publishes a batch's sentinel. If that is lost, the batch times out, and its messages are Unsure.
func (s *Sender) sendSentinel(batchID uint64) {
	_ = s.conn.Publish(s.inbox.echo(strconv.FormatUint(batchID, replyBase)+"-"), nil)
}

// onSentinel handles the return of a batch's sentinel.
func (s *Sender) onSentinel(batchID uint64) {
	reconnects := s.conn.Stats().Reconnects
	lastErr := s.conn.LastError()
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.batches[batchID]
	// A sentinel that went over a newer connection proves nothing about what went over the old one.
	if b == nil || b.reconnects != reconnects {
		return
	}
	s.sentinelBack = append(s.sentinelBack, b)
	s.acceptUnanswered(lastErr)
}

// acceptUnanswered counts the unanswered core messages as delivered, in each batch whose sentinel is
// back. lastErr is the connection's last error. The caller holds s.mu.
//
// nats.go passes a denial to onAsyncError on another goroutine, so the sentinel can overtake it.
// While the connection has a denial that has not been handled, the batches wait for onAsyncError.
func (s *Sender) acceptUnanswered(lastErr error) {
	denialPending := errors.Is(lastErr, nats.ErrPermissionViolation) && !errors.Is(lastErr, s.lastDenial)
	if denialPending {
		return
	}
	for _, b := range s.sentinelBack {
		if !b.maybeDenied {
			b.reachedServer = true
			s.acceptCore(b, 0, len(b.messages))
		}
	}
	s.sentinelBack = nil
}

// acceptCore counts the unanswered core messages between two positions of a batch as delivered, once their route is
// confirmed and a stream that no probe can see has had its time to answer. The caller holds s.mu.
func (s *Sender) acceptCore(b *batch, from, to int) {
	var wait time.Duration
	for i := from; i < to; i++ {
		message := &b.messages[i]
		if !b.isOpen(i) || !message.Route.IsCore() {
			continue
		}
		if message.Route.Unconfirmed || b.suspect && !b.revised {
			s.revise(b, probeTTL)
			return
		}
		wait = max(wait, message.Route.Wait)
	}
	if b.revising {
		return
	}
	if wait == 0 {
		s.completeCore(b, from, to)
		return
	}

	b.silenceEnds = wait
	b.lastHeard = time.Now()
	time.AfterFunc(wait, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		// If a stream has answered some of the messages, its silence about the others is no delivery.
		if b.remaining > 0 && !b.answered {
			s.routes.onSilence(b.subject, true)
			s.completeCore(b, from, to)
		}
	})
}

func (s *Sender) completeCore(b *batch, from, to int) {
	for i := from; i < to; i++ {
		if b.messages[i].Route.IsCore() {
			s.complete(b, i, model.Accepted, nil)
		}
	}
}

// onAsyncError handles an error that the server reported on the connection.
func (s *Sender) onAsyncError(err error) {
	subject, isDenial := deniedSubject(err)
	wasEcho := isDenial && s.repeatEcho(subject)

	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(err, nats.ErrPermissionViolation) {
		s.lastDenial = err
		stall.NoteServerError(s.ctx, err)
	}
	switch {
	case wasEcho:
	case isDenial && s.tracer.explainsDenial(subject):
		for _, b := range s.bySubject[subject] {
			b.maybeDenied = true
		}
	case isDenial && len(s.bySubject[subject]) > 0:
		s.countDenial(subject)
	case isDenial:
		// The server names the subject after its mapping, so only a probe can say which batch it has denied.
		for _, b := range s.batches {
			b.suspect = true
		}
		if len(s.batches) == 0 && !s.tracer.isProbing() {
			// The error names the subject, which a processor may have made from a body.
			s.logger.Warn("the server denied a delivery that was no longer waited for; check the sidecar's permissions")
		}
	default:
		s.logger.Warn("the connection for deliveries reported an error", "error", err)
	}
	if len(s.sentinelBack) > 0 {
		s.acceptUnanswered(s.conn.LastError())
	}
}

// repeatEcho sends a sentinel or a probe again, if a denied subject is in the Sender's own inbox.
func (s *Sender) repeatEcho(denied string) (wasEcho bool) {
	token, wasEcho := s.inbox.onDenial(denied)
	if !wasEcho {
		return false
	}
	if idText, isTrace := strings.CutPrefix(token, traceMark); isTrace {
		s.tracer.sendAgain(parseID(idText))
	} else {
		s.sendSentinel(parseID(strings.TrimSuffix(token, "-")))
	}
	return true
}

// deniedSubject returns the subject of a publish that an error denies.
func deniedSubject(err error) (subject string, isDenial bool) {
	denied, isDenial := denial.Parse(err)
	return denied.Subject, isDenial && !denied.Subscribe
}

// countDenial handles the denial of a publish to a subject that has batches in flight. The caller
// holds s.mu.
//
// A denial does not say which message it is about, and a reload of the server's config can change
// the permissions in the middle of a batch. So the subject's messages are certainly refused only
// when there are as many denials as unanswered messages. Otherwise they time out, and are Unsure.
func (s *Sender) countDenial(subject string) {
	batches := s.bySubject[subject]
	batches[len(batches)-1].denials++
	unexplained := 0
	for _, b := range batches {
		b.maybeDenied = true
		unexplained += b.remaining - b.denials
	}
	if unexplained != 0 {
		return
	}
	// Completing a batch removes it from bySubject.
	for len(s.bySubject[subject]) > 0 {
		s.completeAll(s.bySubject[subject][0], model.Refused, faultDenied)
	}
}
