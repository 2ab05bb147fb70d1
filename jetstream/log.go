package jetstream

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
)

// The token after the partition's number.
const (
	entryToken  = "in"  // followed by the target
	recordToken = "rec" // written by the owner, behind the fence
	everyToken  = "all" // an entry for every subject of the partition
)

// Log is the stream in which every schedule, cancel and record takes its place.
type Log struct {
	layout Layout
	js     natsjs.JetStream
	stream natsjs.Stream
	logger *slog.Logger

	bodies, index pageStream

	maxMessageBytes int
	replicated      bool
	deduplicates    atomic.Bool
}

// Open creates the log and the other streams if they are missing, and checks them if not.
func Open(ctx context.Context, js natsjs.JetStream, layout Layout, logger *slog.Logger) (*Log, error) {
	maxPayload := js.Conn().MaxPayload()
	stream, err := provision.Stream(ctx, js, layout.logConfig(maxPayload))
	if err != nil {
		return nil, err
	}
	config := stream.CachedInfo().Config
	if layout.Partitions, err = layout.checkLog(&config, maxPayload); err != nil {
		return nil, err
	}
	if _, err := layout.deadSpec().Open(ctx, js); err != nil {
		return nil, err
	}
	l := &Log{
		layout: layout, js: js, stream: stream, logger: logger,
		maxMessageBytes: int(config.MaxMsgSize), replicated: config.Replicas > 1,
	}
	l.deduplicates.Store(config.Duplicates >= minDuplicates)
	return l, l.openPageStreams(ctx, config.Replicas)
}

// Usage is how much the log holds.
type Usage struct {
	Created time.Time
	Last    uint64
	// Whole is set if nothing was ever taken out.
	Whole bool
	// Limited is set if the log has a limit, and Tight if it is near one.
	Limited, Tight bool
}

// Usage also fails if the log has been given settings that are unsafe.
func (l *Log) Usage(ctx context.Context) (Usage, error) {
	info, err := l.stream.Info(ctx)
	if err == nil {
		err = follow.RequireLeader(info)
	}
	if err != nil {
		return Usage{}, err
	}
	config, state := &info.Config, &info.State
	l.deduplicates.Store(config.Duplicates >= minDuplicates)
	_, err = l.layout.checkLog(config, l.js.Conn().MaxPayload())
	return Usage{
		Created: info.Created, Last: state.LastSeq, Whole: state.Msgs == state.LastSeq,
		Limited: config.MaxBytes > 0 || config.MaxMsgs > 0,
		Tight:   provision.IsNear(state.Bytes, config.MaxBytes) || provision.IsNear(state.Msgs, config.MaxMsgs),
	}, err
}

const minDuplicates = time.Minute

// Deduplicates reports whether the log would drop an entry that a request publishes again.
func (l *Log) Deduplicates() bool { return l.deduplicates.Load() }

// Name is the stream's.
func (l *Log) Name() string { return l.layout.Names.LogStream() }

// Streams names the three that are of use only together.
func (l *Log) Streams() string { return l.Name() + ", " + l.index.name + " and " + l.bodies.name }

// Partitions is how many the log has.
func (l *Log) Partitions() int { return l.layout.Partitions }

// MaxMessageBytes is the size of the largest message that the log takes, with its headers.
func (l *Log) MaxMessageBytes() int { return l.maxMessageBytes }

// MaxRecordBytes is the size of the largest record that the log takes, less its headers.
func (l *Log) MaxRecordBytes() int { return l.maxMessageBytes - 256 }

// EverySubject is where to publish an entry that concerns every subject of a partition.
func (l *Log) EverySubject(partition int) string {
	return l.layout.Names.InPartition(partition, everyToken)
}
