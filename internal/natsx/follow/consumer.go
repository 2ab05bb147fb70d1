package follow

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/wait"
)

var (
	errGap      = errors.New("messages from the consumer were dropped on the way")
	errHeldBack = fmt.Errorf("flow control holds the messages back (%w)", stall.ErrNoAnswer)
)

// consumer is the client's side of one push consumer. The Reader's goroutine calls create, then
// countSilentInterval at every heartbeat interval, then close. nats.go calls receive on the
// subscription's goroutine.
type consumer struct {
	reader *Reader
	inbox  string
	// name is empty unless the server has created the consumer, or may still do so.
	name string
	// inCluster is set if the consumer may be on another server than the connection.
	inCluster bool
	// server is where the consumer lives, and startSeq the sequence at which it was asked to start, or zero.
	server   string
	startSeq uint64
	// wantsCheck has checkReplica called.
	wantsCheck wait.Signal
	// failed gets the error that ended the consumer.
	failed chan error
	// created is closed when create returns.
	created chan struct{}
	// note says whether reading works.
	note func(error)
	// caughtUp is set once the server has had nothing more to send.
	caughtUp atomic.Bool

	// mu guards the fields below. It is held for as long as a message is being handled.
	mu sync.Mutex
	// received counts the stored messages that have arrived.
	received uint64
	// silentIntervals counts the heartbeat intervals since anything arrived.
	silentIntervals int
	// isFlowing is set once note has been told that reading works, and unset while the server holds messages back.
	isFlowing bool
	closed    bool
	// lastHeard is when anything last arrived. isBusy is set if that was a message close behind another.
	lastHeard time.Time
	isBusy    bool
	// idleHeartbeats counts the heartbeats since the last message. The next checksLeft of them raise wantsCheck.
	idleHeartbeats int
	checksLeft     int
	// takesQuestions is set while "no responders" to a question would show that the consumer is gone.
	takesQuestions bool
}

// create creates the consumer on the server and calls the Reader's Verify. No message is handled
// before Verify has passed.
func (c *consumer) create(ctx context.Context, config natsjs.ConsumerConfig) error {
	defer close(c.created)
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.reader

	if c.inCluster {
		// With a name, close can delete a consumer that was given to a dead server.
		c.name = rand.Text()
		config.Name = c.name
	}
	started := time.Now()
	created, err := r.createInTier(ctx, config)
	r.createTimedOut = errors.Is(err, context.DeadlineExceeded)
	if err != nil {
		if !r.createTimedOut {
			c.name = ""
		}
		c.closed = true
		return err
	}
	c.name = created.CachedInfo().Name
	c.startSeq = config.OptStartSeq
	c.checksLeft = earlyChecks
	if cluster := created.CachedInfo().Cluster; cluster != nil {
		c.server = cluster.Leader
	}
	r.noteCreated(time.Since(started))

	if r.Verify == nil {
		return nil
	}
	if err := r.Verify(ctx, r.LastSeq); err != nil {
		c.closed = true
		return err
	}
	return nil
}

// createInTier creates a consumer. An account's tier goes by the consumer's own replicas. So if the account has
// no tier for one replica, the consumer gets as many as its stream, for which the account must have a tier.
func (r *Reader) createInTier(ctx context.Context, config natsjs.ConsumerConfig) (natsjs.PushConsumer, error) {
	ctx, stop := r.createTimeout(ctx)
	defer stop()
	created, err := r.JetStream.CreatePushConsumer(ctx, r.Stream, config)
	if refusal, isRefusal := errors.AsType[*natsjs.APIError](err); !isRefusal || refusal.ErrorCode != provision.ErrCodeNoTier {
		return created, err
	}
	info, err := Info(ctx, r.JetStream, r.Stream)
	if err != nil {
		return nil, err
	}
	r.replicas = info.Config.Replicas
	config.Replicas = r.replicas
	return r.JetStream.CreatePushConsumer(ctx, r.Stream, config)
}

// receive handles everything that the server sends to the consumer's inbox.
func (c *consumer) receive(msg *nats.Msg) {
	// The lock would hold the message back too, but the simulation's time cannot pass during a wait for a lock.
	<-c.created
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return
	}

	// A stored message arrives with its own subject, so it can never be taken for a control message.
	var err error
	switch {
	case msg.Subject != c.inbox:
		c.noteHeard(true)
		err = c.handleStored(msg)
	case msg.Header.Get("Status") == "503":
		err = c.onNoResponders(msg)
	case msg.Header.Get("Status") == "":
		// Someone who subscribes to everything has replied to a question.
	default:
		c.noteHeard(false)
		err = c.handleControl(msg)
	}
	if err != nil {
		c.closed = true
		c.failed <- err
	}
}

// handleStored checks that a message of the stream is the next one, and passes it to the Reader's
// Handle.
func (c *consumer) handleStored(msg *nats.Msg) error {
	m, consumerSeq, err := parseMetadata(msg)
	if err != nil {
		return err
	}
	c.received++
	if consumerSeq != c.received {
		return errGap
	}
	c.noteFlowing()
	if m.Pending == 0 {
		c.caughtUp.Store(true)
	}

	r := c.reader
	// A consumer that continues an earlier one begins with the message that was read last.
	isRepeat := consumerSeq == 1 && r.LastSeq > 0
	if isRepeat {
		switch {
		case m.Seq == r.LastSeq && m.Time == r.LastTime:
			return nil
		case c.inCluster:
			return errOtherStart
		}
		return ErrChanged
	}
	r.LastSeq = m.Seq
	r.LastTime = m.Time
	r.Handle(m)
	return nil
}

// handleControl answers a flow control request, or checks a heartbeat for lost messages.
func (c *consumer) handleControl(msg *nats.Msg) error {
	if status := msg.Header.Get("Status"); status != "100" {
		return fmt.Errorf("the consumer ended: %s %s", status, msg.Header.Get("Description"))
	}
	isFlowControl := msg.Reply != ""
	if isFlowControl {
		return msg.Respond(nil)
	}

	if msg.Header.Get("Nats-Last-Consumer") != strconv.FormatUint(c.received, 10) {
		return errGap
	}
	// A heartbeat with this header says that the server still waits for an answer to flow control.
	if replyTo := msg.Header.Get("Nats-Consumer-Stalled"); replyTo != "" {
		c.isFlowing = false
		c.note(errHeldBack)
		return c.reader.JetStream.Conn().Publish(replyTo, nil)
	}
	c.noteFlowing()
	c.caughtUp.Store(true)
	c.noteIdle()
	return nil
}

func (c *consumer) noteFlowing() {
	if !c.isFlowing {
		c.isFlowing = true
		c.note(nil)
	}
}

// countSilentInterval counts one more heartbeat interval, and returns how many have passed since
// the server last sent anything. It returns 0 while a message is being handled, because a slow
// handler does not mean that the server is silent.
func (c *consumer) countSilentInterval() int {
	if !c.mu.TryLock() {
		return 0
	}
	defer c.mu.Unlock()
	c.silentIntervals++
	return c.silentIntervals
}

// close unsubscribes and deletes the consumer. When close returns, the Reader's Handle is not
// running, and this consumer will not call it again.
func (c *consumer) close(ctx context.Context, sub *nats.Subscription) {
	_ = sub.Unsubscribe() // This fails only if the connection is closed.

	// The server would remove the consumer by itself in a few seconds. Until then, the consumer
	// would keep the log from being truncated.
	js := c.reader.JetStream
	switch {
	case c.name == "" || !js.Conn().IsConnected():
	case c.inCluster && ctx.Err() == nil:
		deleteLater(js, c.reader.Stream, c.name)
	default:
		ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), deleteTimeout)
		defer stop()
		_ = js.DeleteConsumer(ctx, c.reader.Stream, c.name)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
}

// parseMetadata reads a message's metadata from its reply subject. It does the work of nats.go's
// Msg.Metadata, but does not allocate. The subject has a short form and a long form:
//
//	$JS.ACK.<stream>.<consumer>.<attempts>.<seq>.<consumer seq>.<time>.<pending>
//	$JS.ACK.<domain>.<account>.<stream>.<consumer>.<attempts>.<seq>.<consumer seq>.<time>.<pending>[.<more>]
func parseMetadata(msg *nats.Msg) (m Message, consumerSeq uint64, err error) {
	const dotsInShortForm = 8
	tokensBeforeSeq := 5
	if strings.Count(msg.Reply, ".") > dotsInShortForm {
		tokensBeforeSeq = 7
	}
	rest := msg.Reply
	for range tokensBeforeSeq {
		_, rest, _ = strings.Cut(rest, ".")
	}

	var numbers [4]uint64
	for i := range numbers {
		var token string
		token, rest, _ = strings.Cut(rest, ".")
		numbers[i], err = strconv.ParseUint(token, 10, 63)
		if err != nil {
			return Message{}, 0, fmt.Errorf("unexpected reply subject %q: %w", msg.Reply, err)
		}
	}
	m = Message{Msg: msg, Seq: numbers[0], Time: int64(numbers[2]), Pending: numbers[3]}
	return m, numbers[1], nil
}
