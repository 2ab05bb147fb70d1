package jetstream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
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
	ctx, stop := wait.Timeout(ctx, "looking for the streams", storeTimeout)
	defer stop()
	all := streamNames(js, d)
	// The log is nearly always there, so the others are asked for only if it is not.
	for _, group := range [][]string{all[:1], all[1:]} {
		for _, found := range lookUpStreams(ctx, js, group) {
			switch {
			case errors.Is(found.err, natsjs.ErrStreamNotFound):
			case found.err != nil:
				return nil, fmt.Errorf("stream %s: %w", found.name, found.err)
			case !provision.IsHandMadeBucket(&found.stream.CachedInfo().Config):
				return found.stream, nil
			}
		}
	}
	return nil, natsjs.ErrStreamNotFound
}

// foundStream is the result of asking for a stream by its name.
type foundStream struct {
	name   string
	stream natsjs.Stream
	err    error
}

// lookUpStreams asks for several streams at once.
func lookUpStreams(ctx context.Context, js natsjs.JetStream, wanted []string) []foundStream {
	found := make([]foundStream, len(wanted))
	var lookups sync.WaitGroup
	for i, name := range wanted {
		lookups.Go(func() {
			stream, err := js.Stream(ctx, name)
			found[i] = foundStream{name: name, stream: stream, err: err}
		})
	}
	lookups.Wait()
	return found
}

// LessDurable returns the names of the deployment's streams that have fewer replicas than the
// layout asks for, or that are stored in memory. It includes the buckets' streams, and skips any
// stream that it cannot read.
//
// It is for the sidecar, and is not part of the public API.
func LessDurable(ctx context.Context, js natsjs.JetStream, layout streams.Layout) []string {
	var lessDurable []string
	for _, found := range lookUpStreams(ctx, js, streamNames(js, layout.Names)) {
		if found.err != nil {
			continue
		}
		config := found.stream.CachedInfo().Config
		if config.Replicas < layout.Replicas || config.Storage != natsjs.FileStorage {
			lessDurable = append(lessDurable, found.name)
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
