package delayertest

import (
	"context"
	"errors"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// maxYears limits the sum of all advances. Much further ahead, a time in nanoseconds would no longer
// fit in 64 bits.
const maxYears = 100

// Now returns the sidecar's time, which is the real time plus every [Env.Advance] so far. Use it
// instead of time.Now to compute a due time for [client.At].
func (e *Env) Now() time.Time {
	return time.Unix(0, e.warp.Shift(time.Now().UnixNano()))
}

// Advance moves the sidecar's clock forward by d. The clock stops at each due time on the way, so
// messages are delivered in the order in which they would be in real time.
//
// Advance returns when every message that came due has been delivered: its target stream has stored
// it, or the subscriptions on Conn have received it. If a target refuses a message, Advance does not
// wait for the message to be accepted. The delivery has been attempted, and the message waits for
// its next attempt.
//
// Advance does not wait for your own consumers. If they schedule or retry messages, give them to
// [Env.Consume].
//
// The sidecar's clock also keeps running in real time. Advance does not affect the server's own
// timers, such as a consumer's AckWait.
//
// Advance ends the test if d is negative, or if all advances together would exceed 100 years.
func (e *Env) Advance(d time.Duration) {
	e.t.Helper()
	e.advancing.Lock()
	defer e.advancing.Unlock()

	maxTotal := time.Until(time.Now().AddDate(maxYears, 0, 0))
	advancedSoFar := time.Until(e.Now())
	if d < 0 || d > maxTotal-advancedSoFar {
		e.must(fmt.Errorf("cannot advance by %s: the clock moves only forward, and by %d years in all", d, maxYears))
	}

	remaining := d
	for {
		nextDue, err := e.waitUntilIdle()
		e.must(err)
		handled, err := e.handleMessages()
		e.must(err)
		if handled {
			continue // A handler may have scheduled something.
		}
		if remaining == 0 {
			break
		}
		untilNextDue := max(time.Duration(nextDue-e.Now().UnixNano()), 0)
		step := min(untilNextDue, remaining)
		e.warp.Jump(step)
		remaining -= step
	}

	// After a round trip to the server, the deliveries have reached the subscriptions on Conn.
	if e.Conn.IsConnected() {
		e.must(e.Conn.Flush())
	}
}

// waitUntilIdle waits until the sidecar has done everything that is due at its current time. It
// returns the next due time, in Unix nanoseconds.
func (e *Env) waitUntilIdle() (nextDue int64, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if e.Conn.IsConnected() {
		if err := e.waitForPublishes(ctx); err != nil {
			return 0, err
		}
	}
	return e.warp.Quiesce(ctx)
}

// waitForPublishes waits until the log has stored everything that the test has published on Conn,
// including the publishes that did not wait for an acknowledgement.
//
// It sends a publish that the log must refuse, because it expects a different stream. The log
// handles publishes in order, so the refusal proves that the earlier publishes are stored.
func (e *Env) waitForPublishes(ctx context.Context) error {
	_, err := e.JetStream.Publish(ctx, e.names.InPartition(0, "all"), nil, natsjs.WithExpectStream("none"))
	var refusal *natsjs.APIError
	if !errors.As(err, &refusal) {
		return fmt.Errorf("waiting for the log: %w", err)
	}
	return nil
}
