// Package service is the sidecar's NATS API. A change goes through the log like any publisher's,
// and the answer comes from whichever instance applies it. A question goes to an instance that
// follows the partition. The package never changes a tracker.
package service

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/ops/activity"
	"github.com/nats-delayer/delayer/internal/processor"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/tracker"
)

const (
	// requestTimeout outlasts a target's silence, which a cancel may have to wait out.
	requestTimeout = 8 * time.Second
	maxRequests    = 8192
	codeBusy       = "busy"
)

// ErrMoved means that the instance does not follow a partition, or no longer does.
var ErrMoved = &api.Error{Status: api.Unavailable, Code: "moved", Text: "the partition is moving to another instance; try again"}

var errBusy = &api.Error{Status: api.Unavailable, Code: codeBusy, Text: "this instance is stopping or has too many requests, and changed nothing; try again"}

// Partition is a partition that this instance follows. Its waits end with ErrMoved if that stops.
type Partition interface {
	// Inspect calls look, on the partition's goroutine, once the log is applied up to after, and
	// again between other work until it is done. look is not running when Inspect returns.
	Inspect(ctx context.Context, after uint64, look func(*tracker.Tracker) (done bool)) error
	// Fetch returns a pending message with its body, or no body if there is no such message.
	Fetch(ctx context.Context, subject, id string) (tracker.Message, *codec.Body, error)
	// Extract runs a sweep as Inspect would, and takes about so many bytes of the messages that it finds.
	Extract(ctx context.Context, after uint64, sweep *tracker.Sweep, budget int) (*checkpoint.Extract, error)
	// Problems are what keeps the partition from working, and what has been found damaged.
	Problems() []string
	// Fed is the sequence up to which the log has been read for it.
	Fed() uint64
}

// Config is what the service needs of the sidecar.
type Config struct {
	JetStream natsjs.JetStream
	Names     names.Deployment
	Log       *jetstream.Log
	Fleet     *fleet.Member
	// Partition returns nil for one that the instance does not follow. One that is not current is still catching up.
	Partition  func(number int) (_ Partition, current bool)
	Processors *processor.Manager
	Versions   *processor.Versions
	// Problems are the instance's own, besides those of its partitions.
	Problems func() []string
	Meter    *activity.Meter
	Instance string
	Settings api.SettingsReply
	// Now is the broker's time, as near as the instance knows it.
	Now    func() int64
	Logger *slog.Logger
}

// Service answers requests between Start and Stop.
type Service struct {
	Config
	conn    *nats.Conn
	micro   micro.Service
	subs    []*nats.Subscription
	answers answers
	offers  offers
	browser checkpoint.Browser
	page    map[string]handler
	// An ask is the prefix and a number.
	askPrefix string
	asks      atomic.Uint64

	mu       sync.Mutex
	running  int
	stopped  bool
	handlers sync.WaitGroup
}

// New returns a service that can pass on answers, but takes no requests yet.
func New(config Config) *Service {
	s := &Service{
		Config: config, conn: config.JetStream.Conn(), answers: answers{waiting: map[string]func(answer){}},
		askPrefix: config.Instance + "." + rand.Text()[:10],
	}
	s.page = s.pageHandlers()
	return s
}

// Start takes requests. The context bounds their work. Call Stop even if it fails.
func (s *Service) Start(ctx context.Context) (err error) {
	if err := s.listenToPeers(ctx); err != nil {
		return err
	}
	s.micro, err = micro.AddService(s.conn, micro.Config{
		Name: "delayer", Version: s.Settings.Version, Description: "Delayed messages that can be cancelled",
		Metadata: map[string]string{"name": s.Names.Name, "instance": s.Instance},
	})
	if err != nil {
		return err
	}
	return s.addEndpoints(ctx)
}

func (s *Service) admit() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped || s.running == maxRequests {
		return false
	}
	s.running++
	s.handlers.Add(1)
	return true
}

func (s *Service) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running--
	s.handlers.Done()
}

// Retire has users' requests go to other instances. It still serves those that are on their way, and its peers.
func (s *Service) Retire() {
	if s.micro != nil {
		_ = s.micro.Stop() // fails only on a closed connection
	}
	if s.conn.IsConnected() {
		_ = s.conn.FlushTimeout(time.Second) // lets in what the server had already routed here
	}
}

// Stop takes no more requests, and waits for those in hand.
func (s *Service) Stop() {
	s.Retire()
	s.mu.Lock()
	s.stopped = true
	s.mu.Unlock()
	s.handlers.Wait()
	for _, sub := range s.subs {
		_ = sub.Unsubscribe()
	}
}

func (s *Service) now() time.Time { return time.Unix(0, s.Now()) }

func utc(nanos int64) time.Time { return time.Unix(0, nanos).UTC() }
