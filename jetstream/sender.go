package jetstream

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// replyBase is the base of the numbers in a reply subject, which is <inbox>.<batch ID>-<position>.
const replyBase = 36

// Sender publishes messages to their targets without waiting, and reports what each target did.
//
// Call ConnectSender, then Send from any goroutine, then Close. A message gets its outcome in one of
// these ways:
//
//   - The publish fails at once (Send).
//   - A stream acknowledges or refuses it, or the server says that nobody listens (onAnswer).
//   - It is for core subscribers, and nothing objects before its batch's sentinel is back
//     (onSentinel).
//   - It is traced, and the servers report where it went (onTraced).
//   - It needs a subscriber's reply, and gets one (onSubscriberReply).
//   - The sidecar's permissions deny the publish (onAsyncError).
//   - The connection breaks (onDisconnect), or no answer comes in time (expireSilent).
//   - Its stream is silent, and its leader was away (watchLeader).
//
// The Sender has a connection of its own, for two reasons. The connection must not buffer messages
// during a reconnect, because they would go out late and out of order. And a burst of deliveries
// must not queue ahead of barriers and records.
//
// It is for the sidecar, and is not part of the public API.
type Sender struct {
	conn   *nats.Conn
	inbox  *inbox
	tracer *tracer
	routes *RouteCache
	// kvPrefix goes before the subject of a KV key, which does not cross into another domain by itself.
	kvPrefix string
	logger   *slog.Logger
	closed   chan struct{}

	// ctx ends at Close, which waits for the revisions and for followServer.
	ctx       context.Context
	stop      context.CancelFunc
	revisions sync.WaitGroup
	following sync.WaitGroup
	// nextServer is the URL that the next reconnect tries first, or nil.
	nextServer atomic.Pointer[string]

	// mu guards the fields below, and every batch. It is taken by the callers of Send, by nats.go's
	// callbacks and by the expiry timer.
	mu          sync.Mutex
	lastBatchID uint64
	// batches has the batches in flight by ID. bySubject has the same batches by subject, oldest
	// first.
	batches   map[uint64]*batch
	bySubject map[string][]*batch
	late      lateBatches

	// lastAnswers has each stream's latest answer since expireSilent last ran.
	lastAnswers map[string]answer
	expiryTimer *time.Timer
	expiryArmed bool
	// ackRevisions counts the running revisions of batches that wait for a stream.
	ackRevisions int

	// leaving is set while the connection waits for a moment to move to another server.
	leaving bool

	// sentinelBack has the batches whose sentinel has come back, but which a denial that has not
	// been handled yet may be about.
	sentinelBack []*batch
	// lastDenial is the latest permissions error that onAsyncError has handled.
	lastDenial error
}

// ConnectSender opens a second connection, with the servers and the credentials of the connection
// of js, and returns a Sender that uses it. The Sender keeps the values of ctx, and outlasts it.
//
// It is for the sidecar, and is not part of the public API.
func ConnectSender(
	ctx context.Context, _ private.Key, js natsjs.JetStream, deployment names.Deployment, logger *slog.Logger,
) (*Sender, error) {
	s := &Sender{
		logger:      logger,
		closed:      make(chan struct{}),
		batches:     map[uint64]*batch{},
		bySubject:   map[string][]*batch{},
		late:        lateBatches{byID: map[uint64]lateBatch{}},
		lastAnswers: map[string]answer{},
	}
	domain := domainOf(js)
	if domain != "" {
		s.kvPrefix = provision.APIPrefix(js)
	}
	// The timer starts out stopped. The first batch arms it.
	s.expiryTimer = time.AfterFunc(time.Hour, s.expireSilent)
	s.expiryTimer.Stop()

	options := s.connectionOptions(js.Conn().Opts)
	preferServer(&options, js.Conn().ConnectedUrl())
	conn, err := connectBeside(js.Conn(), options)
	if err != nil {
		return nil, fmt.Errorf("opening the connection for deliveries: %w", err)
	}
	// The connection's callbacks can already be running.
	s.mu.Lock()
	s.conn = conn
	s.ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.inbox = newInbox(conn, deployment, s.onInbox)
	s.tracer = newTracer(conn, s.inbox, domain)
	s.routes = newRouteCache(s.ctx, js, s.tracer, s.address)
	s.mu.Unlock()

	if err := s.inbox.listen(); err != nil {
		s.Close()
		return nil, err
	}
	s.following.Go(func() { s.followServer(js.Conn()) })
	return s, nil
}

// domainOf returns the domain that a JetStream client names, also by a prefix such as $JS.hub.API, or "".
func domainOf(js natsjs.JetStream) string {
	tokens := strings.Split(provision.APIPrefix(js), ".")
	if len(tokens) != 4 || tokens[0] != "$JS" || tokens[2] != "API" {
		return ""
	}
	return tokens[1]
}

// connectionOptions adapts the options of the sidecar's main connection for deliveries.
func (s *Sender) connectionOptions(options nats.Options) nats.Options {
	options = optionsBeside(options, "deliveries")

	// Once connected, reconnect quickly and for ever.
	options.AllowReconnect = true
	options.MaxReconnect = -1
	options.IgnoreAuthErrorAbort = true
	options.ReconnectOnFlusherError = true
	options.ReconnectWait = min(options.ReconnectWait, 250*time.Millisecond)
	options.ReconnectToServerCB = s.chooseServer(options.ReconnectToServerCB)
	// Buffer nothing during a reconnect.
	options.ReconnectBufSize = -1

	// The Sender must receive its own sentinels, and Close waits for the ClosedCB.
	options.NoEcho = false
	options.NoCallbacksAfterClientClose = false

	options.AsyncErrorCB = func(_ *nats.Conn, _ *nats.Subscription, err error) { s.onAsyncError(err) }
	options.DisconnectedErrCB = func(*nats.Conn, error) { s.onDisconnect() }
	options.LameDuckModeHandler = s.onLameDuck
	options.ClosedCB = func(*nats.Conn) { close(s.closed) }
	return options
}

// Close closes the connection. Messages that are still in flight get the outcome Unsure.
func (s *Sender) Close() {
	s.conn.Close()
	<-s.closed
	s.tracer.onDisconnect()
	// With the lock, no revision starts after the wait for them has.
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.revisions.Wait()
	s.following.Wait()
	s.expiryTimer.Stop()
}

// Routes returns the cache of the routes that the Sender's messages take.
func (s *Sender) Routes() *RouteCache { return s.routes }

// address returns the subject to publish to, for a message to a target.
func (s *Sender) address(target string) string {
	if s.kvPrefix != "" && strings.HasPrefix(target, "$KV.") {
		return s.kvPrefix + target
	}
	return target
}

// Closed returns a channel that is closed once the connection is. The server can close it too.
func (s *Sender) Closed() <-chan struct{} { return s.closed }

// Connected reports whether a message could be sent now.
func (s *Sender) Connected() bool { return s.conn.IsConnected() }

// Send publishes a batch of messages to one subject, in order, and returns without waiting for
// answers.
//
// fill is called for each message in order, to set its subject, headers and body. It gets the same
// msg each time, with whatever the previous call left in it.
//
// done is called once, when every message has an outcome, with one settle for each message. It may
// be called on any goroutine, and must not block. Each of messages then has the route by which it ended.
func (s *Sender) Send(
	subject string, messages []streams.Outgoing, fill func(i int, msg *nats.Msg), done func([]model.Settle),
) {
	b := s.begin(subject, messages, done)
	replyPrefix := strconv.AppendUint([]byte(s.inbox.prefix), b.id, replyBase)
	replyPrefix = append(replyPrefix, '-')

	var msg nats.Msg
	needsSentinel := false
	for i, message := range messages {
		fill(i, &msg)
		msg.Reply = string(strconv.AppendInt(replyPrefix, int64(i), replyBase))
		msg.Subject = s.address(msg.Subject)
		needsSentinel = needsSentinel || !message.Route.Acked && !message.Route.Replied
		if message.Route.Traced {
			s.tracer.follow(&msg, func(p path, err error) {
				if err == nil {
					s.onTraced(b, i, p)
				}
			})
		}

		err := s.conn.PublishMsg(&msg)
		if err == nil {
			continue
		}
		mayContinue := s.onPublishError(b, i, err)
		if !mayContinue {
			break
		}
	}

	s.mu.Lock()
	b.published = true
	if len(b.held) > 0 && b.remaining > 0 {
		s.revise(b, 0)
	}
	s.mu.Unlock()
	if needsSentinel {
		s.sendSentinel(b.id)
	}
}

// onPublishError gives an outcome to the message at position i, which could not be published. It
// reports whether the rest of the batch may still be published. If not, the rest counts as refused.
func (s *Sender) onPublishError(b *batch, i int, err error) (mayContinue bool) {
	outcome, fault := classifyPublishError(err)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.complete(b, i, outcome, fault)
	if outcome == model.Rejected {
		// The fault is in this message alone.
		return true
	}
	for unsent := i + 1; unsent < len(b.messages); unsent++ {
		s.complete(b, unsent, model.Refused, nil)
	}
	return false
}
