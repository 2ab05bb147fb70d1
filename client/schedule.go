package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Receipt says that the broker has stored a message. No sidecar need be running for that.
type Receipt struct {
	Subject string `json:"subject"`
	// ID is the one given, or else "#" and Seq. Cancel, Move and Get take it.
	ID  string `json:"id"`
	Seq uint64 `json:"seq"`
	// Duplicate says that the MsgID was seen before. Seq is then the earlier message's.
	Duplicate bool `json:"duplicate,omitempty"`
}

// Schedule has data delivered to subject later. One option must be In, At, Cron or Every.
func (c *Client) Schedule(ctx context.Context, subject string, data []byte, options ...ScheduleOption) (Receipt, error) {
	return c.ScheduleMsg(ctx, &nats.Msg{Subject: subject, Data: data}, options...)
}

// ScheduleMsg is Schedule with headers. It does not change msg. To retry a delivery, pass its
// subject, headers and data: it keeps its ID, and is not mistaken for a duplicate.
func (c *Client) ScheduleMsg(ctx context.Context, msg *nats.Msg, options ...ScheduleOption) (Receipt, error) {
	entry, receipt, err := c.entryFor(msg, options)
	if err != nil {
		return Receipt{}, err
	}
	ack, err := c.publish(ctx, entry)
	if err != nil {
		return Receipt{}, err
	}
	return receipt.with(ack), nil
}

// ScheduleAsync is Schedule without the wait for the broker, for many messages in a row. They are
// stored in the order of the calls. It blocks while 4,096 are unanswered.
func (c *Client) ScheduleAsync(subject string, data []byte, options ...ScheduleOption) (*Future, error) {
	return c.ScheduleMsgAsync(&nats.Msg{Subject: subject, Data: data}, options...)
}

// ScheduleMsgAsync is ScheduleAsync with headers.
func (c *Client) ScheduleMsgAsync(msg *nats.Msg, options ...ScheduleOption) (*Future, error) {
	entry, receipt, err := c.entryFor(msg, options)
	if err != nil {
		return nil, err
	}
	// No retries, because they would change the order.
	ack, err := c.js.PublishMsgAsync(entry, natsjs.WithRetryAttempts(0), natsjs.WithStallWait(defaultTimeout), c.toOwnLog)
	if err != nil {
		return nil, c.explain(entry, err)
	}
	return &Future{client: c, waiting: make(chan struct{}, 1), ack: ack, receipt: receipt}, nil
}

// Future is a receipt that is on its way.
type Future struct {
	client *Client

	// waiting is a lock that a context can give up on.
	waiting chan struct{}
	ack     natsjs.PubAckFuture // nil once answered
	receipt Receipt
	err     error
}

// Wait returns what Schedule would have. It may be called again.
func (f *Future) Wait(ctx context.Context) (Receipt, error) {
	select {
	case f.waiting <- struct{}{}:
	default:
		select {
		case f.waiting <- struct{}{}:
		case <-ctx.Done():
			return Receipt{}, ctx.Err()
		}
	}
	defer func() { <-f.waiting }()
	if f.ack != nil {
		select {
		case ack := <-f.ack.Ok():
			f.receipt = f.receipt.with(ack)
		case err := <-f.ack.Err():
			f.receipt, f.err = Receipt{}, f.client.explain(f.ack.Msg(), err)
		case <-ctx.Done():
			return Receipt{}, ctx.Err()
		}
		f.ack = nil
	}
	return f.receipt, f.err
}

func (r Receipt) with(ack *natsjs.PubAck) Receipt {
	r.Seq, r.Duplicate = ack.Sequence, ack.Duplicate
	if r.ID == "" {
		r.ID = "#" + strconv.FormatUint(ack.Sequence, 10)
	}
	return r
}

func (c *Client) entryFor(msg *nats.Msg, options []ScheduleOption) (*nats.Msg, Receipt, error) {
	if msg == nil {
		return nil, Receipt{}, invalid(nats.ErrInvalidMsg)
	}
	if refusal := c.names.CheckTarget(msg.Subject); refusal != nil {
		return nil, Receipt{}, invalid(refusal)
	}
	h := make(nats.Header, len(msg.Header)+len(options))
	maps.Copy(h, msg.Header)
	if header.Has(h, header.Due) {
		header.Remove(h, header.Due, header.MsgID)
	}
	for _, option := range options {
		option.setSchedule(h)
	}
	command, refusal := header.Parse(h, true, time.Now())
	if refusal == nil && !command.Schedules() {
		refusal = problem.New(problem.NoSchedule, "this is a cancel or a move, not a message to schedule; add In or At, or call Cancel or Move")
	}
	if refusal != nil {
		return nil, Receipt{}, invalid(refusal)
	}
	return &nats.Msg{Subject: c.names.Publish(msg.Subject), Header: h, Data: msg.Data}, Receipt{Subject: msg.Subject, ID: command.ID}, nil
}

func (c *Client) publish(ctx context.Context, entry *nats.Msg) (*natsjs.PubAck, error) {
	ctx, stop := withDeadline(ctx)
	defer stop()
	ack, err := c.js.PublishMsg(ctx, entry, c.toOwnLog)
	if err != nil {
		return nil, c.explain(entry, err)
	}
	return ack, nil
}

const errCodeOtherStream natsjs.ErrorCode = 10060

func (c *Client) explain(entry *nats.Msg, err error) error {
	var refusal *natsjs.APIError
	switch {
	case errors.Is(err, natsjs.ErrNoStreamResponse):
		return fmt.Errorf("%w: no stream captures %s; run \"delayer serve\" once to create it, or check the prefix; if the log is electing a leader, try again (%w)", ErrUnavailable, entry.Subject, err)
	case errors.Is(err, nats.ErrMaxPayload), api.IsTooLarge(err):
		return invalid(fmt.Errorf("a body of %d bytes is too large with its headers; keep a message 8 KiB under the server's max_payload of %d, and its headers under 64 KiB (%w)",
			len(entry.Data), c.conn.MaxPayload(), err))
	case errors.As(err, &refusal) && refusal.ErrorCode == errCodeOtherStream:
		return invalid(fmt.Errorf("%s goes to another stream, not %s, so nothing was stored; check the name and the prefix (%w)", entry.Subject, c.names.LogStream(), err))
	case api.IsFull(err) && errors.As(err, &refusal):
		return fmt.Errorf("%w: %s", ErrUnavailable, api.LogFullText(c.names.LogStream(), refusal.Description))
	}
	return fmt.Errorf("publishing to %s: %w", entry.Subject, err)
}
