package jetstream

import (
	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/election"
)

// This file has what the Sender does when a target's leader or its own server goes away.

var faultNewLeader = undeliverable("no acknowledgement came, and the stream has a new leader")

// watchLeader has expireSilent end a silent batch as soon as its stream has a leader that was elected after the batch
// was sent. Such a leader will not answer it. The caller holds s.mu.
func (s *Sender) watchLeader(b *batch) {
	catalog := s.routes.catalog
	if b.stopWatchingLeader != nil || !b.awaitsOnlyAcks() {
		return
	}
	stream := b.messages[0].Route.Stream
	if capture := catalog.captureOf(b.subject); stream == "" && capture != nil {
		stream = capture.stream
	}
	// The sidecar may not be able to ask about a stream that the catalog could not read.
	config := catalog.knownConfig(stream)
	if config == nil || !config.replicated {
		return
	}
	b.stopWatchingLeader = election.AfterNewLeader(catalog.js, stream, b.sent, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if b.remaining > 0 {
			b.hasNewLeader = true
			s.expiryTimer.Reset(0)
		}
	})
}

// awaitsOnlyAcks reports whether each message that has no outcome waits for a stream's acknowledgement.
func (b *batch) awaitsOnlyAcks() bool {
	for i, m := range b.messages {
		if b.isOpen(i) && !m.Route.Acked {
			return false
		}
	}
	return true
}

// onLameDuck takes the notice that the connection's server is about to stop.
func (s *Sender) onLameDuck(conn *nats.Conn) {
	hasOthers := len(conn.Servers()) > 1
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaving = hasOthers && s.conn != nil
	s.leaveIfIdle()
}

// leaveIfIdle moves to another server after a lame-duck notice, at a moment when that leaves no message in doubt. The
// caller holds s.mu.
func (s *Sender) leaveIfIdle() {
	if s.leaving && len(s.batches) == 0 {
		s.leaving = false
		_ = s.conn.ForceReconnect() // This fails only on a closed connection.
	}
}
