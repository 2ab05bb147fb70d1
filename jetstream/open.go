package jetstream

import (
	"context"
	"log/slog"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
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

	var pages *PageStore
	err = wait.Together(
		func() error {
			_, err := deadLetterSpec(layout).Open(ctx, js)
			return err
		},
		func() (err error) {
			pages, err = openPageStore(ctx, js, layout, logStream)
			return err
		},
	)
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
	}
	log.noteConfig(&config)
	return log, pages, &Sources{log: log}, nil
}
