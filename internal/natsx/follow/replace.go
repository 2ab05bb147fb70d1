package follow

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/election"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
)

// In a cluster, a consumer lives on any one of its stream's servers, and dies with it. No notice of that reaches a
// reader that is connected to another server. This file finds out quickly, and gets the next consumer created.

const (
	// askAfter is how long a message or a heartbeat may be overdue before the Reader asks whether its consumer is there.
	askAfter = 100 * time.Millisecond

	// The cluster may give a new consumer to a server that has just died, and then nothing answers. So a Reader whose
	// last consumer took less than half of quickTimeout to create makes quickTries tries with that timeout.
	quickTimeout = 250 * time.Millisecond
	quickTries   = 4
)

// A consumer subscribes to its subjects for flow control, and ignores a message there that it has not asked for. So
// such a question gets no reply from a live consumer, and "no responders" once its server has stopped. That takes no
// request to the JetStream API. These are the last tokens of the questions.
const (
	// testQuestion is asked when the consumer is first heard from. "No responders" then means that questions do not
	// reach it, as across some imports.
	testQuestion = "test"
	realQuestion = "there"
)

var errGone = errors.New("the consumer is gone")

// noteHeard notes that the consumer has sent something. The caller holds c.mu.
func (c *consumer) noteHeard(isStored bool) {
	c.silentIntervals = 0
	if !c.inCluster {
		return
	}
	if c.lastHeard.IsZero() {
		c.takesQuestions = true
		c.ask(testQuestion)
	}
	now := time.Now()
	c.isBusy = isStored && now.Sub(c.lastHeard) < askAfter
	c.lastHeard = now
	if isStored {
		c.idleHeartbeats = 0
	}
	if c.isBusy {
		c.checksLeft = earlyChecks
	}
}

// askIfOverdue asks whether the consumer is there, if a run of messages has broken off or a heartbeat is late. It
// returns when to call it again.
func (c *consumer) askIfOverdue() (next time.Duration) {
	// A slow handler does not mean that the server is silent.
	if !c.mu.TryLock() {
		return askAfter
	}
	defer c.mu.Unlock()
	interval := c.reader.heartbeatInterval()
	if !c.takesQuestions {
		return interval
	}
	allowed := askAfter
	if !c.isBusy {
		allowed += interval
	}
	if left := allowed - time.Since(c.lastHeard); left > 0 {
		return left
	}
	c.ask(realQuestion)
	return askAfter
}

func (c *consumer) ask(question string) {
	subject := "$JS.FC." + c.reader.Stream + "." + c.name + "." + question
	_ = c.reader.JetStream.Conn().PublishRequest(subject, c.inbox, nil) // A lost question only costs time.
}

// onNoResponders takes the reply to a question. The caller holds c.mu.
func (c *consumer) onNoResponders(reply *nats.Msg) error {
	if c.takesQuestions && strings.HasSuffix(reply.Header.Get(natsjs.SubjectHeader), "."+realQuestion) {
		return errGone
	}
	c.takesQuestions = false
	return nil
}

// createTimeout returns the context for one try to create a consumer.
func (r *Reader) createTimeout(ctx context.Context) (_ context.Context, stop func()) {
	if r.quickTriesLeft > 0 && election.Possible(r.JetStream) {
		r.quickTriesLeft--
		return context.WithTimeout(ctx, quickTimeout)
	}
	// The server counts the messages that match before it answers, which takes seconds if it has millions of subjects.
	return wait.Timeout(ctx, fmt.Sprint("creating a consumer of ", r.Stream, r.Filters), apiTimeout)
}

// noteCreated notes how long the server took to create a consumer.
func (r *Reader) noteCreated(took time.Duration) {
	r.quickTriesLeft = 0
	if took < quickTimeout/2 {
		r.quickTriesLeft = quickTries
	}
}

// awaitClusterLeader waits until the cluster has the leader that creates consumers, which is elected apart from any
// stream's. It asks to delete a consumer that does not exist, because only that leader answers, and every reader's
// login may ask.
func (r *Reader) awaitClusterLeader(ctx context.Context) error {
	answered := election.Poll(ctx, func(ctx context.Context) bool {
		err := r.JetStream.DeleteConsumer(ctx, r.Stream, rand.Text())
		return ctx.Err() == nil && !election.Explains(err)
	})
	if !answered {
		return fmt.Errorf("waiting for the cluster to elect the leader that creates consumers: %w", ctx.Err())
	}
	return nil
}

// deleteLater asks the server to delete a consumer whose own server may be gone, and so does not wait for an answer.
func deleteLater(js natsjs.JetStream, stream, name string) {
	subject := provision.APIPrefix(js) + "CONSUMER.DELETE." + stream + "." + name
	_ = js.Conn().PublishRequest(subject, js.Conn().NewInbox(), nil) // The server also removes it by itself.
}
