package sidecar

import (
	"context"
	"sync"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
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

// needs returns the permissions whose denial is a stall, although no loop of the instance fails.
func (in *instance) needs() []stall.Need {
	const listing = "cannot find the streams of targets, so their messages wait"
	return []stall.Need{
		{Pattern: in.names.Publish(">"), Failure: "cannot store what a request asks for, so the request times out"},
		{Pattern: in.names.Dead(">"), Failure: "cannot store dead letters, so they wait"},
		// A server removes the name of its own domain from the subject, and leaves that of another.
		{Pattern: natsjs.DefaultAPIPrefix + "STREAM.NAMES", Failure: listing},
		{Pattern: provision.APIPrefix(in.js) + "STREAM.NAMES", Failure: listing},
		{Subscribe: true, Pattern: in.names.API(">", ""), Failure: "cannot take requests"},
		{Subscribe: true, Pattern: in.names.Inner(">"), Failure: "cannot hear the other instances"},
		{Subscribe: true, Pattern: "$SRV.>", Failure: "cannot answer service discovery"},
	}
}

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
	in.stalls.Require(in.needs()...)
	relay.Go(func() { in.stalls.Watch(relaying) })
	relay.Go(func() { in.relay.Run(relaying) })
	return in.stalls.Attach(ctx), func() {
		cancel()
		relay.Wait()
	}
}
