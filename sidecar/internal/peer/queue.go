package peer

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
)

const (
	// queueInterval is how often a QueueGroup checks its connection and the other instances.
	queueInterval = 500 * time.Millisecond
	// inTouchFor is how long a round trip to the server shows that no request has waited long. It is shorter
	// than a lease, so an instance stops acting on requests before the others can go on without it.
	inTouchFor = 2500 * time.Millisecond
	// agreeTimeout bounds each wait for the bucket or for the other instances. Requests must be taken without them.
	agreeTimeout = time.Second
)

// Endpoint is a subject on which a QueueGroup takes requests.
type Endpoint struct {
	Subject string
	// Handle must not block. late is set if the request may have waited for so long that its sender has given up.
	Handle func(msg *nats.Msg, late bool)
}

// QueueGroup keeps an instance in the queue group that shares the users' requests, and leaves frozen instances behind.
//
// A frozen instance cannot unsubscribe, and nobody can do that for it. So the others move to a queue group with
// another name, the next generation. The server gives each request to one member of each group, and the frozen
// instance drops its copies when it thaws. No request may be handled in two groups, so a move has two steps: each
// instance leaves the old group and says so in its heartbeat, and joins the new group once all have done that.
//
// Create it with NewQueueGroup, and call Run. Any goroutine may call the other methods.
type QueueGroup struct {
	presence  *Presence
	conn      *nats.Conn
	fleet     *fleet.Member
	logger    *slog.Logger
	endpoints []Endpoint
	joined    chan struct{}

	// Run's goroutine owns these. reconnects is the connection's count at the last step, and reconnected is set
	// if it rose in that step.
	reconnects  uint64
	reconnected bool

	// mu guards the fields below, and is held while the subscriptions change.
	mu sync.Mutex
	// current is nil while the instance is in no group.
	current *membership
	stopped bool
}

// NewQueueGroup returns a QueueGroup that has not joined yet.
func NewQueueGroup(presence *Presence, member *fleet.Member, logger *slog.Logger) *QueueGroup {
	return &QueueGroup{presence: presence, conn: presence.conn, fleet: member, logger: logger, joined: make(chan struct{})}
}

// Name returns the name of the instance's queue group.
func (g *QueueGroup) Name() string { return groupName(g.presence.Generation()) }

func groupName(generation uint64) string {
	if generation == 0 {
		return micro.DefaultQueueGroup
	}
	return micro.DefaultQueueGroup + "." + strconv.FormatUint(generation, 10)
}

// Joined returns a channel that is closed once the instance takes requests, or has stopped.
func (g *QueueGroup) Joined() <-chan struct{} { return g.joined }

// Run takes requests on the endpoints until the context ends. It fails only if it cannot subscribe.
func (g *QueueGroup) Run(ctx context.Context, endpoints []Endpoint) error {
	g.endpoints = endpoints
	g.reconnects = g.conn.Stats().Reconnects
	defer g.Stop()
	ticker := time.NewTicker(queueInterval)
	defer ticker.Stop()
	connected := g.conn.StatusChanged(nats.CONNECTED)
	defer g.conn.RemoveStatusListener(connected)
	for {
		if err := g.step(ctx); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		case <-g.presence.told:
		case <-connected:
			ticker.Reset(queueInterval) // hasLeftConnectionOpen needs a whole interval.
		}
	}
}

// Stop leaves the group for good. The requests that the server has already routed here are still handled.
func (g *QueueGroup) Stop() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stopped = true
	g.current.end(g.presence.highestKnown())
	g.current = nil
	g.markJoined()
}

// markJoined closes the channel of Joined. The caller holds mu.
func (g *QueueGroup) markJoined() {
	if !wait.Closed(g.joined) {
		close(g.joined)
	}
}

// step moves the instance to the group that it should be in, with subscriptions that have no late requests.
func (g *QueueGroup) step(ctx context.Context) error {
	g.mu.Lock()
	current, stopped := g.current, g.stopped
	g.mu.Unlock()

	inTouch := current != nil && current.extend(g.lastInTouch(ctx))
	if inTouch && !g.conn.IsConnected() && time.Since(g.fleet.RenewedAt()) > agreeTimeout {
		// The others may move on meanwhile, and nats.go would subscribe in the old group again.
		g.leave(g.presence.Generation())
		return nil
	}
	if !inTouch && !stopped {
		// The others may have moved on, before this instance started or while it was out of touch.
		if !g.roundTrip(ctx) {
			return nil
		}
		g.catchUp(ctx)
	}
	if generation := g.chooseGeneration(ctx); generation > g.presence.Generation() {
		g.leaveBelow(ctx, generation)
	} else if inTouch {
		return nil
	}
	g.awaitOthers(ctx)
	return g.join()
}

// lastInTouch returns the latest time such that every request from before it has been read. It may be zero.
func (g *QueueGroup) lastInTouch(ctx context.Context) time.Time {
	now := time.Now()
	if renewed := g.fleet.RenewedAt(); now.Sub(renewed) < 2*queueInterval {
		return renewed
	}
	// No request waits for an instance that knows that it has no connection.
	if g.roundTrip(ctx) || !g.conn.IsConnected() {
		return now
	}
	return time.Time{}
}

func (g *QueueGroup) roundTrip(ctx context.Context) bool {
	ctx, stop := context.WithTimeout(ctx, inTouchFor)
	defer stop()
	return g.conn.IsConnected() && g.conn.FlushWithContext(ctx) == nil
}

// catchUp stores a heartbeat, and reads those that the others have stored before it.
func (g *QueueGroup) catchUp(ctx context.Context) {
	ctx, stop := context.WithTimeout(ctx, agreeTimeout)
	defer stop()
	g.fleet.CatchUp(ctx)
}

// chooseGeneration returns the highest generation that any instance has reached, or the next one if a frozen
// instance or a dead connection is in that.
func (g *QueueGroup) chooseGeneration(ctx context.Context) uint64 {
	generation := g.presence.highestKnown()
	for _, heartbeat := range g.fleet.Live() {
		generation = max(generation, heartbeat.Queue)
	}
	// A server that does not report must not keep this instance from showing that it is in touch.
	ctx, stop := context.WithTimeout(ctx, agreeTimeout)
	defer stop()
	if g.hasLeftConnectionOpen(ctx) {
		generation = max(generation, g.presence.Generation()+1)
		g.logger.Warn("a server still has this instance's last connection, so requests go to a new queue group",
			"queue_group", groupName(generation))
	}
	for _, last := range g.fleet.Expired() {
		if last.Queue >= generation && g.hasConnections(ctx, last.ID, 1) {
			generation = last.Queue + 1
			g.presence.tell(last.ID, generation)
			g.logger.Warn("an instance is connected but does not renew its lease, so requests go to the others",
				"other", last.ID, "host", last.Host, "queue_group", groupName(generation))
		}
	}
	return generation
}

// hasLeftConnectionOpen reports whether the instance has given up a stalled connection that its server still has.
// It looks one step after a reconnect, by when the servers have heard of a connection that was closed in good order.
func (g *QueueGroup) hasLeftConnectionOpen(ctx context.Context) bool {
	mustLook := g.reconnected
	reconnects := g.conn.Stats().Reconnects
	g.reconnected = reconnects != g.reconnects
	g.reconnects = reconnects
	return mustLook && g.hasConnections(ctx, g.presence.instance, 2)
}

// hasConnections reports whether the servers have at least this many connections with an instance's presence.
func (g *QueueGroup) hasConnections(ctx context.Context, instance string, count int) bool {
	if !g.presence.works.Load() || !validInstanceID.MatchString(instance) {
		return false
	}
	finder := newFinder(g.conn, g.presence.names)
	defer finder.close()
	return finder.lookFor(ctx, instance, count).Finding == assignment.Found
}

// leave ends the instance's subscriptions, given the generation that the instances have reached.
func (g *QueueGroup) leave(generation uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.current.end(generation)
	g.current = nil
}

// leaveBelow leaves the group of an earlier generation, and tells the other instances.
func (g *QueueGroup) leaveBelow(ctx context.Context, generation uint64) {
	g.leave(generation)
	g.presence.left.Store(generation)
	for _, heartbeat := range g.fleet.Live() {
		if heartbeat.Queue < generation {
			g.presence.tell(heartbeat.ID, generation)
		}
	}
	g.catchUp(ctx)
}

// awaitOthers waits until every live instance has left the groups before this instance's.
func (g *QueueGroup) awaitOthers(ctx context.Context) {
	ctx, stop := context.WithTimeout(ctx, agreeTimeout)
	defer stop()
	isBehind := func(heartbeat assignment.Heartbeat) bool { return heartbeat.Queue < g.presence.Generation() }
	backoff := wait.Backoff{Min: time.Millisecond, Max: 10 * time.Millisecond}
	for slices.ContainsFunc(g.fleet.Live(), isBehind) {
		if !backoff.Sleep(ctx) {
			return
		}
	}
}

// join subscribes to the endpoints. Subscriptions that were out of touch end only after that, so there is no gap.
func (g *QueueGroup) join() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stopped {
		return nil
	}
	previous := g.current
	g.current = newMembership(g.presence.Generation())
	err := g.current.subscribe(g.conn, g.endpoints)
	previous.end(g.presence.Generation())
	g.markJoined()
	return err
}

// membership is one set of subscriptions in a queue group. It is safe for concurrent use.
//
// A request does not say how long it has waited. So once the instance has been out of touch, every request on these
// subscriptions counts as late, and new requests need new subscriptions.
type membership struct {
	generation    uint64
	subscriptions []*nats.Subscription
	// ended is closed by end, after it has set superseded.
	ended chan struct{}
	// superseded is set if the instances have moved to a later generation.
	superseded bool

	mu sync.Mutex
	// inTouchUntil is when requests begin to count as late. Once it has passed, it never changes.
	inTouchUntil time.Time
}

func newMembership(generation uint64) *membership {
	return &membership{generation: generation, ended: make(chan struct{}), inTouchUntil: time.Now().Add(inTouchFor)}
}

func (m *membership) subscribe(conn *nats.Conn, endpoints []Endpoint) error {
	for _, endpoint := range endpoints {
		subscription, err := conn.QueueSubscribe(endpoint.Subject, groupName(m.generation), func(msg *nats.Msg) {
			m.receive(endpoint, msg)
		})
		if err != nil {
			return err
		}
		m.subscriptions = append(m.subscriptions, subscription)
		// At a pending limit, requests would be dropped with no reply. So there is no such limit. The callback
		// blocks only from a thaw until the next step, and the runner limits the number of requests.
		if err := subscription.SetPendingLimits(-1, -1); err != nil {
			return err
		}
	}
	return nil
}

func (m *membership) receive(endpoint Endpoint, msg *nats.Msg) {
	if m.extend(time.Time{}) {
		endpoint.Handle(msg, false)
		return
	}
	<-m.ended
	// Otherwise another instance may have had a copy, and has answered it.
	if !m.superseded {
		endpoint.Handle(msg, true)
	}
}

// extend notes that the instance was in touch at a time. It reports false if it has ever been out of touch.
func (m *membership) extend(inTouch time.Time) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Now().After(m.inTouchUntil) {
		return false
	}
	if until := inTouch.Add(inTouchFor); until.After(m.inTouchUntil) {
		m.inTouchUntil = until
	}
	return true
}

// end unsubscribes, given the generation that the instances have reached. Call it once. m may be nil.
func (m *membership) end(generation uint64) {
	if m == nil {
		return
	}
	m.superseded = generation > m.generation
	close(m.ended)
	for _, subscription := range m.subscriptions {
		_ = subscription.Drain() // This fails only on a closed connection.
	}
}
