package buckets

import (
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/budget"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
)

// GroupsConfig returns the config of the bucket that all consumer groups share.
func GroupsConfig(layout streams.Layout) natsjs.KeyValueConfig {
	return natsjs.KeyValueConfig{
		Bucket:      layout.Names.GroupsBucket(),
		Description: "the instances and assignments of delayer's consumer groups",
		History:     1,
		Replicas:    layout.Replicas,
		MaxBytes:    layout.Budget.Of(budget.Groups),
		Metadata:    provision.GroupsMetadata(),
	}
}
