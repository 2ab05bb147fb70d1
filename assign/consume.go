package assign

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/wait"
)

const (
	// ackWait is how long the server waits before it delivers a dead instance's message again. A
	// handler may take longer than this: only the partition's owner pulls, and it does not pull
	// while its handler is running.
	ackWait = 4 * time.Second
	// pullExpiry is how long the server keeps a pull request open.
	pullExpiry     = time.Second
	requestTimeout = time.Second
	// confirmTimeout is longer than a leader election.
	confirmTimeout = 15 * time.Second

	// statusPullExpired is the server's notice that a pull request ended with no message.
	statusPullExpired = "408"
)

var (
	pullRequest = fmt.Appendf(nil, `{"batch":1,"expires":%d}`, pullExpiry)
	errAckLost  = fmt.Errorf("it is delivered again (%w)", stall.ErrNoAnswer)
	ackBody     = []byte("+ACK")
	nakBody     = []byte("-NAK")
)

// partitionConsumer pulls one partition's messages from its durable consumer, and passes them to
// the handler one at a time. It belongs to the goroutine of the partition's placement, which calls
// run once.
//
// It sends its own pull requests. The consumer in nats.go mistakes a message that has no body and a
// header called Status for a notice from the server, and the partition would stall on that message.
//
// Its methods take two contexts. When ctx ends, the partition is lost and all work stops at once.
// When finishing ends, no new work starts, but a running handler may complete.
type partitionConsumer struct {
	js        natsjs.JetStream
	conn      *nats.Conn
	logger    *slog.Logger
	placement *fleet.Placement
	partition int
	stream    string
	durable   string

	handle                        func(context.Context, *Message) error
	onAssigned, onRevoked, onLost func(partition int)

	// lastHandled is the stream sequence of the last message that the handler accepted, and
	// lastAckSubject is where to acknowledge that message.
	lastHandled    uint64
	lastAckSubject string
}

func (g *Group) newConsumer(stream string, placement *fleet.Placement) *partitionConsumer {
	return &partitionConsumer{
		js:         g.js,
		conn:       g.js.Conn(),
		logger:     g.logger,
		placement:  placement,
		partition:  placement.Partition(),
		stream:     stream,
		durable:    durableName(g.config.Name, placement.Partition()),
		handle:     g.config.Handle,
		onAssigned: g.config.OnAssigned,
		onRevoked:  g.config.OnRevoked,
		onLost:     g.config.OnLost,
	}
}

// run consumes the partition until it is revoked or lost, or until stopping ends.
func (c *partitionConsumer) run(ctx, stopping context.Context) error {
	finishing, finish := context.WithCancel(stopping)
	defer finish()
	go func() {
		defer finish()
		select {
		case <-c.placement.Revoked():
		case <-ctx.Done():
		}
	}()

	c.onAssigned(c.partition)
	c.placement.Working()
	err := c.pullMessages(ctx, finishing)
	if err != nil || ctx.Err() != nil {
		c.logger.Warn("the partition is lost; its unacknowledged message will be delivered again",
			"partition", c.partition)
		c.onLost(c.partition)
		return err
	}
	c.onRevoked(c.partition)
	return nil
}

// pullMessages pulls and handles messages until one of the contexts ends.
func (c *partitionConsumer) pullMessages(ctx, finishing context.Context) error {
	// A pull that timed out here can still be answered later. A small buffer is enough for that,
	// because the answer can only be a notice or the same message again.
	inbox := make(chan *nats.Msg, 16)
	sub, err := c.conn.ChanSubscribe(c.conn.NewInbox(), inbox)
	if err != nil {
		return err
	}
	defer func() { _ = sub.Unsubscribe() }()
	pullSubject := provision.APIPrefix(c.js) + "CONSUMER.MSG.NEXT." + c.stream + "." + c.durable
	pulling := stall.Work{Failure: "cannot pull messages from stream " + c.stream, Partition: c.partition}
	timeout := time.NewTimer(0)
	defer timeout.Stop()

	for finishing.Err() == nil && ctx.Err() == nil {
		if len(inbox) == 0 && c.conn.IsConnected() {
			_ = c.conn.PublishRequest(pullSubject, sub.Subject, pullRequest) // The timeout covers a failure.
		}
		timeout.Reset(pullExpiry + requestTimeout)

		// The select does not watch finishing, so an open pull is always waited out. In a cluster, a
		// message that is sent to an inbox that has just closed would come again only after ackWait.
		select {
		case msg := <-inbox:
			// A stored message keeps its own subject, so it cannot be mistaken for a notice.
			isNotice := msg.Subject == sub.Subject
			switch status := msg.Header.Get("Status"); {
			case !isNotice:
				pulling.Note(ctx, nil)
				c.deliver(ctx, finishing, msg)
			case status == statusPullExpired:
				pulling.Note(ctx, nil)
			default:
				pulling.Note(ctx, fmt.Errorf("the server answers %s %s", status, msg.Header.Get("Description")))
				err = c.checkDurable(ctx)
			}
		case <-timeout.C:
			pulling.Note(ctx, stall.ErrNoAnswer)
			err = c.checkDurable(ctx)
		case <-ctx.Done():
		}
		if err != nil {
			return err
		}
	}
	return c.confirmLastAck(ctx)
}

// deliver passes a message to the handler, and acknowledges the message if the handler accepts it.
func (c *partitionConsumer) deliver(ctx, finishing context.Context, msg *nats.Msg) {
	meta, err := msg.Metadata()
	if err != nil {
		return
	}
	// If an acknowledgement was lost, the same message arrives again and only needs another one.
	acknowledging := stall.Work{Failure: "cannot acknowledge a message of stream " + c.stream, Partition: c.partition}
	if meta.Sequence.Stream == c.lastHandled {
		acknowledging.Note(ctx, errAckLost)
	} else {
		acknowledging.Note(ctx, nil)
		accepted := c.handleWithRetries(ctx, finishing, msg, meta)
		if !accepted {
			if ctx.Err() == nil {
				_ = msg.Respond(nakBody) // This saves the next owner from waiting for ackWait.
			}
			return
		}
	}
	c.lastHandled = meta.Sequence.Stream
	c.lastAckSubject = msg.Reply
	_ = msg.Respond(ackBody)
}

// handleWithRetries calls the handler until it accepts the message, or until the partition is to be
// given up or is lost. It reports whether the handler accepted the message.
func (c *partitionConsumer) handleWithRetries(
	ctx, finishing context.Context, msg *nats.Msg, meta *nats.MsgMetadata,
) bool {
	backoff := wait.Backoff{Min: 10 * time.Millisecond, Max: 10 * time.Second}
	for deliveries := meta.NumDelivered; ; deliveries++ {
		if !c.placement.LeaseHeld() || ctx.Err() != nil {
			return false
		}
		err := c.handle(ctx, &Message{
			Subject:    msg.Subject,
			Header:     msg.Header,
			Data:       msg.Data,
			Partition:  c.partition,
			Sequence:   meta.Sequence.Stream,
			Time:       meta.Timestamp,
			Deliveries: deliveries,
		})
		if err == nil {
			return true
		}
		if finishing.Err() != nil || ctx.Err() != nil {
			return false
		}
		c.logger.Warn("the handler failed, so the partition waits; trying again",
			"partition", c.partition, "seq", meta.Sequence.Stream, "error", err)
		if !backoff.Sleep(finishing) {
			return false
		}
	}
}

// confirmLastAck sends the last acknowledgement again and waits for the server to confirm it, so
// that the next owner does not get that message too.
func (c *partitionConsumer) confirmLastAck(ctx context.Context) error {
	if c.lastAckSubject == "" {
		return nil
	}
	started := time.Now()
	for ctx.Err() == nil {
		requestCtx, cancel := context.WithTimeout(ctx, requestTimeout)
		_, ackErr := c.conn.RequestWithContext(requestCtx, c.lastAckSubject, ackBody)
		cancel()
		if ackErr == nil {
			break
		}
		if err := c.checkDurable(ctx); err != nil {
			return err
		}
		if time.Since(started) > confirmTimeout {
			c.logger.Warn("the last acknowledgement was not confirmed, so that message may be delivered again; "+
				"check that this login may publish to $JS.ACK.>", "partition", c.partition, "error", ackErr)
			break
		}
	}
	return nil
}

// checkDurable is called after a request got no proper answer. It pauses, so that the caller does
// not spin, and then returns an error if the durable consumer or its stream has been deleted.
func (c *partitionConsumer) checkDurable(ctx context.Context) error {
	if !wait.Sleep(ctx, requestTimeout/4) || !c.conn.IsConnected() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := c.js.Consumer(ctx, c.stream, c.durable)
	if errors.Is(err, natsjs.ErrConsumerNotFound) || errors.Is(err, natsjs.ErrStreamNotFound) {
		return provision.Unusable("consumer %s of stream %s was deleted, so the partition's position is lost; "+
			"after a restart the group reads the partition from its start", c.durable, c.stream)
	}
	return nil
}
