package jetstream

import (
	"context"
	"errors"
	"fmt"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// PageStore stores the checkpoints of all partitions, in two streams. One stream has the pages of
// message bodies. The other, the index stream, has all other pages and the manifests.
//
// OpenStreams returns it. Bodies, Index and Manifests each give access to one partition's part. A
// PageStore is safe for concurrent use.
//
// It is for the sidecar, and is not part of the public API.
type PageStore struct {
	js     natsjs.JetStream
	names  names.Deployment
	bodies pageStream
	index  pageStream
	// logStream is used only for its cached config, which has the log's number of replicas.
	logStream natsjs.Stream
}

// pageStream is one of the page store's two streams.
type pageStream struct {
	name   string
	stream natsjs.Stream
	// check checks the stream's own settings.
	check func(got *natsjs.StreamConfig) error
}

// openPageStore opens the two streams. A stream that is missing is created with as many replicas as
// the log has.
func openPageStore(ctx context.Context, js natsjs.JetStream, layout streams.Layout, log natsjs.Stream) (*PageStore, error) {
	layout.Replicas = log.CachedInfo().Config.Replicas
	s := &PageStore{js: js, names: layout.Names, logStream: log}
	return s, wait.Together(
		func() error { return s.bodies.open(ctx, js, bodyStreamSpec(layout)) },
		func() error { return s.index.open(ctx, js, indexStreamSpec(layout)) },
	)
}

func (p *pageStream) open(ctx context.Context, js natsjs.JetStream, spec provision.Spec) error {
	stream, err := spec.Open(ctx, js)
	*p = pageStream{name: spec.Config.Name, stream: stream, check: spec.Check}
	return err
}

// Bodies returns a partition's pages of message bodies.
func (s *PageStore) Bodies(partition int) Pages {
	return s.pages(s.bodies, partition, bodyToken)
}

// Index returns a partition's pages in the index stream: index pages, history pages, holds and the
// contents of checkpoints.
func (s *PageStore) Index(partition int) Pages {
	return s.pages(s.index, partition, indexToken)
}

func (s *PageStore) pages(in pageStream, partition int, token string) Pages {
	return Pages{
		js:         s.js,
		stream:     in.stream,
		streamName: in.name,
		root:       s.names.InPartition(partition, token+"."),
	}
}

// Manifests returns a partition's manifests.
func (s *PageStore) Manifests(partition int) Manifests {
	return Manifests{
		js:         s.js,
		stream:     s.index.stream,
		streamName: s.index.name,
		subject:    s.names.InPartition(partition, manifestToken),
	}
}

// HaveManifests reports for each of so many partitions whether it has a manifest. It takes one request.
func (s *PageStore) HaveManifests(ctx context.Context, partitions int) ([]bool, error) {
	stored, err := listSubjects(ctx, s.js, s.index.stream, s.names.Inner("*", manifestToken))
	have := make([]bool, partitions)
	for partition := range have {
		have[partition] = stored[s.names.InPartition(partition, manifestToken)] > 0
	}
	return have, err
}

// CheckConfig takes the config of one of the page store's two streams, and returns an error if that
// stream is less safe than the log. The log is not truncated while that is so.
func (s *PageStore) CheckConfig(got *natsjs.StreamConfig) error {
	check := s.bodies.check
	if got.Name == s.index.name {
		check = s.index.check
	}
	err := check(got)
	if err == nil {
		err = CheckReplicas(s.names, got, s.logStream.CachedInfo().Config.Replicas)
	}
	if err == nil {
		return nil
	}
	// The error is not wrapped, so that it does not match ErrUnusable: the sidecar can keep running.
	return errors.New(provision.Reason(err) + "; until then the log is not truncated")
}

// checkStreams fetches the current configs of both streams, and passes them to CheckConfig.
func (s *PageStore) checkStreams(ctx context.Context) error {
	for _, each := range []pageStream{s.bodies, s.index} {
		info, err := each.stream.Info(ctx)
		if err != nil {
			return fmt.Errorf("stream %s: %w", each.name, err)
		}
		if err := s.CheckConfig(&info.Config); err != nil {
			return err
		}
	}
	return nil
}
