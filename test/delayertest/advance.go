package delayertest

import (
	"context"
	"errors"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// Now is the sidecar's time: the real time plus every Advance so far. Use it with client.At.
func (e *Env) Now() time.Time { return time.Unix(0, e.warp.Shift(time.Now().UnixNano())) }

// Advance moves the sidecar's clock forward by d, stopping at each due time on the way. It returns
// when all that came due has been delivered: stored by its stream, or handed to the subscriptions
// on Conn. A message whose target refuses it has had its attempt, and waits for the next.
//
// The clock also runs by itself. The server's own timers, such as a consumer's AckWait, do not move.
func (e *Env) Advance(d time.Duration) {
	e.t.Helper()
	e.advancing.Lock()
	defer e.advancing.Unlock()
	// Further on, times would no longer fit in 64 bits.
	if limit := time.Until(time.Now().AddDate(100, 0, 0)) - time.Until(e.Now()); d < 0 || d > limit {
		e.must(fmt.Errorf("cannot advance by %s: the clock moves only forward, and by 100 years in all", d))
	}
	for {
		nextDue, err := e.settle()
		e.must(err)
		if d == 0 {
			break
		}
		step := min(max(time.Duration(nextDue-e.Now().UnixNano()), 0), d)
		e.warp.Jump(step)
		d -= step
	}
	if e.Conn.IsConnected() {
		e.must(e.Conn.Flush())
	}
}

func (e *Env) settle() (nextDue int64, err error) {
	ctx, stop := context.WithTimeout(context.Background(), patience)
	defer stop()
	// The log takes publishes in order, so its refusal of this one proves that it has stored those
	// that the test made on Conn without waiting for an acknowledgement.
	if e.Conn.IsConnected() {
		_, err = e.JetStream.Publish(ctx, e.names.InPartition(0, "all"), nil, natsjs.WithExpectStream("none"))
		if refusal := (*natsjs.APIError)(nil); !errors.As(err, &refusal) {
			return 0, fmt.Errorf("waiting for the log: %w", err)
		}
	}
	return e.warp.Quiesce(ctx)
}
