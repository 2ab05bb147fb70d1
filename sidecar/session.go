package sidecar

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/ops/version"
	"github.com/nats-delayer/delayer/internal/processor"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/sidecar/internal/service"
)

const openTimeout = 10 * time.Second

// session is an instance's work on one reading of the log. It lasts through reconnects. If the log
// is no longer what was read, the session ends and a new one reads it afresh.
type session struct {
	*instance
	log      *jetstream.Log
	bucket   *cancel.Bucket
	member   *fleet.Member
	versions *processor.Versions
	routes   *jetstream.Routes
	sender   sender
	service  *service.Service

	followed followed
	window   window
	// unsafe is what the latest look at the streams' settings found.
	unsafe atomic.Pointer[string]
	// logEnd is the log's last sequence as of that look, and tight whether it was near a limit.
	logEnd atomic.Uint64
	tight  atomic.Bool

	pageBudget                         *checkpoint.Budget
	feeding, writing, looking, loading *semaphore.Weighted
	cutWanted                          wait.Signal
	// warnings keeps a flood of refusals or dead letters out of the log output.
	warnings *rate.Limiter
}

func (in *instance) runSession(ctx context.Context) error {
	if !in.conn.IsConnected() {
		return errors.New("nats-server is not reachable")
	}
	s, err := in.openSession(ctx)
	if errors.Is(err, natsjs.ErrJetStreamNotEnabled) || errors.Is(err, natsjs.ErrJetStreamNotEnabledForAccount) || errors.Is(err, nats.ErrNoResponders) {
		return errors.New("JetStream does not answer; start nats-server with -js, enable it for the account, or check --js-domain")
	}
	if err != nil {
		return err
	}
	defer s.sender.Close()
	return s.run(ctx)
}

func (in *instance) openSession(ctx context.Context) (s *session, err error) {
	ctx, stop := context.WithTimeout(ctx, openTimeout)
	defer stop()
	if err := jetstream.CheckServer(in.conn.ConnectedServerVersion()); err != nil {
		return nil, err
	}
	config := &in.config
	s = &session{
		instance: in, routes: jetstream.NewRoutes(in.js), followed: newFollowed(), warnings: rate.NewLimiter(1, 20),
		feeding: semaphore.NewWeighted(feedBytes), writing: semaphore.NewWeighted(maxWriting), looking: semaphore.NewWeighted(1),
		loading: semaphore.NewWeighted(1), cutWanted: wait.NewSignal(),
	}

	layout := jetstream.Layout{Names: in.names, Subjects: config.Subjects, Partitions: config.Partitions, Replicas: config.Replicas}
	if s.log, err = jetstream.Open(ctx, in.js, layout, in.logger); err != nil {
		return nil, err
	}
	if config.InstanceIndexes, err = fleet.CheckWish(config.InstanceIndexes, config.InstanceCount, s.log.Partitions()); err != nil {
		return nil, provision.Unusable("%w", err)
	}
	if err := checkpoint.Begin(ctx, s.log, in.onDamage); err != nil {
		return nil, err
	}
	if err := s.applySources(ctx); err != nil {
		return nil, err
	}
	if s.bucket, err = cancel.Open(ctx, in.js, cancel.Config{
		Bucket: in.names.CancelBucket(), Replicas: config.Replicas, Instance: in.id,
		History: config.History, Logger: in.logger, OnBarrier: s.setClock,
	}); err != nil {
		return nil, err
	}
	control, err := provision.OpenBucket(ctx, in.js, natsjs.KeyValueConfig{
		Bucket: in.names.ControlBucket(), Description: "delayer's instances, and the versions of its processors", History: 1, Replicas: config.Replicas,
	})
	if err != nil {
		return nil, err
	}
	s.member = fleet.NewMember(fleet.Config{
		Store: fleet.NewStore(in.js, control, ""), Wants: config.InstanceIndexes, Logger: in.logger, Self: in.beat, Work: s.work, OnSteady: s.onSteady,
		Seed: fleet.Seed{Partitions: s.log.Partitions(), Count: config.InstanceCount, Mapping: config.Mapping},
	})

	s.versions = processor.OpenVersions(in.js, control)
	if err := s.offerConfigFile(ctx); err != nil {
		return nil, err
	}
	if err := in.manager.Sync(ctx, s.versions); err != nil {
		return nil, err
	}
	if streams := s.log.LessDurable(ctx); streams != nil {
		in.logger.Warn("some streams are less durable than asked for; change each with \"nats stream edit\"", "streams", streams, "replicas", config.Replicas)
	}

	s.pageBudget = checkpoint.NewBudget(s.log.Partitions())
	var sources []string
	for _, each := range config.sources() {
		sources = append(sources, each.Whole())
	}
	s.service = service.New(service.Config{
		JetStream: in.js, Names: in.names, Log: s.log, Fleet: s.member, Partition: s.served,
		Processors: in.manager, Versions: s.versions, Problems: in.ownProblems, Meter: &in.meter,
		Instance: in.id, Now: in.clock.now, Logger: in.logger,
		Settings: api.SettingsReply{
			Name: in.names.Name, Prefix: in.names.Prefix, Subjects: config.Subjects, AllowTargets: config.AllowTargets,
			Partitions: s.log.Partitions(), Version: version.String(), Sources: sources,
			Replicas: config.Replicas, IndexLimit: config.IndexLimit,
			History: config.History.String(), RetryFor: config.RetryFor.String(), TrimAfter: config.TrimAfter.String(),
		},
	})
	s.sender, err = jetstream.NewSender(in.conn, in.logger)
	return s, err
}

func (in *instance) beat() fleet.Beat {
	processors := in.manager.Report()
	return fleet.Beat{ID: in.id, Host: fleet.Hostname(), Version: version.String(), Processors: processors.Version, ProcessorError: processors.Error}
}

// setClock sets the alarms again if the broker's clock is ahead of where it was thought to be.
func (s *session) setClock(sent time.Time, brokerTime int64) {
	if s.clock.observe(sent, brokerTime) > time.Millisecond {
		s.wakeAll()
	}
}

func (s *session) wakeAll() {
	for _, p := range s.followed.all() {
		p.mail.Ready.Raise()
	}
}

func (s *session) onSteady(partitions []int) {
	s.logger.Info("dispatching", "name", s.names.Name, "publish_to", s.names.Publish("<subject>"), "partitions", fleet.Ranges(partitions), "of", s.log.Partitions())
	if !s.wasReady.Swap(true) && s.config.OnReady != nil {
		s.config.OnReady()
	}
}
