package peer

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

func presenceSubject(d names.Deployment, instance string) string {
	return d.Inner("presence", "of", instance)
}

// Presence is the subscription that an instance keeps from its start to its end, so that the others can ask the
// servers whether its process is still connected. The only messages on it are new generations of the [QueueGroup].
//
// Create it with NewPresence, and call Start. Any goroutine may call the other methods.
type Presence struct {
	// Embedded is as in [assignment.Connection]. Set it before Start.
	Embedded bool

	conn     *nats.Conn
	names    names.Deployment
	instance string

	// works is set once the instance has found itself. Until then its login may lack a permission, so it neither
	// looks for others nor invites them to look for it.
	works atomic.Bool
	// left is the generation below which the instance has left every queue group. It outlasts a session.
	left atomic.Uint64
	// told is raised when another instance has sent a generation.
	told wait.Signal

	mu sync.Mutex
	// highestTold is the highest generation that was sent.
	highestTold uint64
}

// NewPresence returns the presence of an instance.
func NewPresence(conn *nats.Conn, d names.Deployment, instance string) *Presence {
	return &Presence{conn: conn, names: d, instance: instance, told: wait.NewSignal()}
}

// Start subscribes until stop is called. The end of the context does not stop it, because the instance then still
// has partitions to hand over.
func (p *Presence) Start(ctx context.Context) (stop func()) {
	subscription, err := p.conn.Subscribe(presenceSubject(p.names, p.instance), p.receive)
	if err != nil {
		return func() {} // The connection is closed.
	}
	ctx, stopFinding := context.WithCancel(ctx)
	var finding sync.WaitGroup
	finding.Go(func() { p.works.Store(p.findSelf(ctx)) })
	return func() {
		stopFinding()
		finding.Wait()
		_ = subscription.Unsubscribe() // This fails only on a closed connection.
	}
}

// findSelf looks for this instance until it is found. It reports false if the context ends first.
func (p *Presence) findSelf(ctx context.Context) bool {
	finder := newFinder(p.conn, p.names)
	defer finder.close()
	// Each look that a login may not make is an error in the server's log, so the pauses grow long.
	backoff := wait.Backoff{Min: time.Second, Max: time.Hour}
	for {
		look := finder.look(ctx, p.instance)
		if look.Finding == assignment.Found {
			return true
		}
		pause := lookInterval
		if look.Server != "" {
			pause = backoff.Next()
		}
		if !wait.Sleep(ctx, pause) {
			return false
		}
	}
}

// Connection returns the connection for the instance's heartbeat. It is zero if the others must go by the lease.
func (p *Presence) Connection() assignment.Connection {
	server := p.conn.ConnectedServerId()
	client, err := p.conn.GetClientID()
	if !p.works.Load() || server == "" || err != nil {
		return assignment.Connection{}
	}
	return assignment.Connection{Server: server, Client: client, Embedded: p.Embedded}
}

// Generation returns the generation of the queue group for the instance's heartbeat.
func (p *Presence) Generation() uint64 { return p.left.Load() }

// tell sends a generation to another instance, which may read it much later.
func (p *Presence) tell(instance string, generation uint64) {
	if p.works.Load() && instance != p.instance && validInstanceID.MatchString(instance) {
		// The heartbeat says the same, so this may be lost.
		_ = p.conn.Publish(presenceSubject(p.names, instance), strconv.AppendUint(nil, generation, 10))
	}
}

func (p *Presence) receive(msg *nats.Msg) {
	generation, err := strconv.ParseUint(string(msg.Data), 10, 32)
	if err != nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.highestTold = max(p.highestTold, generation)
	p.told.Raise()
}

// highestKnown returns the highest generation that the instance has reached, or has been told of.
func (p *Presence) highestKnown() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return max(p.highestTold, p.left.Load())
}
