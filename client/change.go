package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/election"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const (
	// checkTimeout is how long a sidecar may take to answer the check before the first try, beyond a
	// round trip to the server.
	checkTimeout = 250 * time.Millisecond
	// tryTimeout is how long the first try waits for its reply, if it is safe to try again.
	tryTimeout = time.Second
	// retryWindow is how long tries that get no reply are repeated. It is well within the two minutes
	// for which the log drops duplicates.
	retryWindow = time.Minute
	// denialMemory is how long changes go to the sidecar first, after the server has denied a publish to
	// the log. Each denial is an error in the logs of the server and of the user's program.
	denialMemory = 5 * time.Minute
)

// sidecarKind is what a check found out.
type sidecarKind int

const (
	noSidecar sidecarKind = iota
	// firstRelease knows no tokens. It gives a result only for an entry that it has stored itself.
	firstRelease
	takesTokens
)

// change is one cancel or move on its way into the log. One goroutine uses it.
//
// A cancel wins by being stored before the due time, so it must not wait for a sidecar. And a request
// that gets no reply proves nothing: a mere subscriber may have taken it, or a frozen sidecar that
// acts on it much later. So the client stores the entry itself, with a token, and then asks a sidecar
// for the result of that token. That request changes nothing, however late it is handled.
//
// A sidecar stores the change in only two cases, and only if it has just answered a check:
//
//   - The client cannot store it, for example because its login may use only the API, or the log is full.
//     The token is also the entry's Nats-Msg-Id, so the log keeps one entry, whoever stores it and how often.
//   - The sidecar is of the first release.
type change[Request any] struct {
	client     *Client
	verb       string
	apiSubject string
	requestFor func(api.Attempt) Request
	token      string
	entry      *nats.Msg

	// tryLimit is how long a try waits. It grows after a timeout, so that a slow link gets its reply.
	tryLimit time.Duration
	// inDoubt is set once a try has failed in such a way that the change may be stored.
	inDoubt bool
	// logIsFull is set if the log refused the last try for lack of room.
	logIsFull bool
	// checkErr is the error of the last check.
	checkErr error
}

// makeChange stores a cancel or a move, and returns its result. h has the entry's headers, and
// requestFor makes the request that says the same. Only a cancel by tag has counts in its result.
func makeChange[Request any](
	ctx context.Context, c *Client, verb, subject string, h nats.Header, requestFor func(api.Attempt) Request,
) (TagResult, error) {
	entry, err := c.changeEntry(subject, h)
	if err != nil {
		return TagResult{}, err
	}
	ch := &change[Request]{
		client:     c,
		verb:       verb,
		apiSubject: c.names.API(verb, subject),
		requestFor: requestFor,
		token:      rand.Text(),
		entry:      entry,
		tryLimit:   tryTimeout,
	}
	h.Set(header.Ask, api.AskFor(ch.token))
	h.Set(header.MsgID, api.AskFor(ch.token))

	ctx, stop := withDefaultTimeout(ctx)
	defer stop()
	if !c.takesTokens.Load() || c.isLogDenied() {
		sidecar := ch.checkQuickly(ctx)
		if statusOf(ch.checkErr) == api.BadRequest {
			return TagResult{}, callError(ch.apiSubject, ch.checkErr)
		}
		if sidecar == firstRelease || sidecar == takesTokens && c.isLogDenied() {
			if result, err := ch.delegate(ctx, sidecar); isFinal(err) {
				return result, callError(ch.apiSubject, err)
			}
		}
	}
	return ch.storeWithRetries(ctx)
}

// isLogDenied reports whether the server has lately denied a change's publish to the log.
func (c *Client) isLogDenied() bool {
	deniedAt := c.logDeniedAt.Load()
	return deniedAt != nil && time.Since(*deniedAt) < denialMemory
}

// storeWithRetries tries the log and a sidecar in turn, until one of them has stored the change.
func (ch *change[Request]) storeWithRetries(ctx context.Context) (TagResult, error) {
	started := time.Now()
	for {
		stream, err := ch.store(ctx)
		if err == nil {
			return ch.awaitResult(ctx, stream)
		}
		if api.IsTooLarge(err) || ch.client.conn.IsClosed() || ctx.Err() != nil {
			return TagResult{}, ch.failure(err)
		}

		if errors.Is(err, context.DeadlineExceeded) {
			ch.waitLonger()
		}
		sidecar := ch.check(ctx, ch.tryLimit)
		if statusOf(ch.checkErr) == api.BadRequest && !ch.inDoubt {
			return TagResult{}, callError(ch.apiSubject, ch.checkErr)
		}
		ch.logIsFull = api.IsFull(err)
		if isDenial(err) && isDenial(ch.checkErr) || ch.logIsFull && sidecar != takesTokens {
			return TagResult{}, ch.failure(err)
		}
		// The first release would store a second entry beside the one that is in doubt.
		if sidecar == takesTokens || sidecar == firstRelease && !ch.inDoubt {
			result, sidecarErr := ch.delegate(ctx, sidecar)
			if isFinal(sidecarErr) {
				return result, callError(ch.apiSubject, sidecarErr)
			}
			err = fmt.Errorf("%w; through a sidecar: %w", err, callError(ch.apiSubject, sidecarErr))
		}

		if !ch.pause(ctx, started, err) {
			return TagResult{}, ch.failure(err)
		}
	}
}

// pause waits a moment after a try that failed, and reports whether to try again. In a cluster, a log that does not
// respond may be electing a leader, which takes longer than maxGap.
func (ch *change[Request]) pause(ctx context.Context, started time.Time, cause error) bool {
	limit := maxGap
	if errors.Is(cause, context.DeadlineExceeded) || ch.client.mayBeElecting(cause) {
		limit = retryWindow
	}
	return time.Since(started) <= limit && wait.Sleep(ctx, 4*gapPause)
}

func (ch *change[Request]) waitLonger() { ch.tryLimit = min(2*ch.tryLimit, defaultTimeout) }

// store publishes the entry once, and returns the name of the stream that has it.
func (ch *change[Request]) store(ctx context.Context) (stream string, _ error) {
	c := ch.client
	if err := ctx.Err(); err != nil {
		return "", err
	}
	// Once a sidecar of the client's name has answered, no other deployment's log may take the change.
	expectLog := c.expectLog
	if c.takesTokens.Load() {
		expectLog = natsjs.WithExpectStream(c.names.LogStream())
	}
	err := unlessDenied(ctx, c.conn, ch.entry.Subject, ch.tryLimit, func(ctx context.Context) error {
		ack, repeated, err := c.publishWithID(ctx, ch.entry, expectLog)
		ch.inDoubt = ch.inDoubt || repeated
		if err == nil {
			stream = ack.Stream
		}
		return err
	})
	if err == nil {
		return stream, nil
	}

	err = c.publishError(ch.entry, err)
	switch {
	case isDenial(err):
		c.logDeniedAt.Store(new(time.Now()))
	case !errors.Is(err, ErrInvalid) && !errors.Is(err, ErrUnavailable):
		// Those two are for the cases in which the server has certainly stored nothing.
		ch.inDoubt = true
	}
	return "", err
}

// awaitResult asks for the result of the entry that a stream has stored.
func (ch *change[Request]) awaitResult(ctx context.Context, stream string) (TagResult, error) {
	c := ch.client
	if stream != c.names.LogStream() {
		return TagResult{}, fmt.Errorf("%w: the %s is in stream %s, not %s; to get its result, give that deployment's name",
			ErrUnconfirmed, ch.verb, problem.Quote(stream), c.names.LogStream())
	}
	ctx, stop := context.WithTimeout(ctx, defaultTimeout)
	defer stop()
	// After a timeout the request is sent again, because another instance may get it and answer.
	for {
		result, err := ch.request(ctx, ch.tryLimit, api.Attempt{Token: ch.token, Step: api.StepResult})
		switch {
		case err == nil || codeOf(err) == problem.TooManyPending:
			c.takesTokens.Store(true)
			c.gap.end()
			return result, callError(ch.apiSubject, err)
		case errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
			ch.waitLonger()
		case wasTurnedAway(err) && c.gap.pause(ctx):
		case election.Explains(err) && wait.Sleep(ctx, gapPause):
		default:
			return TagResult{}, ch.unconfirmed(err)
		}
	}
}

// unconfirmed returns the error for a change that is stored, given why it has no result. That cause
// is not wrapped, so that a caller does not take the error for a timeout, and repeat the change.
func (ch *change[Request]) unconfirmed(cause error) error {
	reason := "no sidecar answers on " + ch.apiSubject + " to report its result"
	switch {
	case codeOf(cause) == api.Malformed:
		ch.client.takesTokens.Store(false)
		reason = "the sidecar was slow, and is too old to report the result afterwards"
	case isDenial(cause):
		reason = "this login may not ask for its result on " + ch.apiSubject
	case statusOf(cause) != "":
		reason = "the sidecar did not report its result (" + cause.Error() + ")"
	}
	return fmt.Errorf("%w: the %s will be applied, but %s", ErrUnconfirmed, ch.verb, reason)
}

// failure returns the error for a change that no try is known to have stored.
func (ch *change[Request]) failure(cause error) error {
	if errors.Is(cause, context.Canceled) {
		return context.Canceled // The caller has given up, and gets the same error as from any other call.
	}
	if ch.inDoubt {
		return fmt.Errorf("it is not known whether the %s was stored; if it was, it will be applied: %w", ch.verb, cause)
	}
	if isDenial(cause) && isDenial(ch.checkErr) {
		return fmt.Errorf("the %s was not stored, because this login may use neither the log nor the API: %w",
			ch.verb, ch.checkErr)
	}
	if isDenial(cause) && ch.checkErr != nil {
		return fmt.Errorf("%w: the %s was not stored: %w; no sidecar took it on %s either (%w)",
			ErrUnavailable, ch.verb, cause, ch.apiSubject, ch.checkErr)
	}
	return fmt.Errorf("the %s was not stored: %w", ch.verb, cause)
}

// checkQuickly is the check before the first try. It leaves most of the time for storing the change.
func (ch *change[Request]) checkQuickly(ctx context.Context) sidecarKind {
	ctx, stop := context.WithTimeout(ctx, timeLeft(ctx)/3)
	defer stop()
	// A slow link to the server must not be taken for a silent sidecar.
	slow := time.AfterFunc(checkTimeout/2, func() {
		_ = ch.client.conn.FlushWithContext(ctx) // If this fails, the check fails too.
		wait.Sleep(ctx, checkTimeout/2)
		stop()
	})
	defer slow.Stop()
	return ch.check(ctx, defaultTimeout)
}

// check finds out whether a sidecar answers, and of which kind. Neither kind stores anything for it.
func (ch *change[Request]) check(ctx context.Context, limit time.Duration) sidecarKind {
	reply, err := ch.request(ctx, limit, api.Attempt{Token: ch.token, Step: api.StepCheck})
	ch.checkErr = nil
	switch {
	case codeOf(err) == api.Malformed:
		ch.client.takesTokens.Store(false)
		return firstRelease
	case err == nil && reply.Result == api.Checked:
		ch.client.takesTokens.Store(true)
		return takesTokens
	}
	ch.checkErr = err
	return noSidecar
}

// delegate asks a sidecar to store the change, and to give its result.
func (ch *change[Request]) delegate(ctx context.Context, sidecar sidecarKind) (TagResult, error) {
	// A sidecar may need all of its own timeout, but some time is kept back for another try.
	left := min(timeLeft(ctx), defaultTimeout)
	limit := left - min(left/3, tryTimeout)
	var attempt api.Attempt
	if sidecar == takesTokens {
		attempt.Token = ch.token
		if !ch.client.isLogDenied() && !ch.logIsFull {
			limit = min(limit, ch.tryLimit)
		}
	}

	sent := time.Now()
	result, err := ch.request(ctx, limit, attempt)
	if isFinal(err) || wasTurnedAway(err) || isDenial(err) {
		return result, err
	}
	ch.inDoubt = true
	// The first release may have stored the move, and the log would not know the next try for a duplicate.
	// So that try aims at the same due time.
	if delay, parseErr := time.ParseDuration(ch.entry.Header.Get(header.In)); parseErr == nil && sidecar == firstRelease {
		In(delay - time.Since(sent)).setSchedule(ch.entry.Header)
	}
	return result, err
}

// request sends one request, and waits up to limit for its reply.
func (ch *change[Request]) request(ctx context.Context, limit time.Duration, attempt api.Attempt) (TagResult, error) {
	var reply TagResult
	err := unlessDenied(ctx, ch.client.conn, ch.apiSubject, limit, func(ctx context.Context) (err error) {
		reply, err = api.Call[TagResult](ctx, ch.client.conn, ch.apiSubject, ch.requestFor(attempt))
		return err
	})
	if err == nil && reply.Result == "" {
		err = fmt.Errorf("the reply on %s is not a sidecar's", ch.apiSubject)
	}
	return reply, err
}

// isFinal reports whether a sidecar's reply leaves nothing to try again: the change is stored, or it
// cannot be.
func isFinal(err error) bool {
	status, code := statusOf(err), codeOf(err)
	return err == nil || status == api.BadRequest || status == api.Unconfirmed ||
		code == problem.TooManyPending || code == api.LogFull
}

// statusOf returns the status of a sidecar's error, or "" for any other error.
func statusOf(err error) string {
	var failure *api.Error
	if errors.As(err, &failure) {
		return failure.Status
	}
	return ""
}
