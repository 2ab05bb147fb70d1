package jetstream

import (
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// A route may be a guess, or out of date. The Sender sends by it at once, and probes the subject only if what follows
// does not prove the route:
//
//   - Another stream answers than the route names.
//   - The stream is silent for an expiryInterval.
//   - The route is an unconfirmed one to core subscribers, and the sentinel is back.
//
// The batch then ends by the true route, and a right guess of a stream costs no probe.

// maxSilenceChecks is how many silent batches may be checked at a time before their timeout. A stream is mostly
// silent because it is overloaded, and a probe for each of its batches would add to that.
const maxSilenceChecks = 16

// heldAnswer is a stream's answer to the message at a position, which waits for the batch's true route.
type heldAnswer struct {
	position int
	reply    *nats.Msg
}

// isOpen reports whether the message at position i has no outcome yet.
func (b *batch) isOpen(i int) bool { return b.remaining > 0 && b.settles[i].Seq == 0 }

// hold keeps an answer from a stream that the route did not expect. The caller holds s.mu.
func (s *Sender) hold(b *batch, i int, reply *nats.Msg) {
	if !b.messages[i].Route.Revisable || b.revised || len(b.held) >= 2*len(b.messages) {
		return
	}
	b.held = append(b.held, heldAnswer{position: i, reply: reply})
	s.revise(b, 0)
}

// revise starts to look up a batch's true route, by a probe of at most maxAge ago. It does so once for a batch.
// The caller holds s.mu.
func (s *Sender) revise(b *batch, maxAge time.Duration) {
	if b.revising || b.revised || !b.published || s.ctx.Err() != nil {
		return
	}
	b.revising = true
	awaitsAck := b.awaitsAck()
	if awaitsAck {
		s.ackRevisions++
	}
	s.revisions.Go(func() {
		if s.onRevised(b, awaitsAck, s.routes.recheck(b.subject, maxAge)) {
			s.sendSentinel(b.id)
		}
	})
}

// revision is what a probe has shown about messages that have been sent already.
type revision struct {
	// route is the one by which they end.
	route streams.Route
	// reachesNobody is set if the subject has no stream or subscriber now.
	reachesNobody bool
	err           error
}

// recheck returns the revision for a subject, by a probe of at most maxAge ago.
func (c *RouteCache) recheck(subject string, maxAge time.Duration) revision {
	f, err := c.find(c.ctx, subject, maxAge)
	if err == nil {
		err = f.err
	}
	if err != nil {
		return revision{route: streams.Route{Acked: true}, err: err}
	}
	c.mu.RLock()
	route := c.routeOf(subject, f)
	c.mu.RUnlock()

	// It is too late to trace the messages. Only a stream's answer can still show where they went.
	switch {
	case route.Traced && f.unsampled:
		route = streams.Route{Wait: blindWaitAgain, Caution: route.Caution}
	case route.Traced:
		route = streams.Route{Acked: true}
	}
	route.Unconfirmed = false
	return revision{route: route, reachesNobody: !f.paths[0].reachesAnyone()}
}

// routeFor returns the route by which a message of a batch ends, which was sent by the route sentBy.
func (r revision) routeFor(b *batch, sentBy streams.Route) streams.Route {
	probeFailed := r.err != nil && !errors.Is(r.err, errStreamGone) && !errors.Is(r.err, errDenied)
	switch {
	case sentBy.Acked && r.reachesNobody:
		// The stream may have gone away, and the message with it.
		return streams.Route{Acked: true}
	case sentBy.Unconfirmed && probeFailed && len(b.held) == 0 && !b.suspect:
		// An earlier probe showed only core subscribers, and nothing says otherwise. They must not get a repeat.
		return streams.Route{Caution: sentBy.Caution}
	}
	return r.route
}

// onRevised gives a batch its true route, and reports whether the batch now needs a sentinel.
func (s *Sender) onRevised(b *batch, awaitedAck bool, r revision) (needsSentinel bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b.revising = false
	b.revised = true
	if awaitedAck {
		s.ackRevisions--
	}
	if b.remaining == 0 {
		return false
	}
	if b.missedLeader {
		s.expiryTimer.Reset(0)
	}
	if r.err != nil && !errors.Is(r.err, errMayNotProbe) {
		b.whySilent = undeliverable(r.err.Error())
	}
	for i := range b.messages {
		if m := &b.messages[i]; m.Route.Revisable && !m.Route.Traced && b.isOpen(i) {
			m.Route = r.routeFor(b, m.Route)
			needsSentinel = needsSentinel || m.Route.IsCore()
		}
	}

	for _, held := range b.held {
		s.onAnswer(b, held.position, held.reply)
	}
	b.held = nil
	if errors.Is(r.err, errStreamGone) || errors.Is(r.err, errDenied) {
		// Wait only a moment more. An acknowledgement that comes later just makes the next attempt a duplicate.
		b.lastHeard = time.Now().Add(expiryInterval - ackTimeout)
	}
	if errors.Is(r.err, errDenied) {
		b.maybeDenied = true
		b.reachedServer = false
	}
	if b.reachedServer {
		s.acceptCore(b, 0, len(b.messages))
		return false
	}
	if needsSentinel {
		b.lastHeard = time.Now()
	}
	return needsSentinel
}

// onTraced handles the path that the delivery at position i has taken.
func (s *Sender) onTraced(b *batch, i int, p path) {
	s.routes.onPath(b.subject, p)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !b.isOpen(i) {
		return
	}
	switch {
	case p.denied:
		s.complete(b, i, model.Refused, faultDenied)
	case p.hasStream():
		outcome, fault := classifyTracedStore(p)
		if outcome == model.Unsure {
			// The stream's own answer may say more.
			b.whySilent = fault
			return
		}
		s.noteAnswer(b, i)
		s.complete(b, i, outcome, fault)
	case b.messages[i].Route.Acked || p.incomplete || s.routes.usedToReachStream(p):
		// Only an acknowledgement, "no responders" or its timeout ends it.
	default:
		// A trace does not show MQTT subscribers, so it is for the sentinel to say whether anyone got the message.
		b.messages[i].Route = streams.Route{}
		if p.blindImport {
			b.messages[i].Route = streams.Route{Wait: blindWait, Caution: cautionImport}
		} else if p.blindExport {
			b.messages[i].Route.Caution = cautionExport
		}
		if b.reachedServer {
			s.acceptCore(b, i, i+1)
		}
	}
}
