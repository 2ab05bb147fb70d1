package jetstream

import (
	"context"
	"log/slog"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
)

// OpenStreams opens the log, the dead-letter stream and the page store's two streams. It creates
// each stream that is missing, and checks the settings of each stream that exists.
//
// It is for the sidecar, and is not part of the public API.
func OpenStreams(
	ctx context.Context, js natsjs.JetStream, layout streams.Layout, logger *slog.Logger,
) (*Log, *PageStore, *Sources, error) {
	logStream, err := logSpec(layout, js.Conn().MaxPayload()).Open(ctx, js)
	if err != nil {
		return nil, nil, nil, err
	}
	config := logStream.CachedInfo().Config
	layout.Partitions = partitionsOf(&config)

	if _, err := deadLetterSpec(layout.Names, layout.Replicas).Open(ctx, js); err != nil {
		return nil, nil, nil, err
	}
	pages, err := openPageStore(ctx, js, layout.Names, logStream)
	if err != nil {
		return nil, nil, nil, err
	}

	log := &Log{
		js:              js,
		stream:          logStream,
		layout:          layout,
		pages:           pages,
		logger:          logger,
		maxMessageBytes: int(config.MaxMsgSize),
		replicated:      config.Replicas > 1,
	}
	log.noteDuplicateWindow(config.Duplicates)
	sources := &Sources{js: js, names: layout.Names, logStream: logStream, maxMessageBytes: log.maxMessageBytes}
	return log, pages, sources, nil
}

// LessDurable returns the names of the deployment's streams that have fewer replicas than the
// layout asks for, or that are stored in memory. It includes the buckets' streams, and skips any
// stream that it cannot read.
//
// It is for the sidecar, and is not part of the public API.
func LessDurable(ctx context.Context, js natsjs.JetStream, layout streams.Layout) []string {
	d := layout.Names
	all := []string{
		d.LogStream(),
		d.PagesStream(),
		d.IndexStream(),
		d.DeadStream(),
		provision.BucketNamed(js, d.CancelBucket()).Stream,
		provision.BucketNamed(js, d.ControlBucket()).Stream,
	}
	var lessDurable []string
	for _, name := range all {
		stream, err := js.Stream(ctx, name)
		if err != nil {
			continue
		}
		config := stream.CachedInfo().Config
		if config.Replicas < layout.Replicas || config.Storage != natsjs.FileStorage {
			lessDurable = append(lessDurable, name)
		}
	}
	return lessDurable
}
