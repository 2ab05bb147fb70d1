package sidecar

import (
	"context"
	"sync"

	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/ops/version"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
)

// The work of the instance itself. Every other loop that retries names its own.
var (
	// starting succeeds when a session takes requests.
	starting = stall.Work{Failure: "cannot start"}
	// running fails when a session does, and succeeds when a session dispatches.
	running = stall.Work{Failure: "keeps starting again"}
)

// newStallRelay returns the relay for an instance's stalls.
func newStallRelay(in *instance) *peer.StallRelay {
	return &peer.StallRelay{
		Conn:  in.conn,
		Names: in.names,
		Own: func() peer.Notice {
			return peer.Notice{ID: in.id, Host: assignment.Hostname(), Version: version.String(), Problems: in.stalls.Problems()}
		},
		// While an instance waits for those of an older version, those take the requests.
		IsServing: func() bool { return in.session.Load() != nil || in.waiting.Text() != "" },
	}
}

// reportStalls returns a context in which stalls are noted, and relays them until stop is called.
func (in *instance) reportStalls(ctx context.Context) (_ context.Context, stop func()) {
	relaying, cancel := context.WithCancel(ctx)
	var relay sync.WaitGroup
	relay.Go(func() { in.relay.Run(relaying) })
	return in.stalls.Attach(ctx), func() {
		cancel()
		relay.Wait()
	}
}
