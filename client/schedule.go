package client

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/cron"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Receipt confirms that the broker has stored a scheduled message. It does not say what became of the
// message, which may have given way under [KeepExisting], or met a [Hold]. [Client.Outcome] says that.
type Receipt struct {
	// Subject is the subject that the message will be delivered to.
	Subject string `json:"subject"`
	// ID is what Cancel, Move and Get take. It is the ID that the message was given, or else "#"
	// followed by Seq.
	ID string `json:"id"`
	// Seq is the message's sequence in the log.
	Seq uint64 `json:"seq"`
	// Duplicate is set if the log dropped the message because it had seen the same [MsgID] before.
	// Seq is then the sequence of the earlier message.
	Duplicate bool `json:"duplicate,omitempty"`
	// Exhausted is set if the message is the retry of the last of its [MaxAttempts], and so becomes a dead letter.
	Exhausted bool `json:"exhausted,omitempty"`
	// Warning says where a [Cron] expression, or a time in a header, may not mean what its writer thinks.
	// It is usually empty. It is worth logging. Its wording may change.
	Warning string `json:"warning,omitempty"`
}

// withAck completes a receipt from the broker's acknowledgement.
func (r Receipt) withAck(ack *natsjs.PubAck) Receipt {
	r.Seq = ack.Sequence
	r.Duplicate = ack.Duplicate
	if r.ID == "" {
		r.ID = "#" + strconv.FormatUint(ack.Sequence, 10)
	}
	return r
}

// Schedule stores a message that delayer will deliver to subject later. One of the options must say
// when: [In] or [At] for a single delivery, or [Cron] or [Every] for a series.
//
// Schedule returns once the broker has stored the message. No sidecar needs to be running for that.
func (c *Client) Schedule(
	ctx context.Context, subject string, data []byte, options ...ScheduleOption,
) (Receipt, error) {
	return c.ScheduleMsg(ctx, &nats.Msg{Subject: subject, Data: data}, options...)
}

// ScheduleMsg is like [Client.Schedule], for a message with headers. It does not change msg.
//
// To retry a JetStream message, use [Client.Retry]. A core subscriber passes the delivery to
// ScheduleMsg, with the options that Retry takes. With [In] or [At] instead, a delivery becomes a
// new message that has its ID and tags.
func (c *Client) ScheduleMsg(ctx context.Context, msg *nats.Msg, options ...ScheduleOption) (Receipt, error) {
	entry, receipt, err := c.scheduleEntry(msg, options)
	if err != nil {
		return Receipt{}, err
	}
	ack, err := c.publish(ctx, entry)
	if err != nil {
		return Receipt{}, err
	}
	return receipt.withAck(ack), nil
}

// Outcome describes the message of a receipt as it is now, even if its ID refers to another message. It
// needs a sidecar, as [Client.Get] does.
//
// Due is the due time after jitter and [MaxWait]. Kept is set if the message gave way under [KeepExisting].
func (c *Client) Outcome(ctx context.Context, receipt Receipt) (Message, error) {
	return c.Get(ctx, receipt.Subject, "#"+strconv.FormatUint(receipt.Seq, 10))
}

// ScheduleAsync is like [Client.Schedule], but does not wait for the broker, which makes it much
// faster for many messages in a row. Call [Future.Wait] to learn whether a message was stored.
//
// Messages are stored in the order of the calls. While 4,096 messages are waiting for the broker,
// ScheduleAsync blocks, for up to 10 seconds.
func (c *Client) ScheduleAsync(subject string, data []byte, options ...ScheduleOption) (*Future, error) {
	return c.ScheduleMsgAsync(&nats.Msg{Subject: subject, Data: data}, options...)
}

// ScheduleMsgAsync is like [Client.ScheduleAsync], for a message with headers.
func (c *Client) ScheduleMsgAsync(msg *nats.Msg, options ...ScheduleOption) (*Future, error) {
	entry, receipt, err := c.scheduleEntry(msg, options)
	if err != nil {
		return nil, err
	}
	// Retries are off, because a retried message would be stored out of order.
	ack, err := c.js.PublishMsgAsync(entry,
		natsjs.WithRetryAttempts(0), natsjs.WithStallWait(defaultTimeout), c.expectLog)
	if err != nil {
		return nil, c.publishError(entry, err)
	}
	return &Future{client: c, lock: make(chan struct{}, 1), ack: ack, receipt: receipt}, nil
}

// scheduleEntry checks a message and its options. It returns the entry to store in the log, and a
// receipt that still lacks the broker's part.
func (c *Client) scheduleEntry(msg *nats.Msg, options []ScheduleOption) (*nats.Msg, Receipt, error) {
	if msg == nil {
		return nil, Receipt{}, invalid(nats.ErrInvalidMsg)
	}
	if refusal := c.names.CheckTarget(msg.Subject); refusal != nil {
		return nil, Receipt{}, invalid(refusal)
	}

	h := make(nats.Header, len(msg.Header)+len(options))
	maps.Copy(h, msg.Header)
	// Only a delivery has the Due header. Its Nats-Msg-Id was set by the sidecar. Unless a retry needs it,
	// it must go, or the message could be dropped as a duplicate of that delivery.
	deliveredID := ""
	if header.Has(h, header.Due) {
		deliveredID = header.Get(h, header.ID)
		if !isRetry(h, options) {
			header.Remove(h, header.Due, header.MsgID, header.Attempt)
		}
		header.ReuseTargetHeaders(h)
	}
	for _, option := range options {
		option.setSchedule(h)
	}

	const hasBody = true
	command, refusal := header.ParseWithZones(h, hasBody, time.Now(), loadZoneToCheck)
	if refusal == nil {
		refusal = header.CheckNotForLog(h)
	}
	// A delivery may come with its default ID, which is ignored.
	if refusal == nil && header.Get(h, header.ID) != deliveredID {
		refusal = header.CheckIDNotIgnored(h, &command)
	}
	if refusal != nil {
		return nil, Receipt{}, invalid(refusal)
	}
	if !command.Schedules() {
		return nil, Receipt{}, invalid(problem.New(problem.NoSchedule,
			"this is a cancel or a move, not a message to schedule; add In or At, or call Cancel or Move"))
	}
	header.Respell(h, loadZoneToCheck)
	header.SeparateRetry(h, msg.Subject)
	separateMsgID(h, &command)
	entry := &nats.Msg{Subject: c.names.Publish(msg.Subject), Header: h, Data: msg.Data}
	receipt := Receipt{Subject: msg.Subject, ID: command.ID, Exhausted: command.Exhausted() != nil}
	receipt.Warning = command.Warning
	if command.Recurrence != nil {
		receipt.Warning = cmp.Or(cron.Warning(command.Recurrence.Cron), command.Warning)
	}
	return entry, receipt, nil
}

// separateMsgID adds a digest of a message's cancels to its Nats-Msg-Id. Otherwise the log would drop
// the cancels if the message that they name had the same Nats-Msg-Id. The same call still gives the
// same value, so it is still safe to repeat.
func separateMsgID(h nats.Header, command *header.Command) {
	msgID := h.Get(header.MsgID)
	if msgID == "" || len(command.CancelIDs)+len(command.CancelTags) == 0 {
		return
	}
	ids := slices.Sorted(slices.Values(command.CancelIDs))
	tags := slices.Sorted(slices.Values(command.CancelTags))
	digest := sha256.Sum256(fmt.Appendf(nil, "%q %q", ids, tags))
	h.Set(header.MsgID, fmt.Sprintf("%s+cancel-%x", msgID, digest[:8]))
}

// Future is the result of [Client.ScheduleAsync], which is known once the broker has answered.
type Future struct {
	client *Client

	// lock guards the fields below. It is a channel, so that waiting for it can end with a context.
	lock chan struct{}
	// ack is nil once the broker has answered.
	ack     natsjs.PubAckFuture
	receipt Receipt
	err     error
}

// Wait waits for the broker, and returns what [Client.Schedule] would have returned. If the context
// ends first, Wait returns the context's error, and the message may still be stored. Wait may be
// called more than once, and from several goroutines.
func (f *Future) Wait(ctx context.Context) (Receipt, error) {
	if err := f.acquire(ctx); err != nil {
		return Receipt{}, err
	}
	defer func() { <-f.lock }()

	if f.ack != nil {
		select {
		case ack := <-f.ack.Ok():
			f.receipt = f.receipt.withAck(ack)
		case err := <-f.ack.Err():
			f.receipt = Receipt{}
			f.err = f.client.publishError(f.ack.Msg(), err)
		case <-ctx.Done():
			return Receipt{}, ctx.Err()
		}
		f.ack = nil
	}
	return f.receipt, f.err
}

// acquire takes the lock, or fails if the context ends while another Wait holds it.
func (f *Future) acquire(ctx context.Context) error {
	// A free lock is taken even if the context has ended, so that a known result is still returned.
	select {
	case f.lock <- struct{}{}:
		return nil
	default:
	}
	select {
	case f.lock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
