package provision

import (
	"context"
	"errors"
	"log/slog"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wait"
)

const (
	// ClusterReplicas is the default number of replicas on a cluster. It is the lowest number with
	// which a stream keeps working while one of its servers is down.
	ClusterReplicas = 3
	// MaxReplicas is the highest number of replicas that JetStream allows.
	MaxReplicas = 5

	// createTimeout bounds one request to create a stream.
	createTimeout = 10 * time.Second
)

// replicaRefusalError is a refusal to create a stream that fewer replicas might avoid.
type replicaRefusalError struct {
	error
	code natsjs.ErrorCode
}

func (e replicaRefusalError) Unwrap() error { return e.error }

// IsReplicaRefusal reports whether a stream that could not be created might be created with fewer
// replicas.
func IsReplicaRefusal(err error) bool {
	return errors.As(err, &replicaRefusalError{})
}

// OpenReplicated opens a stream. If the stream is missing, OpenReplicated creates it with
// ClusterReplicas, or with as many replicas as JetStream allows if that is fewer.
//
// A client cannot count the servers of a JetStream, which may be behind a leaf node or in another
// account. So OpenReplicated asks for the replicas, and goes by the refusal. A cluster that is still
// forming refuses just as a small cluster does, so it is given peerWait to find more servers.
func OpenReplicated(
	ctx context.Context, js natsjs.JetStream, config natsjs.StreamConfig, peerWait time.Duration, logger *slog.Logger,
) (natsjs.Stream, error) {
	config.Replicas = ClusterReplicas
	backoff := wait.Backoff{Min: 100 * time.Millisecond, Max: time.Second}
	var waitingSince time.Time
	for {
		attempt, stop := context.WithTimeout(ctx, createTimeout)
		stream, err := OpenStream(attempt, js, config)
		stop()
		var refusal replicaRefusalError
		if !errors.As(err, &refusal) || config.Replicas == 1 {
			return stream, err
		}

		lacksServers := refusal.code == errCodeNoPeers
		if lacksServers && waitingSince.IsZero() {
			waitingSince = time.Now()
			logger.Warn("waiting for the cluster to have enough servers; give --replicas to start at once",
				"replicas", config.Replicas, "at_most", peerWait)
		}
		switch {
		case refusal.code == errCodeNotClustered:
			config.Replicas = 1
		case !lacksServers || time.Since(waitingSince) >= peerWait:
			logger.Info("asking for fewer replicas", "cause", Reason(err))
			config.Replicas--
		case !backoff.Sleep(ctx):
			return nil, err
		}
	}
}

// IsClustered reports whether a stream is stored by a cluster, whatever its number of replicas.
func IsClustered(info *natsjs.StreamInfo) bool {
	// A single server gives no name for its cluster or, if it is a leaf node, its own name.
	return info.Cluster != nil && info.Cluster.Name != "" && info.Cluster.Name != info.Cluster.Leader
}
