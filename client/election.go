package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/election"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
)

// This file has the calls that wait through an election, beside those of change.go. A client's login may not be
// allowed to ask who leads a stream, so they go by timeouts.

// inCluster reports whether the log may be in a cluster.
func (c *Client) inCluster() bool { return election.Possible(c.js) }

// mayBeElecting reports whether a publish to the log may have failed only because of a change of leader or server.
func (c *Client) mayBeElecting(err error) bool {
	return c.inCluster() && (errors.Is(err, natsjs.ErrNoStreamResponse) || election.Explains(err))
}

// get asks for a message. In a cluster it asks again if no reply comes, because a server that stops takes its requests
// with it. It also does if the sidecar finds no leader in its own time.
func (c *Client) get(ctx context.Context, subject, id string) (Message, error) {
	ask := func(ctx context.Context) (Message, error) {
		return call[Message](ctx, c, api.Get, subject, api.GetRequest{ID: id})
	}
	if !c.inCluster() {
		return ask(ctx)
	}
	ctx, stop := withDefaultTimeout(ctx)
	defer stop()
	var lastFailure error
	for {
		// A request that has reached a sidecar waits there, so few repeats are needed.
		m, err := overlap(ctx, wait.Backoff{Min: tryTimeout, Max: defaultTimeout}, ask)
		if errors.Is(err, context.DeadlineExceeded) && lastFailure != nil {
			return m, lastFailure // It says more than a timeout.
		}
		lastFailure = err
		mayPass := codeOf(err) == api.NoLeader || election.Explains(err)
		if !mayPass || !wait.Sleep(ctx, gapPause) {
			return m, err
		}
	}
}

// publishCancel stores a cancel, and in a cluster waits for the log to have a leader.
func (c *Client) publishCancel(ctx context.Context, entry *nats.Msg) error {
	if !c.inCluster() {
		_, err := c.publish(ctx, entry)
		return err
	}
	ctx, stop := withDefaultTimeout(ctx)
	defer stop()
	entry.Header.Set(header.MsgID, rand.Text())
	started := time.Now()
	inDoubt := false
	for {
		_, repeated, err := c.publishWithID(ctx, entry, c.expectLog)
		if err == nil {
			return nil
		}
		inDoubt = inDoubt || repeated || election.Explains(err)
		if c.mayBeElecting(err) && time.Since(started) < retryWindow && wait.Sleep(ctx, election.Interval) {
			continue
		}
		if inDoubt {
			return fmt.Errorf("it is not known whether the cancel was stored: %w", c.publishError(entry, err))
		}
		return c.publishError(entry, err)
	}
}

// publishWithID publishes an entry that has a Nats-Msg-Id, by which the log drops a repeat. In a cluster it does so
// again at each tryTimeout until there is a reply, because a leader that is frozen or cut off swallows publishes. After
// a repeat, a refusal does not prove that nothing is stored.
func (c *Client) publishWithID(
	ctx context.Context, entry *nats.Msg, expectLog natsjs.PublishOpt,
) (_ *natsjs.PubAck, repeated bool, _ error) {
	var tries atomic.Int64
	publish := func(ctx context.Context) (*natsjs.PubAck, error) {
		tries.Add(1)
		// nats.go adds to the headers.
		msg := &nats.Msg{Subject: entry.Subject, Header: maps.Clone(entry.Header)}
		return c.js.PublishMsg(ctx, msg, expectLog, natsjs.WithRetryAttempts(0))
	}
	if !c.inCluster() {
		ack, err := publish(ctx)
		return ack, false, err
	}
	ctx, stop := context.WithTimeout(ctx, retryWindow)
	defer stop()
	ack, err := overlap(ctx, wait.Backoff{Min: tryTimeout, Max: tryTimeout}, publish)
	return ack, tries.Load() > 1, err
}

// overlap calls try, and calls it again after each pause until one call has returned. It returns that call's result.
// The earlier calls go on waiting, so a slow reply is not given up.
func overlap[T any](ctx context.Context, pauses wait.Backoff, try func(context.Context) (T, error)) (T, error) {
	type outcome struct {
		result T
		err    error
	}
	var calls sync.WaitGroup
	defer calls.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	first := make(chan outcome, 1)
	for {
		calls.Go(func() {
			result, err := try(ctx)
			select {
			case first <- outcome{result, err}:
			default:
			}
		})
		select {
		case o := <-first:
			return o.result, o.err
		case <-time.After(pauses.Next()):
		}
	}
}
