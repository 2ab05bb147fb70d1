package follow

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// A consumer reads its own server's replica. After a restart or a cut, that replica can be minutes behind the leader,
// and the consumer goes on sending heartbeats as if there were nothing to read. This file finds that out.

const (
	// The replica is checked at the first heartbeats of a consumer, at the first after a run of messages, and then
	// whenever the consumer has sent only heartbeats for a long time.
	earlyChecks        = 2
	heartbeatsPerCheck = 20
	// maxReplicaLag is how long after the leader a replica may store a message.
	maxReplicaLag = 250 * time.Millisecond
)

var (
	errBehind = errors.New("the consumer's replica is behind the leader")
	// errOtherStart means that a consumer did not begin with the message that was read last.
	errOtherStart = errors.New("the consumer began with another message")
)

// IsBehind reports whether a stream's leader says that the replica on a server is not current.
func IsBehind(info *natsjs.StreamInfo, server string) bool {
	return info.Cluster != nil && slices.ContainsFunc(info.Cluster.Replicas, func(replica *natsjs.PeerInfo) bool {
		return replica.Name == server && !replica.Current
	})
}

// noteIdle takes a heartbeat that says that the consumer has nothing to send. The caller holds c.mu.
func (c *consumer) noteIdle() {
	c.idleHeartbeats++
	if c.inCluster && (c.checksLeft > 0 || c.idleHeartbeats%heartbeatsPerCheck == 0) {
		c.checksLeft = max(c.checksLeft-1, 0)
		c.wantsCheck.Raise()
	}
}

// startChecking starts the goroutine that calls checkReplica, which must not hold up the Reader during an election.
func (c *consumer) startChecking(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var checking sync.WaitGroup
	checking.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-c.wantsCheck:
				c.checkReplica(ctx)
			}
		}
	})
	return func() {
		cancel()
		checking.Wait()
	}
}

// checkReplica fails the consumer if the leader has had a message for it for a while, which it has not sent. A check
// that gets no answer proves nothing.
func (c *consumer) checkReplica(ctx context.Context) {
	r := c.reader
	c.mu.Lock()
	received, next := c.received, max(r.LastSeq+1, c.startSeq)
	c.mu.Unlock()

	ctx, stop := context.WithTimeout(ctx, apiTimeout)
	defer stop()
	info, err := Info(ctx, r.JetStream, r.Stream)
	if err != nil || !IsBehind(info, c.server) {
		return
	}
	isOverdue := func(filter string) bool {
		msg, err := getOnce(ctx, r.JetStream, r.Stream, Query{NextOn: filter, Seq: next})
		return err == nil && msg.Seq != 0 && info.TimeStamp.Sub(msg.Time) > maxReplicaLag
	}
	filters := r.Filters
	if len(filters) == 0 {
		filters = []string{">"}
	}
	if !slices.ContainsFunc(filters, isOverdue) {
		return
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.received == received && !c.closed {
		c.closed = true
		c.failed <- errBehind
	}
}

// explainOtherStart asks the leader whether the stream has changed, because a replica that is behind can also lack the
// message that was read last.
func (r *Reader) explainOtherStart(ctx context.Context) error {
	last, err := Get(ctx, r.JetStream, r.Stream, Query{Seq: r.LastSeq})
	if err != nil {
		return err
	}
	if last.Seq == r.LastSeq && last.Time.UnixNano() == r.LastTime {
		return errBehind
	}
	// The stream may have been truncated while the consumer waited for its replica. Verify has a better error for that.
	if r.Verify != nil {
		if err := r.Verify(ctx, r.LastSeq); err != nil {
			return err
		}
	}
	return ErrChanged
}
