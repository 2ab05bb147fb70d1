package jetstream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// peerWait is how long a new deployment waits for a cluster's third server.
const peerWait = 15 * time.Second

// ChooseReplicas returns the number of replicas for the streams and buckets that are missing. That is
// the layout's number if it has one, and otherwise the number that the deployment already has.
//
// For a new deployment, ChooseReplicas finds the number by creating the log: three on a cluster, and
// one on a single server. It may wait for peerWait, so do not give it a context with a short timeout.
// It logs a warning if it chooses fewer than three on a cluster.
//
// It is for the sidecar, and is not part of the public API.
func ChooseReplicas(ctx context.Context, js natsjs.JetStream, layout streams.Layout, logger *slog.Logger) (int, error) {
	if layout.Replicas > 0 {
		return layout.Replicas, nil
	}
	stream, err := firstExisting(ctx, js, layout.Names)
	if errors.Is(err, natsjs.ErrStreamNotFound) {
		stream, err = provision.OpenReplicated(ctx, js, logConfig(layout, js.Conn().MaxPayload()), peerWait, logger)
	}
	if err != nil {
		return 0, err
	}
	info := stream.CachedInfo()
	if provision.IsClustered(info) && info.Config.Replicas < provision.ClusterReplicas {
		logger.Warn(`the deployment has fewer than 3 replicas on a cluster, so it stops if one server does; `+
			`"delayer doctor" gives the fix, and --replicas accepts the number`, "replicas", info.Config.Replicas)
	}
	return info.Config.Replicas, nil
}

// firstExisting returns the first of a deployment's streams that exists, or natsjs.ErrStreamNotFound.
// It skips a bucket that a user has made by hand, as that says nothing about the deployment.
func firstExisting(ctx context.Context, js natsjs.JetStream, d names.Deployment) (natsjs.Stream, error) {
	ctx, stop := context.WithTimeout(ctx, storeTimeout)
	defer stop()
	for _, name := range streamNames(js, d) {
		stream, err := js.Stream(ctx, name)
		if errors.Is(err, natsjs.ErrStreamNotFound) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("stream %s: %w", name, err)
		}
		if !provision.IsHandMadeBucket(&stream.CachedInfo().Config) {
			return stream, nil
		}
	}
	return nil, natsjs.ErrStreamNotFound
}

// LessDurable returns the names of the deployment's streams that have fewer replicas than the
// layout asks for, or that are stored in memory. It includes the buckets' streams, and skips any
// stream that it cannot read.
//
// It is for the sidecar, and is not part of the public API.
func LessDurable(ctx context.Context, js natsjs.JetStream, layout streams.Layout) []string {
	var lessDurable []string
	for _, name := range streamNames(js, layout.Names) {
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

// streamNames lists the deployment's streams, beginning with the log and ending with the buckets.
func streamNames(js natsjs.JetStream, d names.Deployment) []string {
	return []string{
		d.LogStream(),
		d.PagesStream(),
		d.IndexStream(),
		d.DeadStream(),
		provision.BucketNamed(js, d.CancelBucket()).Stream,
		provision.BucketNamed(js, d.ControlBucket()).Stream,
	}
}
