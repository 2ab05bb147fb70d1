package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// maxStreamNameInID leaves room in an ID for a message's position.
const maxStreamNameInID = 200

// RetryOption sets something about a retry. Every [ScheduleOption] is one, and so is [RetryOn].
type RetryOption interface{ setRetry(*nats.Msg) }

func (o headerOption) setRetry(msg *nats.Msg) { o.setSchedule(msg.Header) }

func (w When) setRetry(msg *nats.Msg) { w.setSchedule(msg.Header) }

// Backoff gives the delays of a retry: the first after the first attempt, the second after the second,
// and so on. The last delay repeats. A negative delay means now.
func Backoff(delays ...time.Duration) ScheduleOption {
	texts := make([]string, len(delays))
	for i, delay := range delays {
		texts[i] = max(delay, 0).String()
	}
	return setHeader(header.Retry, strings.Join(texts, ","))
}

// ExponentialBackoff makes a retry wait for first after the first attempt, and twice as long after each
// further attempt, up to longest. Each delay has jitter, and stays between the two.
func ExponentialBackoff(first, longest time.Duration) ScheduleOption {
	return setHeader(header.Retry, first.String()+".."+longest.String())
}

// MaxAttempts limits the attempts of a message, the first included. The retry of the last attempt becomes
// a dead letter with the code attempts_exhausted. Without this option there is no limit.
func MaxAttempts(attempts int) ScheduleOption {
	return setHeader(header.MaxAttempts, strconv.Itoa(attempts))
}

// Reason says why an attempt failed. A dead letter keeps it, as one line of up to 1,024 bytes.
func Reason(text string) ScheduleOption {
	return setHeader(header.Reason, header.ReasonText(text))
}

type retryOn string

func (subject retryOn) setRetry(msg *nats.Msg) { msg.Subject = string(subject) }

// RetryOn has the retry delivered to another subject. Use it if the message has several consumers, because
// each of them would get a retry on the message's own subject. Cancel and look up the retry on that subject.
func RetryOn(subject string) RetryOption { return retryOn(subject) }

// Attempt returns the number of the attempt that a message with these headers is, from 1.
func Attempt(h nats.Header) int {
	attempt, err := header.ParseWhole(header.Get(h, header.Attempt))
	if err != nil || attempt < 1 {
		return 1
	}
	return int(attempt)
}

// Retry has a JetStream message delivered again later, and acknowledges it. The message need not have come
// from delayer. [Backoff] or [ExponentialBackoff] must say when:
//
//	_, err := delayer.Retry(ctx, msg, client.ExponentialBackoff(time.Second, time.Hour),
//		client.MaxAttempts(10), client.Reason(failure.Error()))
//
// The retry has the message's subject, body and headers. It keeps its ID and its tags, so cancels and blocks
// reach it. A message that has no ID gets one made of its stream and its place there. [Expires] and the way
// of delivery are not on a delivery, so give those again if you want them.
//
// Retry stores the retry first, and acknowledges only then. If it returns an error, or your program dies in
// between, leave the message unacknowledged. JetStream then redelivers it, and a second Retry of it changes
// nothing. No sidecar needs to be running.
//
// After the last of [MaxAttempts], the message becomes a dead letter, and the receipt has Exhausted set.
func (c *Client) Retry(ctx context.Context, msg natsjs.Msg, options ...RetryOption) (Receipt, error) {
	retry, err := retryOf(msg, options)
	if err != nil {
		return Receipt{}, invalid(err)
	}
	receipt, err := c.ScheduleMsg(ctx, retry)
	if err != nil {
		return Receipt{}, err
	}

	ctx, cancel := withDefaultTimeout(ctx)
	defer cancel()
	err = msg.DoubleAck(ctx)
	// Nobody answers for a consumer that takes no acknowledgements.
	if err != nil && !errors.Is(err, natsjs.ErrMsgAlreadyAckd) && !errors.Is(err, nats.ErrNoResponders) {
		return receipt, fmt.Errorf("the retry is stored, but the message was not acknowledged, and may come again: %w", err)
	}
	return receipt, nil
}

// retryOf returns the message to schedule. It is the same however often JetStream has delivered msg.
func retryOf(msg natsjs.Msg, options []RetryOption) (*nats.Msg, error) {
	if msg == nil {
		return nil, nats.ErrInvalidMsg
	}
	retry := &nats.Msg{Subject: msg.Subject(), Header: headersToRetry(msg.Headers()), Data: msg.Data()}
	msgID := header.Get(msg.Headers(), header.MsgID)
	if header.Has(retry.Header, header.Due) && header.Has(retry.Header, header.ID) && header.IdentifiesDelivery(msgID) {
		retry.Header.Set(header.MsgID, msgID)
	} else if err := identifyByPosition(retry.Header, msg); err != nil {
		return nil, err
	}

	for _, option := range options {
		option.setRetry(retry)
	}
	if !header.Has(retry.Header, header.Retry) {
		return nil, problem.New(problem.NoSchedule, "the retry has no delay; add Backoff or ExponentialBackoff")
	}
	return retry, nil
}

// headersToRetry returns the publisher's own headers, and those that identify a delivery. Whatever else a
// stored message asks of delayer or of a stream was meant for its first publish.
func headersToRetry(stored nats.Header) nats.Header {
	h := nats.Header{}
	maps.Copy(h, stored)
	maps.DeleteFunc(h, func(name string, _ []string) bool { return header.IsOwn(name) && !header.IsOnDelivery(name) })
	header.ReuseTargetHeaders(h)
	maps.DeleteFunc(h, func(name string, _ []string) bool { return header.IsBrokers(name) })
	return h
}

// identifyByPosition gives a message that is no delivery the headers that a delivery would have. The time tells
// it from a message that had the same sequence before the stream was created again.
func identifyByPosition(h nats.Header, msg natsjs.Msg) error {
	stored, err := msg.Metadata()
	if err != nil {
		return fmt.Errorf("the message on %s is from no JetStream consumer; use ScheduleMsg with Backoff (%w)",
			msg.Subject(), err)
	}
	position := fmt.Sprintf("%s-%d-%s", problem.Clip(stored.Stream, maxStreamNameInID), stored.Sequence.Stream,
		strconv.FormatInt(stored.Timestamp.UnixNano(), 36))

	if id := header.Trim(header.Get(h, header.ID)); id == "" || strings.HasPrefix(id, "#") {
		ID("from#" + position).setSchedule(h)
	}
	setHeader(header.Due, formatTime(stored.Timestamp)).setSchedule(h)
	h.Set(header.MsgID, position)
	return nil
}

// isRetry reports whether a message's headers or its options ask for a retry.
func isRetry(h nats.Header, options []ScheduleOption) bool {
	return header.Has(h, header.Retry) || slices.ContainsFunc(options, func(option ScheduleOption) bool {
		set, isHeader := option.(headerOption)
		return isHeader && set.name == header.Retry
	})
}
