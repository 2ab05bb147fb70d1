package follow

import (
	"context"
	"fmt"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// Info is a stream's, as its leader has it.
func Info(ctx context.Context, js natsjs.JetStream, name string) (*natsjs.StreamInfo, error) {
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return nil, err
	}
	return stream.CachedInfo(), RequireLeader(stream.CachedInfo())
}

// RequireLeader fails for a stream's state that may be behind: while a stream has no leader, each
// replica answers a request for its info with what it has itself.
func RequireLeader(info *natsjs.StreamInfo) error {
	if info.Cluster != nil && info.Cluster.Leader == "" {
		return fmt.Errorf("stream %s has no leader", info.Config.Name)
	}
	return nil
}
