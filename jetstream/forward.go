package jetstream

import (
	"context"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/source"
)

//go:fix inline
type (
	Stored = streams.LogMessage
	Page   = streams.PageID
	Filed  = streams.StoredManifest
	Route  = streams.Route
	Parcel = streams.Outgoing
	Search = streams.SearchResult
)

var (
	ErrMissing      = streams.ErrPageMissing
	ErrReaderBehind = streams.ErrReaderBehind
)

type Layout streams.Layout

func (l Layout) Specs(maxPayload int64) []provision.Spec { return Specs(streams.Layout(l), maxPayload) }

func (l Layout) CheckReplicas(got *natsjs.StreamConfig, ofLog int) error {
	return CheckReplicas(l.Names, got, ofLog)
}

func Open(ctx context.Context, js natsjs.JetStream, layout Layout, logger *slog.Logger) (*Log, error) {
	log, _, _, err := OpenStreams(ctx, js, streams.Layout(layout), logger)
	return log, err
}

type Store struct {
	Bodies, Index Pages
	Manifests     Manifests
}

func (l *Log) Store(partition int) Store {
	return Store{l.pages.Bodies(partition), l.pages.Index(partition), l.pages.Manifests(partition)}
}

func (l *Log) CheckPages(got *natsjs.StreamConfig) error { return l.pages.CheckConfig(got) }

func (l *Log) LessDurable(ctx context.Context) []string { return LessDurable(ctx, l.js, l.layout) }

func (l *Log) sources() *Sources {
	return &Sources{js: l.js, names: l.layout.Names, logStream: l.stream, maxMessageBytes: l.maxMessageBytes}
}

func (l *Log) Sources(ctx context.Context) ([]source.Source, error) { return l.sources().List(ctx) }

func (l *Log) SetSources(ctx context.Context, sources []source.Source, announce func([]source.Source) error) error {
	return l.sources().Set(ctx, sources, announce)
}

func (l *Log) SourceStates(ctx context.Context) ([]api.Source, error) { return l.sources().States(ctx) }

//go:fix inline
func (l *Log) Offer(partition int, after uint64, record []byte) time.Duration {
	return l.AppendNoAck(partition, after, record)
}

//go:fix inline
func (l *Log) Append(ctx context.Context, partition int, after uint64, record []byte, trouble func(error)) error {
	return l.AppendWithAck(ctx, partition, after, record, trouble)
}

//go:fix inline
func (l *Log) Cut(ctx context.Context, before uint64) error { return l.Truncate(ctx, before) }

//go:fix inline
func (l *Log) CutPartition(ctx context.Context, partition int, position, lastRecord uint64) error {
	return l.TruncatePartition(ctx, partition, position, lastRecord)
}

//go:fix inline
func (l *Log) EverySubject(partition int) string { return l.PartitionWideSubject(partition) }

//go:fix inline
func (l *Log) Streams() string { return l.StreamNames() }

type Usage struct {
	Created               time.Time
	Last                  uint64
	Whole, Limited, Tight bool
}

func (l *Log) Usage(ctx context.Context) (Usage, error) {
	s, err := l.State(ctx)
	return Usage{s.Created, s.LastSeq, s.NothingRemoved, s.HasLimit, s.NearLimit}, err
}

type Reading struct {
	Partitions []int
	After      uint64
	Stamp      int64
	Verify     func(ctx context.Context, lastSeq uint64) error
	Doubt      func(made time.Time) bool
	Handle     func(partition int, m streams.LogMessage)
}

func (l *Log) Follow(ctx context.Context, r Reading) error {
	return l.Read(ctx, streams.ReadOptions{
		Partitions: r.Partitions, AfterSeq: r.After, AfterTime: r.Stamp, Verify: r.Verify, MustRecreate: r.Doubt, Handle: r.Handle,
	})
}

type Routes struct {
	*RouteCache
	*Searcher
}

func NewRoutes(js natsjs.JetStream) *Routes {
	cache := NewRouteCache(private.Key{}, js)
	return &Routes{cache, NewSearcher(private.Key{}, js, cache)}
}

//go:fix inline
func NewSender(like *nats.Conn, logger *slog.Logger) (*Sender, error) {
	return ConnectSender(private.Key{}, like, logger)
}
