package swap

import (
	"context"
	"time"
)

// networkCall is a call to a built-in processor that waits for the network. It runs on a goroutine of its own, which
// may change the message. Get a call from startCall, and then call either await or discard.
type networkCall struct {
	// subject is the message's subject before the call.
	subject string
	started time.Time
	// overlap is nil if the call never began. underWay is what its begin returned.
	overlap  *overlap
	underWay int

	cancel context.CancelFunc
	// done is closed once result is set.
	done   chan struct{}
	result result
}

// startCall waits for a free slot, and starts a call. A processor that sends requests has sent its request by the
// time startCall returns, so a service gets the messages of a subject in order.
func (s *step) startCall(ctx context.Context, msg *Message) *networkCall {
	c := &networkCall{subject: msg.Subject, done: make(chan struct{})}
	// The wait for a free slot does not count toward the timeout.
	c.underWay, c.result.err = s.overlap.begin(ctx)
	if c.result.err != nil {
		return c
	}
	c.overlap = s.overlap
	c.started = time.Now()
	ctx, c.cancel = context.WithTimeout(ctx, s.timeout)

	rest := s.processor
	if sender, ok := s.processor.(requestSender); ok {
		rest = sender.Send(ctx, msg)
	}
	go func() {
		defer close(c.done)
		defer s.overlap.endCall()
		defer c.cancel()
		c.result = s.explainTimeout(ctx, s.callAndRecover(ctx, rest, msg))
	}()
	return c
}

// await returns the result of the call.
func (c *networkCall) await() result {
	if c.overlap != nil {
		<-c.done
		c.overlap.finish(c.underWay, time.Since(c.started))
	}
	return c.result
}

// discard stops the call, and returns once it has ended.
func (c *networkCall) discard() {
	if c.overlap != nil {
		c.cancel()
		<-c.done
		c.overlap.discard()
	}
}
