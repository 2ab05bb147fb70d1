package jetstream

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"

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
	logger *slog.Logger

	maxMessageBytes int
	replicated      bool
	position        atomic.Uint64
}

// Open creates the log and the dead-letter stream if they are missing, and checks them if not.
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
	if config.Replicas < layout.Replicas || config.Storage != natsjs.FileStorage {
		logger.Warn("the log is less durable than asked for; change it with \"nats stream edit\"",
			"stream", config.Name, "replicas", config.Replicas, "storage", config.Storage.String())
	}
	if err := layout.openDeadStream(ctx, js); err != nil {
		return nil, err
	}
	return &Log{
		layout: layout, js: js, logger: logger,
		maxMessageBytes: int(config.MaxMsgSize), replicated: config.Replicas > 1,
	}, nil
}

// Check looks again for settings that are unsafe.
func (l *Log) Check(ctx context.Context) error {
	stream, err := l.js.Stream(ctx, l.layout.Names.LogStream())
	if err != nil {
		return err
	}
	_, err = l.layout.checkLog(&stream.CachedInfo().Config, l.js.Conn().MaxPayload())
	return err
}

// Partitions is how many the log has.
func (l *Log) Partitions() int { return l.layout.Partitions }

// MaxRecordBytes is the size of the largest record that the log takes, less its headers.
func (l *Log) MaxRecordBytes() int { return l.maxMessageBytes - 256 }

// Position is the sequence that Follow has come to.
func (l *Log) Position() uint64 { return l.position.Load() }

// Stored is one message of the log.
type Stored struct {
	Seq    uint64
	Time   int64
	Record bool
	// Target is empty for a record, and for an entry that concerns every subject.
	Target string
	Header nats.Header
	Data   []byte
}

// Follow reads the partitions from the start, in order, until the context ends. One consumer serves
// them all: with one each, the server would go through every message once for each partition.
func (l *Log) Follow(ctx context.Context, partitions []int, handle func(partition int, m Stored)) error {
	root, strays := l.layout.Names.Inner(""), l.layout.Names.Publish("")
	reader := follow.Reader{JetStream: l.js, Log: l.logger, Stream: l.layout.Names.LogStream()}
	if len(partitions) < l.Partitions() {
		for _, p := range partitions {
			reader.Filters = append(reader.Filters, l.layout.Names.InPartition(p, ">"))
			if p == 0 {
				reader.Filters = append(reader.Filters, strays+">")
			}
		}
	}
	reader.Handle = func(m follow.Message) {
		l.position.Store(m.Seq)
		if lostHeaders(m) {
			if m.Header = l.salvageHeaders(ctx, m.Seq); ctx.Err() != nil {
				return
			}
		}
		stored := Stored{Seq: m.Seq, Time: m.Time, Header: m.Header, Data: m.Data}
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
