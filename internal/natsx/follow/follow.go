// Package follow reads a stream: in order and without gaps, through reconnects and lost consumers,
// or one message at a time.
//
// nats.go's ordered consumer does not serve here: it takes a user's "Status" header for a control
// message, backs off for seconds, and would not notice a stream that has lost its tail.
package follow

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wait"
)

// ErrChanged means that what was read from a stream is no longer what it holds.
var ErrChanged = errors.New("was deleted, purged or restored to an earlier state")

// Description marks the consumers that a Reader makes.
const Description = "delayer"

const (
	heartbeat     = 500 * time.Millisecond
	apiTimeout    = 2 * time.Second
	deleteTimeout = 100 * time.Millisecond
)

// Message is one stored message.
type Message struct {
	*nats.Msg
	Seq     uint64
	Time    int64  // the broker's, in Unix nanoseconds
	Pending uint64 // how many more the server had for this reader
}

// Reader says what to read. Its functions are never called concurrently.
type Reader struct {
	JetStream natsjs.JetStream
	Log       *slog.Logger
	Stream    string
	Filters   []string // none for all
	// Handle may block, which holds the server back.
	Handle func(Message)
	// Restart, if set, is called each time reading starts, and reading then starts from the last
	// message of each subject. That suits a bucket. Otherwise reading goes on where it broke off.
	Restart func()
	// Verify, if set, is called for each new consumer, before its first message is handled, with the
	// sequence that was read last. An error that matches ErrChanged ends Run.
	Verify func(ctx context.Context, lastSeq uint64) error
	// Doubt, if set, is asked now and then whether a consumer made at that time must be made again.
	Doubt func(made time.Time) bool

	// Leisurely is for a stream that seldom changes: a lost consumer is noticed later, and idling costs less.
	Leisurely bool

	// LastSeq and LastTime are those of the message read last. Reading starts after it.
	LastSeq  uint64
	LastTime int64
}

// Run reads until the context ends, which is no error, or until ErrChanged.
func (r *Reader) Run(ctx context.Context) error {
	conn := r.JetStream.Conn()
	statuses := conn.StatusChanged(nats.CONNECTED, nats.RECONNECTING)
	defer conn.RemoveStatusListener(statuses)

	backoff := wait.Backoff{Min: 10 * time.Millisecond, Max: 500 * time.Millisecond}
	for ctx.Err() == nil {
		if conn.IsConnected() {
			started := time.Now()
			err := r.consume(ctx, statuses)
			if errors.Is(err, natsjs.ErrStreamNotFound) {
				err = ErrChanged
			}
			if errors.Is(err, ErrChanged) {
				return fmt.Errorf("stream %s %w", r.Stream, err)
			}
			r.Log.Debug("reading stopped", "stream", r.Stream, "cause", err)
			if time.Since(started) > apiTimeout {
				backoff.Reset()
			}
		}
		select {
		case <-ctx.Done():
		case <-statuses:
		case <-time.After(backoff.Next()):
		}
	}
	return nil
}

// consume reads through one consumer, which the server removes once nobody listens to it.
func (r *Reader) consume(ctx context.Context, statuses <-chan nats.Status) error {
	conn := r.JetStream.Conn()
	d := &delivery{reader: r, inbox: conn.NewInbox(), broken: make(chan error, 1)}
	config, err := r.consumerConfig(ctx, d.inbox)
	if err != nil {
		return err
	}
	sub, err := conn.Subscribe(d.inbox, d.receive)
	if err != nil {
		return err
	}
	defer d.close(ctx, sub)
	// The server's flow control is the bound.
	if err := sub.SetPendingLimits(-1, -1); err != nil {
		return err
	}
	if err := d.open(ctx, config); err != nil {
		return err
	}

	made, watchdog := time.Now(), time.NewTicker(r.heartbeat())
	defer watchdog.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err := <-d.broken:
			return err
		case <-statuses:
			return nats.ErrDisconnected
		case <-watchdog.C:
			if d.silentTicks() > 3 {
				return natsjs.ErrNoHeartbeat
			}
			if r.Doubt != nil && r.Doubt(made) {
				return errors.New("the consumer is in doubt")
			}
		}
	}
}

func (r *Reader) heartbeat() time.Duration {
	if r.Leisurely {
		return 10 * heartbeat
	}
	return heartbeat
}

func (r *Reader) consumerConfig(ctx context.Context, inbox string) (natsjs.ConsumerConfig, error) {
	config := natsjs.ConsumerConfig{
		Description:       Description,
		DeliverSubject:    inbox,
		AckPolicy:         natsjs.AckNonePolicy,
		FlowControl:       true,
		IdleHeartbeat:     r.heartbeat(),
		InactiveThreshold: 5 * time.Second,
		MemoryStorage:     true,
		Replicas:          1,
	}
	if len(r.Filters) == 1 {
		config.FilterSubject = r.Filters[0]
	} else {
		config.FilterSubjects = r.Filters
	}
	switch {
	case r.Restart != nil:
		r.Restart()
		r.LastSeq = 0
		config.DeliverPolicy = natsjs.DeliverLastPerSubjectPolicy
	case r.LastSeq > 0:
		ctx, stop := context.WithTimeout(ctx, apiTimeout)
		defer stop()
		info, err := Info(ctx, r.JetStream, r.Stream)
		if err != nil {
			return config, err
		}
		if info.State.LastSeq < r.LastSeq {
			return config, ErrChanged
		}
		// The last message comes again, to prove that this is the same stream.
		config.DeliverPolicy, config.OptStartSeq = natsjs.DeliverByStartSequencePolicy, r.LastSeq
	}
	return config, nil
}
