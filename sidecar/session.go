package sidecar

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/internal/natsx/buckets"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/ops/version"
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/internal/wire/source"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/sidecar/internal/dashboard"
	"github.com/nats-delayer/delayer/sidecar/internal/dispatch"
	"github.com/nats-delayer/delayer/sidecar/internal/health"
	"github.com/nats-delayer/delayer/sidecar/internal/logfeed"
	"github.com/nats-delayer/delayer/sidecar/internal/partition"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
	"github.com/nats-delayer/delayer/sidecar/internal/room"
	"github.com/nats-delayer/delayer/sidecar/internal/service"
	"github.com/nats-delayer/delayer/sidecar/internal/sourcing"
	"github.com/nats-delayer/delayer/sidecar/internal/streamwatch"
	"github.com/nats-delayer/delayer/sidecar/internal/turns"
	"github.com/nats-delayer/delayer/swap"
)

const (
	// openTimeout is the usual timeout of each half of openSession.
	openTimeout = 10 * time.Second
)

// session is an instance's work on one set of streams. It lasts through reconnects. If a stream is
// deleted or restored, the session ends, and a new one reads everything again.
//
// This file connects its parts, and lifecycle.go runs them. No field changes after openSession.
type session struct {
	instance *instance
	// layout has the number of replicas for a stream or bucket that has to be created.
	layout streams.Layout

	streams  checkpoint.Streams
	bucket   *cancel.Bucket
	member   *fleet.Member
	queue    *peer.QueueGroup
	versions *swap.VersionStore
	sender   *jetstream.Sender

	sources      *sourcing.Reporter
	sourceKeeper *sourcing.Keeper

	room  *room.Keeper
	usage checkpoint.StorageUsage

	service    *service.Service
	dashboard  *dashboard.Backend
	shared     *partition.Shared
	partitions *partition.Set
	readers    *logfeed.Readers
	watcher    *streamwatch.Watcher
}

// openSession creates or checks the streams and buckets, and connects the parts. It starts none of them.
//
// The server may be far away, so steps that do not depend on each other run together. No step may take
// a round trip for each partition.
func openSession(ctx context.Context, in *instance) (*session, error) {
	s := &session{instance: in}
	if err := s.openStreams(ctx); err != nil {
		return nil, err
	}
	ctx, stop := wait.Timeout(ctx, "opening a session", openTimeout)
	defer stop()
	if err := s.openBuckets(ctx); err != nil {
		return nil, err
	}
	err := wait.Together(
		func() error { return s.initialize(ctx) },
		func() error {
			s.room.Prepare(ctx)
			return nil
		},
	)
	if err != nil {
		return nil, err
	}
	s.streams.BodyLimit = s.room.BodyLimit()
	err = wait.Together(
		func() error { return s.loadProcessors(ctx) },
		func() error { return s.connectSender(ctx) },
		func() error {
			s.warnIfLessDurable(ctx)
			return nil
		},
	)
	if err != nil {
		if s.sender != nil {
			s.sender.Close()
		}
		return nil, err
	}

	s.service = s.newService()
	s.dashboard = dashboard.NewBackend(s.service)
	s.connectPartitions()
	return s, nil
}

func (s *session) connectSender(ctx context.Context) (err error) {
	s.sender, err = jetstream.ConnectSender(ctx, private.Key{}, s.instance.js, s.instance.names, s.instance.logger)
	return err
}

func (s *session) warnIfLessDurable(ctx context.Context) {
	in := s.instance
	if weaker := jetstream.LessDurable(ctx, in.js, s.layout); weaker != nil {
		in.logger.Warn(`some streams are less durable than asked for; change each with "nats stream edit"`,
			"streams", weaker, "replicas", s.layout.Replicas)
	}
}

// openStreams creates or checks the streams, and writes nothing to them.
func (s *session) openStreams(ctx context.Context) error {
	in := s.instance
	if err := jetstream.CheckServer(in.conn.ConnectedServerVersion()); err != nil {
		return err
	}
	s.layout = in.config.layout(in.names)
	// This may wait for a cluster to form, so it comes before the timeout.
	replicas, err := jetstream.ChooseReplicas(ctx, in.js, s.layout, in.logger)
	if err != nil {
		return err
	}
	s.layout.Replicas = replicas

	ctx, stop := wait.Timeout(ctx, "opening the streams", openTimeout)
	defer stop()
	log, pages, sources, err := jetstream.OpenStreams(ctx, in.js, s.layout, in.logger)
	if err != nil {
		return err
	}
	s.connectSources(log, sources)
	s.connectRoom(log)
	s.streams = checkpoint.Streams{
		Log: log, Pages: pages, SourcesNeed: s.sources.FirstNeeded, BeforeTruncation: s.room.BeforeTruncation,
	}

	in.requestedIndexes, err = assignment.CheckRequestedIndexes(in.requestedIndexes, in.config.InstanceCount, log.Partitions())
	if err != nil {
		return provision.Unusable("%w", err)
	}
	return nil
}

// initialize stores what every deployment must have, and reads the deployment's settings.
func (s *session) initialize(ctx context.Context) error {
	in := s.instance
	levelRevision, err := in.markLevel(ctx)
	if err != nil {
		return err
	}
	s.versions.IgnoreFormat1After(levelRevision)
	if err := in.settings.Load(ctx); err != nil {
		return err
	}
	if err := s.streams.Initialize(ctx, in.damage.Report); err != nil {
		return err
	}
	return s.openSources(ctx)
}

func (s *session) openBuckets(ctx context.Context) error {
	return wait.Together(
		func() error { return s.openCancelBucket(ctx) },
		func() error { return s.openControlBucket(ctx) },
	)
}

func (s *session) openCancelBucket(ctx context.Context) (err error) {
	in := s.instance
	s.bucket, err = cancel.OpenBucket(ctx, in.js, buckets.CancelOptions{
		Names:        in.names,
		Replicas:     s.layout.Replicas,
		Budget:       s.layout.Budget,
		Instance:     in.id,
		History:      func() time.Duration { return in.settings.InForce().History },
		Logger:       in.logger,
		OnBarrier:    s.setClock,
		RoomIsScarce: s.room.IsSharedStorageFull,
	})
	return err
}

func (s *session) openControlBucket(ctx context.Context) error {
	in := s.instance
	control, err := provision.OpenBucket(ctx, in.js, buckets.ControlConfig(s.layout))
	if err != nil {
		return err
	}

	s.versions = swap.NewVersionStore(in.js, control, in.processors.Identity())
	s.member = fleet.NewStore(in.js, control, "").NewMember(assignment.MemberConfig{
		Seed: assignment.Seed{
			Partitions: s.streams.Log.Partitions(),
			Count:      in.config.InstanceCount,
			Mapping:    in.config.Mapping,
		},
		RequestedIndexes: in.requestedIndexes,
		Logger:           in.logger,
		Heartbeat:        in.heartbeat,
		OnSteady:         s.onSteady,
		OnLive:           s.onLive,
	}, s.runPartition)
	s.queue = peer.NewQueueGroup(in.presence, s.member, in.logger)
	return nil
}

func (s *session) loadProcessors(ctx context.Context) error {
	in := s.instance
	if in.configFile != nil {
		if err := in.configFile.ApplyAtStart(ctx, s.versions); err != nil {
			return err
		}
	}
	return in.processors.Sync(ctx, s.versions)
}

func (s *session) newService() *service.Service {
	in := s.instance
	return service.New(service.Config{
		JetStream:    in.js,
		Names:        in.names,
		Log:          s.streams.Log,
		Room:         s.room,
		Sources:      s.sources,
		Fleet:        s.member,
		Queue:        s.queue,
		Partition:    s.partitionForService,
		Processors:   in.processors,
		Versions:     s.versions,
		Problems:     in.ownProblems,
		Stalls:       in.relay.Problems,
		Meter:        &in.meter,
		Instance:     in.id,
		Now:          in.clock.Now,
		Logger:       in.logger,
		Bucket:       s.bucket,
		AllowTargets: in.allowTargets,
		Settings:     s.describeSettings,
	})
}

// describeSettings returns the settings that the instance goes by.
func (s *session) describeSettings() api.SettingsReply {
	in, config := s.instance, &s.instance.config
	inForce := in.settings.InForce()
	return api.SettingsReply{
		Name:         in.names.Name,
		Prefix:       in.names.Prefix,
		Subjects:     config.Subjects,
		AllowTargets: inForce.AllowTargets,
		Partitions:   s.streams.Log.Partitions(),
		Version:      version.String(),
		Sources:      source.Texts(config.sources()),
		Replicas:     s.layout.Replicas,
		MaxBytes:     config.MaxBytes,
		IndexLimit:   inForce.IndexLimit,
		CoreRate:     config.CoreRate,
		CoreByteRate: config.CoreByteRate,
		History:      inForce.History.String(),
		RetryFor:     inForce.RetryFor.String(),
		TrimAfter:    config.TrimAfter.String(),
	}
}

// connectPartitions builds the empty set of partitions, what they share, and the parts that serve them.
func (s *session) connectPartitions() {
	in := s.instance
	warnings := health.NewWarnings(in.logger)
	s.shared = &partition.Shared{
		Names:           in.names,
		Claim:           s.claim,
		Streams:         s.streams,
		Dispatch:        s.sharedForDispatch(warnings),
		Checkpoints:     s.sharedForCheckpoints(warnings),
		CacheBudget:     checkpoint.NewCacheBudget(s.streams.Log.Partitions()),
		FeedSlow:        wait.NewSignal(),
		Answer:          s.service.Answer,
		CancelRecords:   s.bucket,
		ProcessorsReady: func() bool { return in.processors.WhyNotReady() == "" },
		AssignedOwner:   func(number int) string { return s.member.Plan().Slots[number].Owner },
		Problems:        s.sharedProblems,
		Scans:           semaphore.NewWeighted(1),
		RemovalPace:     partition.NewRemovalPace(),
		NewGoroutines:   func() partition.Goroutines { return &sync.WaitGroup{} },
		Meter:           &in.meter,
		Clock:           in.clock,
		Logger:          in.logger,
		Warnings:        warnings,
		Damage:          in.damage,
	}
	s.partitions = partition.NewSet(s.shared, &in.wasReady)
	s.readers = logfeed.NewReaders(logfeed.Config{
		Slow:     s.shared.FeedSlow,
		Streams:  s.streams,
		Feeds:    s.partitions.Feeds,
		Changed:  s.partitions.Changed(),
		Isolated: s.member.Isolated,
		Warnings: warnings,
	})
	s.watcher = streamwatch.NewWatcher(streamwatch.Config{
		JetStream:          in.js,
		Names:              in.names,
		Streams:            s.streams,
		CheckpointInterval: checkpoint.Interval(in.config.TrimAfter),
		OnLogState:         s.onLogState,
		Owned:              s.partitions.Owned,
		Logger:             in.logger,
	})
}

// claim returns the claim with which this instance takes a partition. It puts the settings that shape
// the state into the log, so that every replay goes by the same values.
func (s *session) claim() model.Claim {
	inForce := s.instance.settings.InForce()
	return model.Claim{Level: level.Current, Owner: s.instance.id, Settings: model.Settings{
		History:      int64(inForce.History),
		HistoryLimit: s.historyLimit(),
		IndexLimit:   inForce.IndexLimit,
		RetryFor:     int64(inForce.RetryFor),
		AllowTargets: inForce.AllowTargets,
	}}
}

func (s *session) sharedForDispatch(warnings *health.Warnings) *dispatch.Shared {
	in := s.instance
	routes := s.sender.Routes()
	return &dispatch.Shared{
		Names:      in.names,
		Processors: in.config.Processors,
		Shadows: dispatch.NewShadowQueue(func(subject string) *problem.Error {
			return in.names.CheckAllowed(subject, in.allowTargets())
		}),
		Turns: turns.NewLimiter(in.clock.Now, func() (uint64, []model.Rate) {
			return in.config.Processors.Rates(private.Key{})
		}),
		Preparer: &dispatch.Preparer{
			Names:        in.names,
			AllowTargets: in.allowTargets,
			Routes:       routes,
			Searcher:     jetstream.NewSearcher(private.Key{}, in.js, routes),
			Clock:        in.clock,
			Warnings:     warnings,
		},
		Bucket: s.bucket,
		Sender: s.sender,
		Window: &dispatch.Window{},
		Pace: dispatch.Pace{
			Messages:   in.config.CoreRate,
			Bytes:      in.config.CoreByteRate,
			Partitions: s.streams.Log.Partitions(),
		},
		Clock:    in.clock,
		Warnings: warnings,
		Damage:   in.damage,
		Cautions: health.NewCautions(in.logger),

		LargestLetter: func() int64 { return s.watcher.DeadLetters.LargestKept() },
		AdmitLetter: func(bytes int) bool {
			return !s.room.IsSharedStorageFull() || s.watcher.DeadLetters.TakeSample(bytes)
		},
	}
}

func (s *session) sharedForCheckpoints(warnings *health.Warnings) *checkpoint.Shared {
	in := s.instance
	return &checkpoint.Shared{
		Streams:          s.streams,
		TrimAfter:        in.config.TrimAfter,
		Truncator:        checkpoint.NewTruncator(s.streams, checkpoint.Interval(in.config.TrimAfter), in.logger),
		Usage:            &s.usage,
		Writers:          checkpoint.NewWriters(),
		OnCancelsDropped: s.bucket.NoteDroppedRecords,
		Clock:            in.clock,
		Logger:           in.logger,
		Warnings:         warnings,
	}
}

// The parts call the methods below once the session runs.

func (s *session) runPartition(ctx context.Context, placement *fleet.Placement) error {
	return s.partitions.Run(ctx, placement.Partition(), placement)
}

func (s *session) partitionForService(number int) (_ service.Partition, caughtUp bool) {
	p := s.partitions.Get(number)
	if p == nil {
		return nil, false
	}
	return p, p.Feed().CaughtUp()
}

// setClock takes the timestamp of a barrier. If the broker's clock is ahead of the estimate, the
// partitions' alarms are set too late, so it wakes them.
func (s *session) setClock(sent time.Time, brokerTime int64) {
	if moved := s.instance.clock.Observe(sent, brokerTime); moved > time.Millisecond {
		s.partitions.WakeAll()
	}
}

func (s *session) onLogState(state streams.LogState) {
	if state.Closed {
		s.room.Wake()
	}
	if changed := s.usage.SetLog(state.LastSeq, state.NearLimit); changed {
		s.partitions.WakeAll()
	}
}

// onLive is called before the instance is granted a partition. An instance that dispatches must take requests too.
func (s *session) onLive(ctx context.Context, live []assignment.Heartbeat) (again bool, _ error) {
	select {
	case <-s.queue.Joined():
		return s.instance.settings.Reconcile(ctx, live)
	case <-ctx.Done():
		return true, ctx.Err()
	}
}

// onSteady is called each time the instance has come to own exactly its share of the partitions.
func (s *session) onSteady(partitions []int) {
	in := s.instance
	in.stalls.Clear(running)
	if !in.wasReady.Load() {
		s.room.Hurry()
	}
	in.logger.Info("dispatching", "name", in.names.Name, "publish_to", in.names.Publish("<subject>"),
		"partitions", assignment.Ranges(partitions), "of", s.streams.Log.Partitions())
	wasReady := in.wasReady.Swap(true)
	if !wasReady && in.config.OnReady != nil {
		in.config.OnReady()
	}
}
