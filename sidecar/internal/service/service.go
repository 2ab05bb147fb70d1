// Package service is the sidecar's NATS API, on the subjects <name>.api.>.
//
// A request that changes messages is written to the log like any publisher's entry, and its result
// comes from whichever instance applies the entry. A request that only reads goes to an instance
// that follows the partition. This package never changes a tracker.
//
// [Service] builds the parts and routes requests to them. Each part has one job:
//
//	Commands        schedule, cancel, move, pause, bulk changes, retry of dead letters
//	Queries         get, list, settings, the preview of a cron expression
//	Monitor         status, and the backlog for the metrics
//	ProcessorAdmin  the versions of the processors, and dry runs
//	blocks          block, unblock, the list of blocks
//	exporter        export
//	importer        import
//	controlImporter the blocks and holds of an import
//
// They write to the log through logWriter, and reach partitions through package peer. On the
// instance that a peer request reaches, localPartitions or localInstance answers it.
package service

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/internal/natsx/deadstore"
	"github.com/nats-delayer/delayer/internal/ops/activity"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
	"github.com/nats-delayer/delayer/sidecar/internal/request"
	"github.com/nats-delayer/delayer/sidecar/internal/room"
	"github.com/nats-delayer/delayer/sidecar/internal/sourcing"
	"github.com/nats-delayer/delayer/swap"
)

// Config is what the service needs from the rest of the sidecar.
type Config struct {
	JetStream natsjs.JetStream
	Names     names.Deployment
	Log       *jetstream.Log
	Room      *room.Keeper
	Sources   *sourcing.Reporter
	Fleet     *fleet.Member
	Queue     *peer.QueueGroup
	// Partition returns a partition that this instance follows, or nil. The result current is false
	// while the partition is still catching up with the log.
	Partition  func(number int) (_ Partition, current bool)
	Processors *swap.Manager
	Versions   *swap.VersionStore
	// Problems returns the problems of the instance that belong to none of its partitions.
	Problems func() []string
	// Stalls returns the stalls that instances have told this one of, except for the instances with these IDs.
	Stalls func(except []string) []string
	Meter  *activity.Meter
	// Instance is this instance's ID.
	Instance string
	// Settings returns the settings that the instance goes by. They can change while it runs.
	Settings func() api.SettingsReply
	// AllowTargets returns the AllowTargets of those settings.
	AllowTargets func() []string
	Bucket       *cancel.Bucket
	// Now returns the instance's best estimate of the broker's time, in Unix nanoseconds.
	Now    func() int64
	Logger *slog.Logger
}

// Service is the API of one instance. One goroutine calls New, Start, StopAccepting and Stop, in
// that order, and another calls TakeRequests after Start. Any goroutine may call Answer, and use the exported parts, from New onwards.
type Service struct {
	// These parts also serve the dashboard and the metrics.
	Commands   *Commands
	Queries    *Queries
	Monitor    *Monitor
	Processors *ProcessorAdmin
	Peers      *peer.Client
	Runner     *request.Runner
	// DeadLetters says where the dead letters are.
	DeadLetters deadstore.Config

	blocks      *blocks
	exporter    *exporter
	importer    *importer
	controls    *controlImporter
	fastCancels *fastCancels
	answers     *peer.Answers
	tokens      *tokenAnswers
	listener    *peer.Listener

	conn      *nats.Conn
	names     names.Deployment
	discovery *discovery
	routes    []route
	queue     *peer.QueueGroup
	// subscriptions are those of the discovery.
	subscriptions []*nats.Subscription
	tokenListener *nats.Subscription
}

// New builds a service. It can pass on answers at once, but takes no requests before Start.
func New(c Config) *Service {
	conn := c.JetStream.Conn()
	now := func() time.Time { return time.Unix(0, c.Now()) }
	runner := request.NewRunner(conn, c.Logger)
	answers := peer.NewAnswers(conn, c.Names, c.Instance, c.Logger)
	tokens := newTokenAnswers(conn, c.Names, answers)
	deadLetters := deadstore.Config{JetStream: c.JetStream, Names: c.Names}
	validate := &validator{
		names:        c.Names,
		captured:     c.Settings().Subjects,
		allowTargets: c.AllowTargets,
		partitions:   c.Log.Partitions(),
		now:          now,
	}
	writer := &logWriter{js: c.JetStream, names: c.Names, log: c.Log, room: c.Room, answers: answers, now: now}
	leaders := newLeaders(c.Log, c.Bucket, c.Names.CancelBucket())
	local := &localPartitions{
		lookup:        c.Partition,
		leaders:       leaders,
		validate:      validate,
		maxReplyBytes: runner.MaxReplyBytes,
		now:           now,
	}
	peers := &peer.Client{
		Conn:           conn,
		Names:          c.Names,
		InstanceID:     c.Instance,
		PartitionCount: c.Log.Partitions(),
		Fleet:          c.Fleet,
		Local:          local,
	}
	queries := &Queries{
		bucket:        c.Bucket,
		leaders:       leaders,
		peers:         peers,
		validate:      validate,
		settings:      c.Settings,
		sources:       c.Sources,
		maxReplyBytes: runner.MaxReplyBytes,
		now:           now,
	}
	return &Service{
		Commands: &Commands{
			names:       c.Names,
			log:         c.Log,
			writer:      writer,
			tokens:      tokens,
			queries:     queries,
			peers:       peers,
			validate:    validate,
			deadLetters: deadLetters,
			retries:     &retryScheduler{writer: writer, queries: queries, validate: validate, now: now},
			now:         now,
		},
		Queries: queries,
		Monitor: &Monitor{
			instance:    c.Instance,
			names:       c.Names,
			sources:     c.Sources,
			fleet:       c.Fleet,
			peers:       peers,
			local:       local,
			deadLetters: deadLetters,
			ownProblems: c.Problems,
			stalls:      c.Stalls,
			now:         now,
		},
		Processors: &ProcessorAdmin{
			manager:       c.Processors,
			versions:      c.Versions,
			peers:         peers,
			queries:       queries,
			validate:      validate,
			maxReplyBytes: runner.MaxReplyBytes,
			now:           now,
		},
		Peers:       peers,
		Runner:      runner,
		DeadLetters: deadLetters,

		blocks:   newBlocks(c, leaders, validate, runner.MaxReplyBytes),
		exporter: newExporter(c, peers, leaders, validate, runner.MaxReplyBytes),
		controls: newControlImporter(c, peers, writer),
		importer: &importer{
			conn:     conn,
			names:    c.Names,
			log:      c.Log,
			writer:   writer,
			answers:  answers,
			peers:    peers,
			validate: validate,
			now:      now,
		},
		fastCancels: &fastCancels{
			conn:     conn,
			names:    c.Names,
			log:      c.Log,
			writer:   writer,
			answers:  answers,
			runner:   runner,
			validate: validate,
			now:      now,
		},
		answers: answers,
		tokens:  tokens,
		listener: &peer.Listener{
			Conn:       conn,
			Names:      c.Names,
			InstanceID: c.Instance,
			Runner:     runner,
			Answers:    answers,
			Partitions: local,
			Instance:   &localInstance{manager: c.Processors, versions: c.Versions, meter: c.Meter, problems: c.Problems},
		},

		conn:      conn,
		names:     c.Names,
		discovery: newDiscovery(c.Settings().Version, c.Names.Name, c.Instance, c.Queue.Name),
		queue:     c.Queue,
	}
}

// endpoint is one subject of the API, <name>.api.<verb> or <name>.api.<verb>.<target>.
type endpoint struct {
	// name is what "nats micro" shows.
	name string
	verb string
	// target is ">" if a subject follows the verb, and otherwise empty.
	target string
	handle request.Handler
}

func (s *Service) endpoints() []endpoint {
	return []endpoint{
		{"schedule", api.Schedule, ">", request.Typed(s.Commands.schedule)},
		{"cancel", api.Cancel, ">", s.Commands.Cancel},
		{"cancel-everywhere", api.Cancel, "", s.Commands.Cancel},
		{"move", api.Move, ">", request.Typed(s.Commands.Move)},
		{"get", api.Get, ">", request.Typed(s.Queries.Get)},
		{"list", api.List, ">", request.Typed(s.Queries.list)},
		{"list-everywhere", api.List, "", request.Typed(s.Queries.list)},
		{"block", api.Block, ">", request.Typed(s.blocks.block)},
		{"block-everywhere", api.Block, "", request.Typed(s.blocks.block)},
		{"unblock", api.Unblock, ">", request.Typed(s.blocks.unblock)},
		{"unblock-everywhere", api.Unblock, "", request.Typed(s.blocks.unblock)},
		{api.ListBlocks, api.ListBlocks, "", request.Typed(s.blocks.list)},
		{api.CancelMatching, api.CancelMatching, "", request.Typed(s.Commands.CancelMatching)},
		{api.MoveMatching, api.MoveMatching, "", request.Typed(s.Commands.MoveMatching)},
		{api.RetryDead, api.RetryDead, "", request.Typed(s.Commands.RetryDead)},
		{api.Export, api.Export, "", s.exporter.export},
		{api.Import, api.Import, "", s.importer.importBatch},
		{api.ImportControls, api.ImportControls, "", request.Typed(s.controls.importControls)},
		{api.Pause, api.Pause, "", request.Typed(s.Commands.Pause)},
		{api.Resume, api.Resume, "", request.Typed(s.Commands.Resume)},
		{api.CronNext, api.CronNext, "", request.Typed(s.Queries.CronNext)},
		{"status", api.Status, "", request.Typed(s.Monitor.Status)},
		{"settings", api.Settings, "", request.Typed(s.Queries.getSettings)},
		{api.ApplyProcessors, api.ApplyProcessors, "", request.Typed(s.Processors.apply)},
		{api.RollbackProcessors, api.RollbackProcessors, "", request.Typed(s.Processors.Rollback)},
		{api.ClearProcessors, api.ClearProcessors, "", request.Typed(s.Processors.clear)},
		{api.DiffProcessors, api.DiffProcessors, "", request.Typed(s.Processors.diff)},
		{api.ShowProcessors, api.ShowProcessors, "", request.Typed(s.Processors.Show)},
		{api.ProcessorsHistory, api.ProcessorsHistory, "", request.Typed(s.Processors.History)},
		{api.TestProcessors, api.TestProcessors, "", request.Typed(s.Processors.dryRun)},
	}
}

// Start begins to take requests from other instances, and to answer discovery. The context limits the work
// on those requests. Call Stop even if Start fails.
func (s *Service) Start(ctx context.Context) error {
	if err := s.listener.Start(ctx); err != nil {
		return err
	}
	var err error
	s.tokenListener, err = s.tokens.listen()
	if err != nil {
		return err
	}
	for _, e := range s.endpoints() {
		s.addRoute(e)
	}
	s.subscriptions, err = s.discovery.listen(s.conn)
	return err
}

func (s *Service) addRoute(e endpoint) {
	subject := s.names.API(e.verb, e.target)
	r := route{endpoint: e, root: s.names.API(e.verb, ""), subject: subject, stats: s.discovery.add(e.name, subject)}
	s.routes = append(s.routes, r)
}

// route is an endpoint that takes requests.
type route struct {
	endpoint
	// root is the endpoint's subject without the target.
	root    string
	subject string
	stats   *endpointStats
}

// serve starts the work on a user's request. It never blocks.
func (s *Service) serve(ctx context.Context, r *route, msg *nats.Msg) {
	from := caller{runner: s.Runner, stats: r.stats, replyTo: msg.Reply, received: time.Now()}
	target := strings.TrimPrefix(msg.Subject[len(r.root):], ".")
	if r.verb == api.Cancel && s.fastCancels.try(ctx, from, target, msg.Data) {
		return
	}
	s.Runner.Go(request.WithHeader(ctx, msg.Header), request.ClassOf(r.verb), target, msg.Data, r.handle, from.respond)
}

// ServeHeld serves a request that arrived on another subscription, as its endpoint would. Call it
// only after Start has returned. It never blocks.
func (s *Service) ServeHeld(ctx context.Context, msg *nats.Msg) {
	for i := range s.routes {
		r := &s.routes[i]
		matches := msg.Subject == r.root
		if r.target != "" {
			matches = strings.HasPrefix(msg.Subject, r.root+".")
		}
		if matches {
			s.serve(ctx, r, msg)
			return
		}
	}
	s.Runner.Respond(msg.Reply, nil, request.Invalid(`%s is not a subject of the API; "nats micro info delayer" lists them`,
		problem.Quote(msg.Subject)))
}

// Answer sends a tracker's answer to the instance that waits for it. It does not wait for a reply,
// so a partition's goroutine may call it.
func (s *Service) Answer(from *model.Answer) {
	answer := peer.Answer{
		Ask:     from.Ask,
		Done:    from.Done,
		TooLate: from.TooLate,
		Message: describe(&from.Message),
	}
	if from.Refusal != nil {
		answer.Refusal = from.Refusal.Text()
	}
	if token, hasToken := api.TokenOf(from.Ask); hasToken {
		s.tokens.put(token, answer)
		return
	}
	s.answers.Send(answer)
}

// StopAccepting makes the server send users' requests to other instances. The service still
// handles the requests that are already on their way to it, and those from other instances.
func (s *Service) StopAccepting() {
	s.queue.Stop()
	for _, subscription := range s.subscriptions {
		_ = subscription.Drain() // This fails only on a closed connection.
	}
	s.subscriptions = nil
	if s.conn.IsConnected() {
		// The round trip brings in the requests that the server has already routed here.
		_ = s.conn.FlushTimeout(time.Second)
	}
}

// Stop refuses all further requests, and waits for those that are running.
func (s *Service) Stop() {
	s.StopAccepting()
	s.Runner.Close()
	// The running requests needed their answers from other instances until now.
	s.listener.Stop()
	if s.tokenListener != nil {
		_ = s.tokenListener.Unsubscribe() // This fails only on a closed connection.
	}
}
