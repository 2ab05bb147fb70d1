package jetstream

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
)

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
