package client

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/blockstore"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
)

// These are how long a sidecar may take before the client turns to the bucket. A block wins by being
// stored before the due time, so it waits the least.
const (
	blockWait   = 250 * time.Millisecond
	unblockWait = time.Second
	listWait    = 2 * time.Second
)

// blockCall is one request about blocks, which either a sidecar or the client itself can carry out.
//
// A login may be allowed only one of the two ways, and a request that gets no reply may have gone to a
// mere subscriber. So the call asks a sidecar briefly, then uses the bucket, and last gives a sidecar
// the rest of its time. Each try has the same request ID, so the bucket takes each write once, even
// from a frozen sidecar that acts on the request later.
type blockCall[Request, Reply any] struct {
	client  *Client
	verb    string
	subject string
	wait    time.Duration
	// isReply tells a sidecar's reply from that of another subscriber.
	isReply func(Reply) bool
	direct  func(context.Context, blockstore.Store) (Reply, error)
}

func (b *blockCall[Request, Reply]) do(ctx context.Context, request Request) (Reply, error) {
	ctx, stop := withDefaultTimeout(ctx)
	defer stop()
	apiSubject := b.client.names.API(b.verb, b.subject)

	reply, askErr := b.ask(ctx, apiSubject, request, min(b.wait, timeLeft(ctx)/3))
	// A list that a sidecar has no room for would be as costly for the server if the client made it.
	isBusyList := func() bool { return b.verb == api.ListBlocks && codeOf(askErr) == api.Busy }
	if isBusyList() {
		reply, askErr = api.WhileBusy(ctx, func() (Reply, error) {
			return b.ask(ctx, apiSubject, request, timeLeft(ctx))
		})
	}
	// Without a leader, the bucket itself could only give an answer that is out of date.
	for codeOf(askErr) == api.NoLeader && timeLeft(ctx) > b.wait && wait.Sleep(ctx, 4*gapPause) {
		reply, askErr = b.ask(ctx, apiSubject, request, timeLeft(ctx))
	}
	if askErr == nil || statusOf(askErr) == api.BadRequest || codeOf(askErr) == api.NoLeader || isBusyList() {
		return reply, callError(apiSubject, askErr)
	}
	// A sidecar that is merely slow keeps half of the time, in case the bucket is out of reach.
	limit := timeLeft(ctx)
	if errors.Is(askErr, context.DeadlineExceeded) {
		limit /= 2
	}
	reply, directErr := b.useBucket(ctx, limit)
	if directErr == nil {
		return reply, nil
	}
	for ctx.Err() == nil && !isDenial(askErr) {
		reply, askErr = b.ask(ctx, apiSubject, request, timeLeft(ctx))
		if askErr == nil {
			return reply, nil
		}
		if !wasTurnedAway(askErr) || !b.client.gap.pause(ctx) {
			break
		}
	}
	var none Reply
	return none, b.failure(apiSubject, askErr, directErr)
}

// ask sends the request to a sidecar, and waits up to limit for the reply.
func (b *blockCall[Request, Reply]) ask(
	ctx context.Context, apiSubject string, request Request, limit time.Duration,
) (reply Reply, _ error) {
	conn := b.client.conn
	err := unlessDenied(ctx, conn, apiSubject, limit, func(ctx context.Context) (err error) {
		reply, err = api.Call[Reply](ctx, conn, apiSubject, request)
		return err
	})
	if err == nil && !b.isReply(reply) {
		err = fmt.Errorf("the reply on %s is not a sidecar's", apiSubject)
	}
	return reply, err
}

// useBucket does the work without a sidecar.
func (b *blockCall[Request, Reply]) useBucket(ctx context.Context, limit time.Duration) (reply Reply, _ error) {
	c := b.client
	isOwn := func(err error) bool { return isDenial(err) && strings.Contains(err.Error(), c.names.CancelBucket()) }
	var storeErr error
	err := unlessDeniedAs(ctx, c.conn, isOwn, limit, func(ctx context.Context) error {
		reply, storeErr = b.direct(ctx, c.blocks)
		return storeErr
	})
	// A denial must not hide that a block was stored before it.
	if statusOf(storeErr) == api.Unconfirmed {
		return reply, storeErr
	}
	return reply, err
}

// failure returns the error for a call that neither way has completed.
func (b *blockCall[Request, Reply]) failure(apiSubject string, askErr, directErr error) error {
	for _, err := range []error{askErr, directErr} {
		if status := statusOf(err); status == api.Unconfirmed || status == api.BadRequest {
			return callError(apiSubject, err)
		}
	}
	if isDenial(askErr) && isDenial(directErr) {
		return fmt.Errorf("this login may not make the request, nor use the bucket itself: %w", askErr)
	}
	isMissing := errors.Is(directErr, natsjs.ErrNoStreamResponse) || errors.Is(directErr, natsjs.ErrStreamNotFound)
	if isMissing && errors.Is(askErr, nats.ErrNoResponders) {
		return fmt.Errorf(`%w: bucket %s is missing or has no leader; run "delayer serve" once to create it, `+
			"or check the name and the JetStream domain (%w)", ErrUnavailable, b.client.names.CancelBucket(), directErr)
	}
	return fmt.Errorf("%w: no sidecar carried out the request on %s (%w), nor could the client: %w",
		ErrUnavailable, apiSubject, askErr, directErr)
}
