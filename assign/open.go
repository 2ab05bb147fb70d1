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
	"github.com/nats-delayer/delayer/internal/natsx/buckets"
	"github.com/nats-delayer/delayer/internal/natsx/budget"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// openTimeout bounds each step of open, none of which grows with the number of partitions.
const openTimeout = 30 * time.Second

// open prepares the server for the group. It creates the durable consumers and the bucket if they
// are missing, and checks them if they exist. It returns the group's settings, with those that the
// configuration leaves out taken from the stored plan or from the stream.
func (g *Group) open(ctx context.Context, store fleet.Store) (assignment.Seed, error) {
	reading, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()

	seed, err := g.seedFromPlan(reading, store)
	if err != nil {
		return seed, err
	}
	stream, err := g.js.Stream(reading, seed.Stream)
	if errors.Is(err, natsjs.ErrStreamNotFound) || errors.Is(err, natsjs.ErrInvalidStreamName) {
		return seed, provision.Unusable("there is no stream %s; create it first, or check its name and its letter case",
			problem.Quote(seed.Stream))
	}
	if err != nil {
		return seed, err
	}
	streamConfig := &stream.CachedInfo().Config
	if err := completeSeed(&seed, streamConfig); err != nil {
		return seed, provision.Unusable("%w", err)
	}
	indexes, err := assignment.CheckRequestedIndexes(g.config.InstanceIndexes, seed.Count, seed.Partitions)
	if err != nil {
		return seed, provision.Unusable("%w", err)
	}
	g.config.InstanceIndexes = indexes

	err = wait.FewAtATime(seed.Partitions, func(partition int) error {
		filter := partitionFilter(seed.Subject, strconv.Itoa(partition))
		return openDurable(ctx, stream, durableName(seed.Group, partition), filter)
	})
	if err != nil {
		return seed, err
	}
	return seed, g.openBucket(ctx, streamConfig.Replicas)
}

// seedFromPlan returns the configured settings. If the group has run before, it fills in the missing
// settings from the stored plan, and checks that the others match that plan.
func (g *Group) seedFromPlan(ctx context.Context, store fleet.Store) (assignment.Seed, error) {
	seed := assignment.Seed{
		Group:      g.config.Name,
		Stream:     g.config.Stream,
		Subject:    g.config.Subject,
		Partitions: g.config.Partitions,
		Count:      g.config.InstanceCount,
		Mapping:    g.config.Mapping,
	}
	plan, err := store.Read(ctx)
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return seed, errors.New("JetStream does not answer; " +
			"start nats-server with -js, enable it for the account, or check the domain")
	case errors.Is(err, assignment.ErrNoPlan):
		// The group is new.
	case err != nil:
		return seed, err
	default:
		seed.Stream = cmp.Or(seed.Stream, plan.Stream)
		seed.Subject = cmp.Or(seed.Subject, plan.Subject)
		seed.Partitions = cmp.Or(seed.Partitions, len(plan.Slots))
		if err := seed.CheckMatches(plan); err != nil {
			return seed, provision.Unusable("%w", err)
		}
	}
	if seed.Stream == "" {
		return seed, provision.Unusable("group %s has not run before; give its stream, or check its name", seed.Group)
	}
	return seed, nil
}

// completeSeed takes a missing subject or number of partitions from the stream's subject transform.
// It refuses settings under which some messages would silently never be read.
func completeSeed(seed *assignment.Seed, stream *natsjs.StreamConfig) error {
	subject, partitions := subjectFromTransform(stream)
	seed.Subject = cmp.Or(seed.Subject, subject)
	seed.Partitions = cmp.Or(seed.Partitions, partitions)
	switch {
	case seed.Subject == "" || seed.Partitions == 0:
		return fmt.Errorf("stream %s has no subject transform with a partition(); "+
			"give both the subject, such as orders.%s.>, and the number of partitions", stream.Name, partitionToken)
	case seed.Partitions > assignment.MaxPartitions:
		return fmt.Errorf("stream %s has %d partitions, and a group can share at most %d",
			stream.Name, seed.Partitions, assignment.MaxPartitions)
	case seed.Subject == subject && seed.Partitions != partitions:
		return fmt.Errorf("partitions is %d, but the subject transform of stream %s makes %d; use %[3]d",
			seed.Partitions, stream.Name, partitions)
	case !provision.CanHold(stream, partitionFilter(seed.Subject, "*")):
		return fmt.Errorf("subject %s matches nothing that stream %s captures, which is %v; correct the subject",
			seed.Subject, stream.Name, stream.Subjects)
	}
	return nil
}

// openBucket opens the bucket that all groups share, or creates it. replicas is the number that this
// group's stream has. Other groups may need more, so on a cluster a new bucket gets at least three.
func (g *Group) openBucket(ctx context.Context, replicas int) error {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	bucket, err := g.openBucketWith(ctx, max(replicas, provision.ClusterReplicas))
	if provision.IsReplicaRefusal(err) && replicas < provision.ClusterReplicas {
		bucket, err = g.openBucketWith(ctx, replicas)
	}
	if err != nil {
		return err
	}
	if bucket.Replicas < replicas {
		g.logger.Warn("the groups' bucket has fewer replicas than the stream, so the group stops while the bucket's "+
			`server is down; add replicas with "nats stream edit"`, "stream", bucket.Stream, "replicas", bucket.Replicas)
	}
	return nil
}

// openBucketWith opens the bucket, or creates it with a number of replicas. If the account requires a limit,
// the bucket gets its share of the smallest --max-bytes, for which every deployment has left room.
func (g *Group) openBucketWith(ctx context.Context, replicas int) (provision.Bucket, error) {
	layout := streams.Layout{Names: g.names, Replicas: replicas}
	bucket, err := provision.OpenBucket(ctx, g.js, buckets.GroupsConfig(layout))
	if !provision.NeedsMaxBytes(err) {
		return bucket, err
	}
	layout.Budget = budget.Min
	return provision.OpenBucket(ctx, g.js, buckets.GroupsConfig(layout))
}

func durableName(group string, partition int) string {
	return group + "-" + strconv.Itoa(partition)
}

// openDurable creates a partition's durable consumer if it is missing, and checks its settings.
//
// The consumer allows only one unacknowledged message at a time. So the server itself keeps the
// order, even while an instance has lost the partition and does not know it yet.
func openDurable(ctx context.Context, stream natsjs.Stream, name, filter string) error {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	streamName := stream.CachedInfo().Config.Name
	consumer, err := stream.Consumer(ctx, name)
	if errors.Is(err, natsjs.ErrConsumerNotFound) {
		consumer, err = stream.CreateConsumer(ctx, natsjs.ConsumerConfig{
			Durable:       name,
			Description:   "one partition of a consumer group",
			FilterSubject: filter,
			AckPolicy:     natsjs.AckExplicitPolicy,
			AckWait:       ackWait,
			MaxAckPending: 1,
		})
	}
	if errors.Is(err, natsjs.ErrMaximumConsumersLimit) {
		return provision.Unusable("consumer %s of stream %s: %w; raise max_consumers, of the account or of the stream, "+
			"because each group needs one consumer for each partition", name, streamName, err)
	}
	if isPermanentRefusal(err) {
		return provision.Unusable("consumer %s of stream %s: %w", name, streamName, err)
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
		return provision.Unusable("consumer %s of stream %s would not keep the order: %s; "+
			"edit the consumer, or name another group", name, streamName, findings)
	}
	return nil
}

// isPermanentRefusal reports whether opening a consumer failed in a way that a retry cannot fix.
func isPermanentRefusal(err error) bool {
	if errors.Is(err, natsjs.ErrNotPullConsumer) {
		return true
	}
	if errors.Is(err, natsjs.ErrConsumerExists) {
		return false // Another instance has just created it.
	}
	var refusal *natsjs.APIError
	return errors.As(err, &refusal) && refusal.Code == http.StatusBadRequest
}
