package streams

import (
	"errors"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/reading"
	"github.com/nats-delayer/delayer/internal/wire/source"
)

// This file has the data types of jetstream.Sources. An origin is the user's stream that a source reads.

// ErrDenied means that the sidecar's login may not make a request about an origin.
var ErrDenied = errors.New("the sidecar's permissions do not allow it")

// Copying is a JetStream source in the log's config.
type Copying struct {
	Stream, Filter string
	// Destination is the subject that a copy is published to, in the syntax of a subject transform.
	Destination string
	// Generation tells this JetStream source from earlier ones with the same filter and destination. The
	// server would otherwise go on from where those stopped, and not from the start that it is given.
	Generation uint64
}

// GenerationFilter returns a second filter for the JetStream source, which has the generation in it and
// matches no message. Generation zero has none.
func (c Copying) GenerationFilter() string {
	if c.Generation == 0 {
		return ""
	}
	filter := reading.GenerationPrefix + strconv.FormatUint(c.Generation, 10)
	if names.Match(c.Filter, filter) {
		return filter + "._" // The server refuses filters that overlap.
	}
	return filter
}

// Name returns how the server names the JetStream source in its copies.
func (c Copying) Name(identity string) model.ReadingName {
	name := model.ReadingName{Stream: c.Stream, Filters: c.Filter, Destinations: c.Destination, Identity: identity}
	if c.Generation != 0 {
		name.Filters += "\f" + c.GenerationFilter()
		name.Destinations += "\f>"
	}
	return name
}

// SourcesConfig is what the log's config says about its sources.
type SourcesConfig struct {
	// Sources are in the log's metadata.
	Sources []source.Source
	// Version is that of the readings when the config was last changed. The first release leaves it zero.
	Version uint64
	// Starts has the JetStream sources. The server begins after the given sequence if it has no position.
	Starts map[Copying]uint64
}

// Progress is the server's report on a JetStream source.
type Progress struct {
	// Seq is the origin's sequence of the last copy, or zero if the server does not know it.
	Seq uint64
	// Lag is about how many messages wait after that one.
	Lag uint64
	// Active is set if the server has just heard from the origin.
	Active bool
	Error  string
	// NoTier is set if the server will never copy, because the account refuses the consumer with one replica that
	// the server uses for it.
	NoTier bool
}

// SourcedLog is the state of the log and of its sources, at one moment.
type SourcedLog struct {
	SourcesConfig
	Progress          map[Copying]Progress
	FirstSeq, LastSeq uint64
	LastTime          int64
	// Server names the only server that has the log. It is empty if the log has replicas.
	Server string
	// Closed is set while the log is closed to publishers. The server copies nothing then.
	Closed bool
}

// LogHeaders is a message of the log, without its body.
type LogHeaders struct {
	Seq  uint64
	Time int64
	// Partition is -1 if the message is in no partition.
	Partition int
	// Target is empty unless the message is an entry for one subject.
	Target string
	Header nats.Header
}

// Origin is the state of an origin. Its times are in Unix nanoseconds, and zero if there is none.
type Origin struct {
	// Identity differs for each stream that has had the name, and for each restore.
	Identity string
	Created  int64
	// Server names the only server that has the stream. It is empty if the stream has replicas.
	Server string
	// Subjects match every message in the stream.
	Subjects []string
	// BeginsAfter is the sequence before the first that the stream has ever used.
	BeginsAfter         uint64
	FirstSeq, LastSeq   uint64
	FirstTime, LastTime int64
	// HasHoles is set if messages between the first and the last have been removed.
	HasHoles bool
	// Compacts is set if the stream makes such holes by itself, as a KV bucket does.
	Compacts bool
}

// OriginMessage is a message of an origin. A Seq of zero means that there is no such message.
type OriginMessage struct {
	Seq     uint64
	Time    int64
	Subject string
	Header  nats.Header
	Data    []byte
	// HeaderBytes is the size of the headers as they are stored.
	HeaderBytes int
}

// Range is the sequences from First through Last. Its JSON is stored.
type Range struct {
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
}

// ListQuery asks which messages that match a filter lie in some ranges of an origin.
type ListQuery struct {
	Stream, Filter string
	// Ranges are in order, and there is at least one.
	Ranges []Range
	// Limit is about the most messages to return.
	Limit int
}

// Listed is a message in a Listing.
type Listed struct {
	Seq     uint64
	Subject string
}

// Listing answers a ListQuery for the sequences up to UpTo.
type Listing struct {
	Messages []Listed
	UpTo     uint64
}
