package jetstream

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/election"
)

// This file has what the Sender does when a target's leader or its own server goes away.

// leaveTimeout is how long a server that the main connection has left may take to answer a ping.
const leaveTimeout = 500 * time.Millisecond

var faultMissedLeader = undeliverable("no acknowledgement came, and the stream's leader was away")

// watchLeader has expireSilent end a silent batch as soon as its stream has a leader that the batch has missed.
// The caller holds s.mu.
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
	b.stopWatchingLeader = election.AfterLoss(catalog.js, stream, b.sent, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if b.remaining > 0 {
			b.missedLeader = true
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

// leaveIfIdle moves to another server if that is wanted, at a moment when it leaves no message in doubt. The
// caller holds s.mu.
func (s *Sender) leaveIfIdle() {
	if s.leaving && len(s.batches) == 0 {
		s.leaving = false
		_ = s.conn.ForceReconnect() // This fails only on a closed connection.
	}
}

// followServer keeps the Sender on the server of the sidecar's main connection, until the Sender is closed. On another
// server it could be cut off while the instance goes on renewing its lease, and no other instance would take over.
//
// It tries once for each connect of main, because a load balancer may choose the server.
func (s *Sender) followServer(main *nats.Conn) {
	mainConnected := main.StatusChanged(nats.CONNECTED)
	defer main.RemoveStatusListener(mainConnected)
	connected := s.conn.StatusChanged(nats.CONNECTED)
	defer s.conn.RemoveStatusListener(connected)
	for mayMove := true; ; {
		wanted, current := main.ConnectedUrl(), s.conn.ConnectedUrl()
		if mayMove && wanted != "" && current != "" {
			mayMove = false
			if main.ConnectedServerId() != s.conn.ConnectedServerId() && wanted != current {
				s.moveTo(wanted)
			}
		}
		select {
		case <-s.ctx.Done():
			return
		case <-mainConnected:
			mayMove = true
		case <-connected:
		}
	}
}

// moveTo moves to a server once nothing is in flight. It does not wait for that if the present server is silent, where
// new batches would begin before the old ones have timed out.
func (s *Sender) moveTo(url string) {
	s.nextServer.Store(&url)
	s.mu.Lock()
	s.leaving = true
	s.leaveIfIdle()
	isBusy := s.leaving
	s.mu.Unlock()

	if isBusy && errors.Is(s.conn.FlushTimeout(leaveTimeout), nats.ErrTimeout) {
		_ = s.conn.ForceReconnect() // This fails only on a closed connection.
	}
}

// chooseServer returns the callback with which a reconnect tries nextServer first. others is the user's, or nil.
func (s *Sender) chooseServer(others nats.ReconnectToServerHandler) nats.ReconnectToServerHandler {
	return func(servers []nats.Server, info nats.ServerInfo) (*nats.Server, time.Duration) {
		if url := s.nextServer.Swap(nil); url != nil {
			isWanted := func(server nats.Server) bool { return server.URL.String() == *url }
			if i := slices.IndexFunc(servers, isWanted); i >= 0 {
				return &servers[i], 0
			}
		}
		if others == nil {
			return nil, 0
		}
		return others(servers, info)
	}
}

// preferServer has a connection try a server first, if that is one of those in its options.
func preferServer(options *nats.Options, url string) {
	i := slices.IndexFunc(options.Servers, func(given string) bool { return strings.HasSuffix(url, given) })
	if i < 0 || options.Url != "" {
		return
	}
	options.Url = options.Servers[i]
	options.Servers = slices.Delete(slices.Clone(options.Servers), i, i+1)
}
