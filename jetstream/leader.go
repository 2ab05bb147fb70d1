package jetstream

import (
	"context"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/election"
)

// Replicated reports whether the log has more than one replica, and so can have a leader that was
// replaced without knowing it. The answer is as of the last call of State.
func (l *Log) Replicated() bool { return l.replicated.Load() }

// ConfirmLeader returns nil once a majority of the log's replicas has followed its leader after this
// call, and the leader has applied all that was acknowledged before. A leader that is cut off goes on
// answering reads for 10 s, but never answers this. ConfirmLeader waits through an election.
//
// It asks for a purge that removes nothing: its filter matches no message, and no sequence is below
// 1. The replicas must agree on a purge as they do on a publish. But a purge leaves nothing in the
// log for a replay to read, and it works while the log is full or closed.
func (l *Log) ConfirmLeader(ctx context.Context) error {
	nothing := natsjs.WithPurgeSubject(l.layout.Names.Inner("nothing"))
	_, err := election.Await(ctx, l.js, l.Name(), func(ctx context.Context) (struct{}, error) {
		return struct{}{}, l.stream.Purge(ctx, nothing, natsjs.WithPurgeSequence(1))
	})
	return err
}
