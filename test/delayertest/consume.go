package delayertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// subscription is a consumer whose messages Advance passes to a handler.
type subscription struct {
	consumer natsjs.Consumer
	handle   natsjs.MessageHandler
}

// Consume has [Env.Advance] pass a pull consumer's messages to a handler. Use it in place of the consumer's
// own Consume if the handler schedules or retries messages. At each due time, the clock then waits until the
// handler has returned for every new message, so one call of Advance runs all the attempts:
//
//	env.Consume(consumer, handler)
//	env.Advance(24 * time.Hour)
//
// The handler runs only during Advance, on its goroutine, and must not call Advance or Consume. Advance(0)
// handles the messages that wait, and leaves the clock alone. Nothing else may read from the consumer.
func (e *Env) Consume(consumer natsjs.Consumer, handler natsjs.MessageHandler) {
	e.advancing.Lock()
	defer e.advancing.Unlock()
	*e.subscriptions = append(*e.subscriptions, subscription{consumer: consumer, handle: handler})
}

// handleMessages passes each consumer's next message to its handler, and reports whether there was any.
func (e *Env) handleMessages() (handled bool, _ error) {
	for _, s := range *e.subscriptions {
		msg, err := e.nextMessage(s.consumer)
		if err != nil {
			return false, fmt.Errorf("reading from consumer %s: %w", s.consumer.CachedInfo().Name, err)
		}
		if msg != nil {
			s.handle(msg)
			handled = true
		}
	}
	return handled, nil
}

// nextMessage returns nil if the consumer has delivered all that its stream has for it. It asks the stream,
// because the consumer's own count lags behind.
func (e *Env) nextMessage(consumer natsjs.Consumer) (natsjs.Msg, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	info, err := consumer.Info(ctx)
	if err != nil {
		return nil, err
	}
	stream, err := e.JetStream.Stream(ctx, info.Stream)
	if err != nil {
		return nil, err
	}
	filters := info.Config.FilterSubjects
	if len(filters) == 0 {
		filters = []string{cmp.Or(info.Config.FilterSubject, ">")}
	}
	for _, filter := range filters {
		_, err := stream.GetMsg(ctx, info.Delivered.Stream+1, natsjs.WithGetMsgSubject(filter))
		if err == nil {
			return consumer.Next(natsjs.FetchMaxWait(timeout))
		}
		if !errors.Is(err, natsjs.ErrMsgNotFound) {
			return nil, err
		}
	}
	return nil, nil
}
