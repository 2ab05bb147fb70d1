package assign

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const openTimeout = 30 * time.Second

// open creates the bucket and the durables if they are missing, and checks them if not.
func (g *Group) open(ctx context.Context) (store fleet.Store, seed fleet.Seed, _ error) {
	ctx, stop := context.WithTimeout(ctx, openTimeout)
	defer stop()
	c := &g.config
	store = fleet.NewStore(g.js, provision.BucketNamed(g.js, g.bucket), c.Name)
	plan, err := store.Read(ctx)
	if errors.Is(err, nats.ErrNoResponders) {
		return store, seed, errors.New("JetStream does not answer; start nats-server with -js, enable it for the account, or check the domain")
	}
	if err != nil && !errors.Is(err, fleet.ErrNoPlan) {
		return store, seed, err
	}
	seed = fleet.Seed{Group: c.Name, Stream: c.Stream, Subject: c.Subject, Partitions: c.Partitions, Count: c.InstanceCount, Mapping: c.Mapping}
	if plan != nil {
		seed.Stream, seed.Subject, seed.Partitions = cmp.Or(c.Stream, plan.Stream), cmp.Or(c.Subject, plan.Subject), cmp.Or(c.Partitions, len(plan.Slots))
		if err := seed.Fits(plan); err != nil {
			return store, seed, err
		}
	}
	if seed.Stream == "" {
		return store, seed, provision.Unusable("group %s has not run before; give its stream, or check its name", c.Name)
	}
	stream, err := g.js.Stream(ctx, seed.Stream)
	if errors.Is(err, natsjs.ErrStreamNotFound) || errors.Is(err, natsjs.ErrInvalidStreamName) {
		return store, seed, provision.Unusable("there is no stream %s; create it first, or check its name and its letter case", problem.Quote(seed.Stream))
	}
	if err != nil {
		return store, seed, err
	}
	streamConfig := &stream.CachedInfo().Config
	if err = completeSeed(&seed, streamConfig); err == nil {
		c.InstanceIndexes, err = fleet.CheckWish(c.InstanceIndexes, c.InstanceCount, seed.Partitions)
	}
	if err != nil {
		return store, seed, provision.Unusable("%w", err)
	}
	for partition := range seed.Partitions {
		if err := openDurable(ctx, stream, durableName(c.Name, partition), filterOf(seed.Subject, strconv.Itoa(partition))); err != nil {
			return store, seed, err
		}
	}
	bucket, err := provision.OpenBucket(ctx, g.js, natsjs.KeyValueConfig{
		Bucket: g.bucket, Description: "the instances and assignments of delayer's consumer groups", History: 1, Replicas: streamConfig.Replicas,
	})
	if err == nil && bucket.Replicas < streamConfig.Replicas {
		g.logger.Warn("the groups' bucket has fewer replicas than the stream, so the group stops while its server is down; raise them with \"nats stream edit\"",
			"stream", bucket.Stream, "replicas", bucket.Replicas)
	}
	return store, seed, err
}

// completeSeed refuses what would leave messages unread without a word.
func completeSeed(seed *fleet.Seed, stream *natsjs.StreamConfig) error {
	subject, partitions := transformed(stream)
	seed.Subject, seed.Partitions = cmp.Or(seed.Subject, subject), cmp.Or(seed.Partitions, partitions)
	switch {
	case seed.Subject == "" || seed.Partitions == 0:
		return fmt.Errorf("stream %s has no subject transform with a partition(); give both the subject, such as orders.%s.>, and the number of partitions", stream.Name, partitionToken)
	case seed.Partitions > fleet.MaxPartitions:
		return fmt.Errorf("stream %s has %d partitions, and a group can share %d", stream.Name, seed.Partitions, fleet.MaxPartitions)
	case seed.Subject == subject && seed.Partitions != partitions:
		return fmt.Errorf("partitions is %d, but the subject transform of stream %s makes %d; use that", seed.Partitions, stream.Name, partitions)
	case !provision.CanHold(stream, filterOf(seed.Subject, "*")):
		return fmt.Errorf("subject %s matches nothing that stream %s captures, which is %v; correct it", seed.Subject, stream.Name, stream.Subjects)
	}
	return nil
}

func durableName(group string, partition int) string { return group + "-" + strconv.Itoa(partition) }

// openDurable leaves one message unacknowledged at a time. So the server itself keeps the order, even
// while an instance that has lost the partition has not heard so.
func openDurable(ctx context.Context, stream natsjs.Stream, name, filter string) error {
	consumer, err := stream.Consumer(ctx, name)
	if errors.Is(err, natsjs.ErrConsumerNotFound) {
		consumer, err = stream.CreateConsumer(ctx, natsjs.ConsumerConfig{
			Durable: name, Description: "one partition of a consumer group", FilterSubject: filter,
			AckPolicy: natsjs.AckExplicitPolicy, AckWait: ackWait, MaxAckPending: 1,
		})
	}
	var refusal *natsjs.APIError
	if errors.Is(err, natsjs.ErrNotPullConsumer) || errors.As(err, &refusal) && refusal.Code == http.StatusBadRequest && !errors.Is(err, natsjs.ErrConsumerExists) {
		return provision.Unusable("consumer %s of stream %s: %w", name, stream.CachedInfo().Config.Name, err)
	}
	if err != nil {
		return err
	}
	var findings provision.Findings
	config := &consumer.CachedInfo().Config
	provision.Require(&findings, "filter_subject", config.FilterSubject, filter)
	provision.Require(&findings, "ack_policy", config.AckPolicy, natsjs.AckExplicitPolicy)
	provision.Require(&findings, "ack_wait", config.AckWait, max(config.AckWait, ackWait))
	provision.Require(&findings, "max_ack_pending", config.MaxAckPending, 1)
	provision.Require(&findings, "max_deliver", config.MaxDeliver, -1)
	if findings != nil {
		return provision.Unusable("consumer %s of stream %s would not keep the order: %s; edit it, or name another group", name, stream.CachedInfo().Config.Name, findings)
	}
	return nil
}
