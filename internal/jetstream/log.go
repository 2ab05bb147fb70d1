package jetstream

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/follow"
	"github.com/nats-delayer/delayer/internal/provision"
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

// MaxRecordBytes is the size of the largest record that the log takes, less its headers.
func (l *Log) MaxRecordBytes() int { return l.maxMessageBytes - 256 }

// Stored is one message of the log.
type Stored struct {
	Seq    uint64
	Time   int64
	Record bool
	// Target is empty for a record, and for an entry that concerns every subject.
	Target string
	Header nats.Header
	Data   []byte
	// Size is about the bytes that it takes.
	Size int
}

// Reading says what to follow.
type Reading struct {
	Partitions []int
	// After and Stamp are the sequence and the timestamp of the message to start after, if any.
	After uint64
	Stamp int64
	// A consumer passes over a cut without a word. Cut spares the consumers that it can reach, and
	// these two, as in follow.Reader, see to those that are new or were out of reach.
	Verify func(ctx context.Context, lastSeq uint64) error
	Doubt  func(made time.Time) bool
	Handle func(partition int, m Stored)
}

// Follow reads the partitions in order, until the context ends. One consumer serves them all: with
// one each, the server would go through every message once for each partition.
func (l *Log) Follow(ctx context.Context, r Reading) error {
	root, strays, handle := l.layout.Names.Inner(""), l.layout.Names.Publish(""), r.Handle
	reader := follow.Reader{JetStream: l.js, Log: l.logger, Stream: l.Name(), LastSeq: r.After, LastTime: r.Stamp, Verify: r.Verify, Doubt: r.Doubt}
	if len(r.Partitions) < l.Partitions() {
		for _, p := range r.Partitions {
			reader.Filters = append(reader.Filters, l.layout.Names.InPartition(p, ">"))
			if p == 0 {
				reader.Filters = append(reader.Filters, strays+">")
			}
		}
	}
	reader.Handle = func(m follow.Message) {
		if lostHeaders(m) {
			if m.Header = l.salvageHeaders(ctx, m.Seq); ctx.Err() != nil {
				return
			}
		}
		stored := Stored{Seq: m.Seq, Time: m.Time, Header: m.Header, Data: m.Data, Size: m.Size()}
		// The server does not transform a subject with a literal * or >. Partition 0 refuses those.
		if target, isStray := strings.CutPrefix(m.Subject, strays); isStray {
			stored.Target = target
			handle(0, stored)
			return
		}
		number, rest, _ := strings.Cut(strings.TrimPrefix(m.Subject, root), ".")
		if partition, err := strconv.Atoi(number); err == nil && strconv.Itoa(partition) == number {
			_, stored.Target, _ = strings.Cut(rest, ".")
			stored.Record = rest == recordToken
			handle(partition, stored)
		}
	}
	return reader.Run(ctx)
}

// EverySubject is where to publish an entry that concerns every subject of a partition.
func (l *Log) EverySubject(partition int) string {
	return l.layout.Names.InPartition(partition, everyToken)
}
