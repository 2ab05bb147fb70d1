package jetstream

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
)

const (
	// minLogDuplicateWindow is the shortest duplicate window with which a request can safely publish
	// its entry a second time.
	minLogDuplicateWindow = time.Minute

	// recordHeaderBytes is the space that is left for a record's headers.
	recordHeaderBytes = 256

	// attemptTimeout bounds a request that is retried, or has a fallback, if it gets no answer.
	attemptTimeout = time.Second
	// storeTimeout is the usual timeout of a request that can keep the server busy, such as a purge or a listing.
	storeTimeout = 10 * time.Second
)

// Log is the stream that puts every entry and every record of a deployment in one order.
//
// OpenStreams returns it. An instance follows its partitions with Read. A partition's owner writes
// a record with AppendNoAck, and calls AppendWithAck if the record does not come back in time.
// Truncate and TruncatePartition remove the messages that checkpoints have made unnecessary. A Log
// is safe for concurrent use.
//
// It is for the sidecar, and is not part of the public API.
type Log struct {
	js     natsjs.JetStream
	stream natsjs.Stream
	// layout has the number of partitions that the stream really has.
	layout streams.Layout
	// pages is used only to check that it is safe to truncate the log.
	pages  *PageStore
	logger *slog.Logger

	// maxMessageBytes is as the stream had it when it was opened.
	maxMessageBytes int

	// These two are as of the last call of State.
	deduplicates atomic.Bool
	replicated   atomic.Bool
	closed       atomic.Bool
	// editing is held from reading the log's config until the edited config is stored.
	editing sync.Mutex
}

// Name returns the name of the log's stream.
func (l *Log) Name() string { return l.layout.Names.LogStream() }

// StreamNames names the log and the page store's two streams, for use in an error. The three are
// only useful together, so they must be restored or deleted together.
func (l *Log) StreamNames() string {
	d := l.layout.Names
	return d.LogStream() + ", " + d.IndexStream() + " and " + d.PagesStream()
}

// Partitions returns the number of partitions.
func (l *Log) Partitions() int { return l.layout.Partitions }

// MaxMessageBytes returns the size of the largest message that the log accepts, headers included.
func (l *Log) MaxMessageBytes() int { return l.maxMessageBytes }

// MaxRecordBytes returns the size of the largest encoded record that the log accepts.
func (l *Log) MaxRecordBytes() int { return l.maxMessageBytes - recordHeaderBytes }

// PartitionWideSubject returns the subject to publish to for an entry that applies to every subject
// of a partition, such as an admin command.
func (l *Log) PartitionWideSubject(partition int) string {
	return l.layout.Names.InPartition(partition, partitionWideToken)
}

func (l *Log) recordSubject(partition int) string {
	return l.layout.Names.InPartition(partition, recordToken)
}

// partitionFilter returns the filter that matches all of a partition's entries and records.
func (l *Log) partitionFilter(partition int) string {
	return l.layout.Names.InPartition(partition, ">")
}

// Deduplicates reports whether the log would drop an entry that a request publishes a second time.
// The answer is as of the last call of State.
func (l *Log) Deduplicates() bool { return l.deduplicates.Load() }

// noteConfig remembers the settings that an operator may change under a running sidecar.
func (l *Log) noteConfig(config *natsjs.StreamConfig) {
	l.deduplicates.Store(config.Duplicates >= minLogDuplicateWindow)
	l.replicated.Store(config.Replicas > 1)
}

// State asks the stream's leader for the log's state, and checks the log's settings again. If they
// have become unsafe, it returns the state together with an error that matches
// provision.ErrUnusable.
func (l *Log) State(ctx context.Context) (streams.LogState, error) {
	info, err := l.stream.Info(ctx)
	if err != nil {
		return streams.LogState{}, err
	}
	if err := follow.RequireLeader(info); err != nil {
		return streams.LogState{}, err
	}
	info, isClosed := AsOpen(l.layout.Names, info)
	config := &info.Config
	l.noteConfig(config)

	nearByteLimit := provision.IsNearLimit(info.State.Bytes, config.MaxBytes)
	nearMessageLimit := provision.IsNearLimit(info.State.Msgs, config.MaxMsgs)
	state := streams.LogState{
		Created:        info.Created,
		LastSeq:        info.State.LastSeq,
		NothingRemoved: info.State.Msgs == info.State.LastSeq,
		HasLimit:       config.MaxBytes > 0 || config.MaxMsgs > 0,
		NearLimit:      nearByteLimit || nearMessageLimit,
		Closed:         isClosed,
	}
	return state, checkLog(config, l.layout, l.js.Conn().MaxPayload())
}

// End returns the sequence of the newest message in the whole log.
func (l *Log) End(ctx context.Context) (uint64, error) {
	info, err := follow.Info(ctx, l.js, l.Name())
	if err != nil {
		return 0, err
	}
	return info.State.LastSeq, nil
}

// Last returns the sequence of the newest entry for a target, or 0 if there is none. With an empty
// target, it returns the sequence of the partition's newest entry or record. The stream's leader
// answers, so the result covers every such message that was acknowledged before the call.
func (l *Log) Last(ctx context.Context, partition int, target string) (uint64, error) {
	if target == "" {
		return l.lastOn(ctx, l.partitionFilter(partition))
	}
	return l.lastOn(ctx, l.layout.Names.InPartition(partition, entryToken+"."+target))
}

// LastRecord returns the sequence of a partition's newest record, or 0 if there is none.
func (l *Log) LastRecord(ctx context.Context, partition int) (uint64, error) {
	return l.lastOn(ctx, l.recordSubject(partition))
}

func (l *Log) lastOn(ctx context.Context, subject string) (uint64, error) {
	msg, err := follow.Get(ctx, l.js, l.Name(), follow.Query{LastOn: subject})
	return msg.Seq, err
}

// Has reports whether the log has a message with this sequence and this timestamp. The timestamp
// tells this log from a log that was deleted or restored, and has reused the sequence.
func (l *Log) Has(ctx context.Context, seq uint64, timestamp int64) (bool, error) {
	msg, err := follow.Get(ctx, l.js, l.Name(), follow.Query{Seq: seq})
	return msg.Seq == seq && msg.Time.UnixNano() == timestamp, err
}
