// Package follow reads a stream. A [Reader] follows the stream in order and without gaps, through
// reconnects and lost consumers. [Get] and [Info] put a single question to the stream's leader.
//
// nats.go's ordered consumer cannot be used in place of a Reader, for three reasons. It mistakes a
// user's "Status" header for a control message, it backs off for seconds at a time, and it does not
// notice that a stream has lost its newest messages.
package follow

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/election"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/wait"
)

// ErrChanged means that a stream no longer holds what was read from it. Its text is written to
// follow the stream's name.
var ErrChanged = errors.New("was deleted, purged or restored to an earlier state")

// ConsumerDescription is the description of every consumer that a Reader creates. It tells those
// consumers from the ones that users create.
const ConsumerDescription = "delayer"

const (
	heartbeatInterval     = 500 * time.Millisecond
	slowHeartbeatInterval = 5 * time.Second
	maxMissedHeartbeats   = 3

	// inactiveThreshold is how long the server keeps a consumer that nobody listens to.
	inactiveThreshold = 5 * time.Second

	// apiTimeout is the usual timeout of a request.
	apiTimeout    = 2 * time.Second
	deleteTimeout = 100 * time.Millisecond
)

// Message is a message that a Reader has read from its stream.
type Message struct {
	*nats.Msg
	// Seq is the message's sequence in the stream.
	Seq uint64
	// Time is when the broker stored the message, in Unix nanoseconds.
	Time int64
	// Pending is how many more messages the server had for this Reader when it sent this message.
	Pending uint64
}

// Reader follows one stream. Fill in its fields, then call Run once. The fields belong to Run until
// it returns. Handle, Restart and Verify are never called concurrently.
type Reader struct {
	JetStream natsjs.JetStream
	Log       *slog.Logger
	Stream    string
	// Filters are the subjects to read. With no filter, the whole stream is read.
	Filters []string

	// HeadersOnly leaves out the bodies.
	HeadersOnly bool
	// BytesPerSecond is optional. It limits how fast the server sends.
	BytesPerSecond uint64
	// StartSeq is optional. It is where reading starts while LastSeq is zero.
	StartSeq uint64

	// Handle is called for each message, in order. It may block, which slows the server down.
	Handle func(Message)

	// Restart is optional, and suits a KV bucket. If it is set, every new consumer starts from the
	// last message of each subject, and Restart is called first. Otherwise a new consumer continues
	// where the previous consumer stopped.
	Restart func()
	// AllRevisions makes a Reader with Restart start from StartSeq instead. Restart may set StartSeq and Filters.
	AllRevisions bool

	// Verify is optional. It is called for each new consumer, before the consumer's first message
	// is handled, with the sequence that was read last. An error that matches ErrChanged ends Run.
	// After any other error, Run tries another consumer.
	Verify func(ctx context.Context, lastSeq uint64) error

	// MustRecreate is optional. It is asked at every heartbeat interval whether the consumer that
	// was created at the given time must be replaced. It may be called while Handle runs.
	MustRecreate func(created time.Time) bool

	// SlowHeartbeat asks for fewer heartbeats, which suits a stream that seldom changes. An idle Reader
	// then costs less, but takes longer to notice a lost consumer.
	SlowHeartbeat bool

	// LastSeq and LastTime are the sequence and the timestamp of the message that was read last.
	// Reading starts after that message, and Run keeps both fields up to date.
	LastSeq  uint64
	LastTime int64

	// worker tells this reader's stalls from those of the others.
	worker uint64
	// replicas is the stream's number of replicas, once the account has refused a consumer with one.
	replicas int
	// createTimedOut is set if the server did not answer the last request to create a consumer.
	createTimedOut bool
	// quickTriesLeft is how many more tries to create a consumer get quickTimeout.
	quickTriesLeft int
	// extraHeartbeats is how many more heartbeats a consumer may miss until it has caught up.
	extraHeartbeats int
}

// Run reads the stream until the context ends, and then returns nil. It replaces its consumer after
// any failure but ErrChanged, which it returns.
func (r *Reader) Run(ctx context.Context) error {
	conn := r.JetStream.Conn()
	statusChanges := conn.StatusChanged(nats.CONNECTED, nats.RECONNECTING)
	defer conn.RemoveStatusListener(statusChanges)
	r.worker = lastWorker.Add(1)

	backoff := wait.Backoff{Min: 10 * time.Millisecond, Max: election.Interval}
	for ctx.Err() == nil {
		// The next consumer is created after every change that has come so far.
		for len(statusChanges) > 0 {
			<-statusChanges
		}
		if conn.IsConnected() {
			started := time.Now()
			err := r.consume(ctx, statusChanges)
			if errors.Is(err, natsjs.ErrStreamNotFound) {
				err = ErrChanged
			}
			if errors.Is(err, ErrChanged) {
				return fmt.Errorf("stream %s %w", r.Stream, err)
			}
			r.Log.Debug("reading stopped", "stream", r.Stream, "cause", err)
			r.work().Note(ctx, err)
			if time.Since(started) > apiTimeout && !r.createTimedOut || errors.Is(err, errGone) {
				backoff.Reset()
			}
		}
		select {
		case <-ctx.Done():
		case <-statusChanges:
		case <-time.After(backoff.Next()):
		}
	}
	return nil
}

// lastWorker numbers the readers, of which one stream can have several.
var lastWorker atomic.Uint64

func (r *Reader) work() stall.Work {
	return stall.Work{Failure: "cannot read stream " + r.Stream, Worker: r.worker}
}

// RunOnce is like Run, but returns as soon as its one consumer fails, and says why it stopped.
func (r *Reader) RunOnce(ctx context.Context) error { return r.consume(ctx, nil) }

// consume creates one consumer, reads through it for as long as it works, and returns why it
// stopped.
func (r *Reader) consume(ctx context.Context, statusChanges <-chan nats.Status) error {
	conn := r.JetStream.Conn()
	c := &consumer{reader: r, inbox: conn.NewInbox(), failed: make(chan error, 1), wantsCheck: wait.NewSignal()}
	c.inCluster = election.Possible(r.JetStream)
	c.created = make(chan struct{})
	c.note = func(err error) { r.work().Note(ctx, err) }
	if r.Restart != nil {
		r.Restart()
	}
	config := r.consumerConfig(c.inbox)
	if err := r.requireAnswering(ctx); err != nil {
		return err
	}
	if err := r.chooseStart(ctx, &config); err != nil {
		return err
	}

	sub, err := conn.Subscribe(c.inbox, c.receive)
	if err != nil {
		return err
	}
	defer c.close(ctx, sub)
	// The subscription needs no limit of its own, because the server's flow control bounds it.
	if err := sub.SetPendingLimits(-1, -1); err != nil {
		return err
	}
	if err := c.create(ctx, config); err != nil {
		return err
	}

	if c.inCluster {
		stopChecking := c.startChecking(ctx)
		defer stopChecking()
	}

	created := time.Now()
	watchdog := time.NewTicker(r.heartbeatInterval())
	defer watchdog.Stop()
	overdue := time.NewTimer(askAfter)
	defer overdue.Stop()
	if !c.inCluster {
		overdue.Stop()
	}
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err := <-c.failed:
			if errors.Is(err, errOtherStart) {
				return r.explainOtherStart(ctx)
			}
			return err
		case <-statusChanges:
			return nats.ErrDisconnected
		case <-overdue.C:
			overdue.Reset(c.askIfOverdue())
		case <-watchdog.C:
			if r.isLost(c) {
				return natsjs.ErrNoHeartbeat
			}
			if r.MustRecreate != nil && r.MustRecreate(created) {
				return errors.New("the consumer may have missed messages, and must be created again")
			}
		}
	}
}

// requireAnswering asks a cheap question after a request to create a consumer has timed out. A server that is
// still at work on that request is then not given another. And the timeout does not grow during an election.
func (r *Reader) requireAnswering(ctx context.Context) error {
	if !r.createTimedOut {
		return nil
	}
	ctx, stop := context.WithTimeout(ctx, apiTimeout)
	defer stop()
	_, err := Info(ctx, r.JetStream, r.Stream)
	if err != nil || !election.Possible(r.JetStream) {
		return err
	}
	return r.awaitClusterLeader(ctx)
}

// isLost counts one more heartbeat interval, and reports whether the consumer has been silent for too long.
//
// The server sends no heartbeats while it searches for the next message that matches. So each time that a
// consumer is given up before it has caught up, the next may be silent for twice as long.
func (r *Reader) isLost(c *consumer) bool {
	if c.caughtUp.Load() {
		r.extraHeartbeats = 0
	}
	allowed := maxMissedHeartbeats + r.extraHeartbeats
	if c.countSilentInterval() <= allowed {
		return false
	}
	if !c.caughtUp.Load() {
		r.extraHeartbeats = min(r.extraHeartbeats+allowed, int(wait.MaxTimeout/r.heartbeatInterval()))
	}
	return true
}

func (r *Reader) heartbeatInterval() time.Duration {
	if r.SlowHeartbeat {
		return slowHeartbeatInterval
	}
	return heartbeatInterval
}

// consumerConfig returns the config of an ephemeral push consumer that delivers to inbox.
func (r *Reader) consumerConfig(inbox string) natsjs.ConsumerConfig {
	config := natsjs.ConsumerConfig{
		Description:       ConsumerDescription,
		DeliverSubject:    inbox,
		AckPolicy:         natsjs.AckNonePolicy,
		FlowControl:       true,
		IdleHeartbeat:     r.heartbeatInterval(),
		InactiveThreshold: inactiveThreshold,
		MemoryStorage:     true,
		Replicas:          max(r.replicas, 1),
		// Otherwise the consumer would inherit its stream's limit, and be refused for having one.
		MaxAckPending: -1,
		HeadersOnly:   r.HeadersOnly,
		RateLimit:     8 * r.BytesPerSecond,
	}
	if len(r.Filters) == 1 {
		config.FilterSubject = r.Filters[0]
	} else {
		config.FilterSubjects = r.Filters
	}
	return config
}

// chooseStart sets where in the stream a new consumer starts. It returns ErrChanged if the stream
// now ends before the message that was read last.
func (r *Reader) chooseStart(ctx context.Context, config *natsjs.ConsumerConfig) error {
	if r.Restart != nil {
		r.LastSeq = 0
		if !r.AllRevisions {
			config.DeliverPolicy = natsjs.DeliverLastPerSubjectPolicy
			return nil
		}
	}
	if r.LastSeq == 0 {
		if r.StartSeq > 0 {
			config.DeliverPolicy = natsjs.DeliverByStartSequencePolicy
			config.OptStartSeq = r.StartSeq
		}
		return nil
	}

	ctx, stop := context.WithTimeout(ctx, apiTimeout)
	defer stop()
	info, err := Info(ctx, r.JetStream, r.Stream)
	if err != nil {
		return err
	}
	if info.State.LastSeq < r.LastSeq {
		return ErrChanged
	}
	// The last message is read a second time, to prove that this is still the same stream.
	config.DeliverPolicy = natsjs.DeliverByStartSequencePolicy
	config.OptStartSeq = r.LastSeq
	return nil
}
