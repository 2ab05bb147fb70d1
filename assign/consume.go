package assign

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
)

const (
	// ackWait is how long a dead instance's message takes to come again. A slow handler may take
	// longer, since only the partition's owner asks for a message, and not while it has one.
	ackWait        = 4 * time.Second
	pullWait       = time.Second
	requestTimeout = time.Second
	// confirmPatience outlasts an election.
	confirmPatience = 15 * time.Second
)

var (
	pullRequest = fmt.Appendf(nil, `{"batch":1,"expires":%d}`, pullWait)

	ack, nak = []byte("+ACK"), []byte("-NAK")
)

// puller takes one partition's messages from its durable. nats.go's own would take a message with no
// body and a header called Status for a notice from the server, and the partition would stall on it.
type puller struct {
	*Group
	conn            *nats.Conn
	partition       int
	stream, durable string
	turn            *fleet.Turn
	// finishing ends when the partition is to be given up, or is lost.
	finishing context.Context
	// handled is the last message that the handler took, and handledReply where to acknowledge it.
	handled      uint64
	handledReply string
}

// consume works on a partition until it is revoked or lost, or the instance is stopping.
func (g *Group) consume(ctx, stopping context.Context, stream string, turn *fleet.Turn) error {
	p := &puller{Group: g, conn: g.js.Conn(), turn: turn, partition: turn.Partition, stream: stream, durable: durableName(g.config.Name, turn.Partition)}
	var finish context.CancelFunc
	p.finishing, finish = context.WithCancel(stopping)
	defer finish()
	go func() {
		defer finish()
		select {
		case <-turn.Revoked():
		case <-ctx.Done():
		}
	}()

	g.config.OnAssigned(p.partition)
	turn.Working()
	err := p.run(ctx)
	if err != nil || ctx.Err() != nil {
		g.logger.Warn("the partition is lost; its unacknowledged message comes again", "partition", p.partition)
		g.config.OnLost(p.partition)
	} else {
		g.config.OnRevoked(p.partition)
	}
	return err
}

func (p *puller) run(ctx context.Context) error {
	// Pulls that were given up on can still be answered, but only with the same message or a notice.
	arrivals := make(chan *nats.Msg, 16)
	sub, err := p.conn.ChanSubscribe(p.conn.NewInbox(), arrivals)
	if err != nil {
		return err
	}
	defer func() { _ = sub.Unsubscribe() }()
	pull := provision.APIPrefix(p.js) + "CONSUMER.MSG.NEXT." + p.stream + "." + p.durable
	silence := time.NewTimer(0)
	defer silence.Stop()

	// A pull is always waited out. In a cluster, what is sent to an inbox just closed would wait for ackWait.
	for p.finishing.Err() == nil && ctx.Err() == nil {
		if len(arrivals) == 0 && p.conn.IsConnected() {
			_ = p.conn.PublishRequest(pull, sub.Subject, pullRequest) // if it is lost, silence follows
		}
		silence.Reset(pullWait + requestTimeout)
		select {
		case msg := <-arrivals:
			// A stored message keeps its own subject, so it cannot pass for a notice.
			if msg.Subject != sub.Subject {
				p.handle(ctx, msg)
			} else if msg.Header.Get("Status") != "408" {
				err = p.check(ctx)
			}
		case <-silence.C:
			err = p.check(ctx)
		case <-ctx.Done():
		}
		if err != nil {
			return err
		}
	}
	return p.confirm(ctx)
}

// check follows a request that was not answered as it should be.
func (p *puller) check(ctx context.Context) error {
	if !wait.Sleep(ctx, requestTimeout/4) || !p.conn.IsConnected() {
		return nil
	}
	ctx, stop := context.WithTimeout(ctx, requestTimeout)
	defer stop()
	if _, err := p.js.Consumer(ctx, p.stream, p.durable); errors.Is(err, natsjs.ErrConsumerNotFound) || errors.Is(err, natsjs.ErrStreamNotFound) {
		return provision.Unusable("consumer %s of stream %s was deleted, and the partition's position with it; a restart reads the partition from its start", p.durable, p.stream)
	}
	return nil
}

func (p *puller) handle(ctx context.Context, msg *nats.Msg) {
	meta, err := msg.Metadata()
	if err != nil {
		return
	}
	// A message comes again if its acknowledgement was lost.
	if meta.Sequence.Stream != p.handled && !p.insist(ctx, msg, meta) {
		if ctx.Err() == nil {
			_ = msg.Respond(nak) // spares the next owner the wait
		}
		return
	}
	p.handled, p.handledReply = meta.Sequence.Stream, msg.Reply
	_ = msg.Respond(ack)
}

// insist calls the handler until it takes the message, or the partition is to go.
func (p *puller) insist(ctx context.Context, msg *nats.Msg, meta *nats.MsgMetadata) (taken bool) {
	backoff := wait.Backoff{Min: 10 * time.Millisecond, Max: 10 * time.Second}
	for deliveries := meta.NumDelivered; p.turn.Holds() && ctx.Err() == nil; deliveries++ {
		err := p.config.Handle(ctx, &Message{
			Subject: msg.Subject, Header: msg.Header, Data: msg.Data,
			Partition: p.partition, Sequence: meta.Sequence.Stream, Time: meta.Timestamp, Deliveries: deliveries,
		})
		if err == nil || p.finishing.Err() != nil || ctx.Err() != nil {
			return err == nil
		}
		p.logger.Warn("the handler failed, so the partition waits; trying again", "partition", p.partition, "seq", meta.Sequence.Stream, "error", err)
		if !backoff.Sleep(p.finishing) {
			break
		}
	}
	return false
}

// confirm makes sure of the last acknowledgement, so that the next owner does not get that message.
func (p *puller) confirm(ctx context.Context) error {
	for started := time.Now(); p.handledReply != "" && ctx.Err() == nil; {
		briefly, stop := context.WithTimeout(ctx, requestTimeout)
		_, err := p.conn.RequestWithContext(briefly, p.handledReply, ack)
		if stop(); err == nil {
			break
		}
		if err := p.check(ctx); err != nil {
			return err
		}
		if time.Since(started) > confirmPatience {
			p.logger.Warn("the last acknowledgement was not confirmed, so that message may come again; check the permission for $JS.ACK.>", "partition", p.partition, "error", err)
			break
		}
	}
	return nil
}
