package follow

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

var errGap = errors.New("messages were dropped on the way")

// delivery is what one consumer sends.
type delivery struct {
	reader   *Reader
	inbox    string
	consumer string
	broken   chan error

	mu       sync.Mutex // held while a message is handled
	received uint64
	silent   int
	closed   bool
}

// open makes the consumer. What it sends waits until it is verified.
func (d *delivery) open(ctx context.Context, config natsjs.ConsumerConfig) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	r := d.reader
	createCtx, stop := context.WithTimeout(ctx, apiTimeout)
	defer stop()
	consumer, err := r.JetStream.CreatePushConsumer(createCtx, r.Stream, config)
	if err == nil {
		d.consumer = consumer.CachedInfo().Name
	}
	if err == nil && r.Verify != nil {
		err = r.Verify(ctx, r.LastSeq)
	}
	d.closed = err != nil
	return err
}

func (d *delivery) receive(msg *nats.Msg) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return
	}
	d.silent = 0
	handle := d.stored
	// A stored message keeps its own subject, so it cannot pass for a control message.
	if msg.Subject == d.inbox {
		handle = d.control
	}
	if err := handle(msg); err != nil {
		d.closed = true
		d.broken <- err
	}
}

func (d *delivery) stored(msg *nats.Msg) error {
	m, count, err := parse(msg)
	if err != nil {
		return err
	}
	if d.received++; count != d.received {
		return errGap
	}
	r := d.reader
	if count == 1 && r.LastSeq > 0 {
		if m.Seq != r.LastSeq || m.Time != r.LastTime {
			return ErrChanged
		}
		return nil
	}
	r.LastSeq, r.LastTime = m.Seq, m.Time
	r.Handle(m)
	return nil
}

// control answers flow control and checks heartbeats.
func (d *delivery) control(msg *nats.Msg) error {
	if status := msg.Header.Get("Status"); status != "100" {
		return fmt.Errorf("the consumer ended: %s %s", status, msg.Header.Get("Description"))
	}
	if msg.Reply != "" {
		return msg.Respond(nil)
	}
	if msg.Header.Get("Nats-Last-Consumer") != strconv.FormatUint(d.received, 10) {
		return errGap
	}
	if stalled := msg.Header.Get("Nats-Consumer-Stalled"); stalled != "" {
		return d.reader.JetStream.Conn().Publish(stalled, nil)
	}
	return nil
}

// silentTicks counts the calls since the server was last heard. A busy handler is not silence.
func (d *delivery) silentTicks() int {
	if !d.mu.TryLock() {
		return 0
	}
	defer d.mu.Unlock()
	d.silent++
	return d.silent
}

// close returns once the handler has, and it is not called again.
func (d *delivery) close(ctx context.Context, sub *nats.Subscription) {
	_ = sub.Unsubscribe() // fails only on a closed connection
	// The server would remove it in a few seconds, but until then it holds a cut back.
	if js := d.reader.JetStream; d.consumer != "" && js.Conn().IsConnected() {
		ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), deleteTimeout)
		defer stop()
		_ = js.DeleteConsumer(ctx, d.reader.Stream, d.consumer)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
}

// parse reads the reply subject, without the allocations of Msg.Metadata:
//
//	$JS.ACK[.domain.account].stream.consumer.attempts.sequence.count.time.pending[.more]
func parse(msg *nats.Msg) (m Message, count uint64, err error) {
	const shortForm = 9
	skip := 5
	if strings.Count(msg.Reply, ".") >= shortForm {
		skip = 7
	}
	var numbers [4]uint64
	rest := msg.Reply
	for i := -skip; i < len(numbers) && err == nil; i++ {
		var token string
		token, rest, _ = strings.Cut(rest, ".")
		if i >= 0 {
			numbers[i], err = strconv.ParseUint(token, 10, 63)
		}
	}
	if err != nil {
		return m, 0, fmt.Errorf("unexpected reply subject %q: %w", msg.Reply, err)
	}
	return Message{Msg: msg, Seq: numbers[0], Time: int64(numbers[2]), Pending: numbers[3]}, numbers[1], nil
}
