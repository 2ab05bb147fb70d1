package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
)

const (
	heartbeatInterval = 500 * time.Millisecond
	heartbeatTimeout  = time.Second

	// leaseDuration is how long a member may be silent before the others take it for dead. They
	// need one more heartbeat to notice, so a partition resumes within 5 s of its owner's silence.
	leaseDuration = 3 * time.Second
	// ownLeaseDuration is how long a member relies on its own heartbeat. It is shorter than
	// leaseDuration, so that a member stops before any other member can take it for dead.
	ownLeaseDuration = leaseDuration - heartbeatInterval
	// heartbeatTTL only removes the keys of dead members from the bucket. No lease depends on it. It is
	// longer than a server keeps a frozen client by default, so that a sidecar that starts still learns of that.
	heartbeatTTL = 10 * time.Minute

	// heartbeatPrefix, followed by a member's ID, is the key of that member's heartbeat.
	heartbeatPrefix = "member."
	heartbeatFormat = 1
)

var renewing = stall.Work{Failure: "cannot renew the lease, without which an instance gets no partition"}

// leaseListener is told what leases learns. Its methods are called from several goroutines, and
// must not block.
type leaseListener interface {
	// leasesChanged is called when this instance's lease was renewed, or a member may have died.
	leasesChanged()
	// planStored is called for each revision of the plan that the watcher reads.
	planStored(revision uint64)
	// leaseExpired is called when this instance can no longer rely on its own lease.
	leaseExpired()
}

// leases renews this instance's lease, and watches the bucket for the other members' heartbeats and
// for new plans. run starts one goroutine for each of those two jobs. Any goroutine may call the methods
// that implement those of [Member].
//
// Another member's lease is measured by the broker's clock alone: the timestamp of that member's
// last heartbeat is compared with the timestamp of this instance's. So the instances' clocks need
// not agree, and no lease ages while the bucket cannot be written.
type leases struct {
	store     Store
	logger    *slog.Logger
	id        string
	heartbeat func() assignment.Heartbeat
	listener  leaseListener
	// expiry calls listener.leaseExpired when ownLeaseDuration has passed since lastSent.
	expiry *time.Timer

	mu sync.Mutex
	// peers has the last heartbeat of each member by ID, including this instance's.
	peers map[string]peer
	// brokerNow is the timestamp of this instance's latest heartbeat, once the watcher has read
	// everything up to it. It is 0 until then.
	brokerNow int64
	// writableSince is the broker's time at which the bucket last came back after an outage.
	// Silence before that time does not count against a member.
	writableSince int64
	// server is the ID of the server that took the last heartbeat. serverChanged is set from a change of it
	// until the clock advances.
	server        string
	serverChanged bool
	// readUpTo is the last revision that the watcher has read with nothing behind it.
	readUpTo uint64
	// lastConfirmed is when brokerNow last advanced, by the local clock.
	lastConfirmed time.Time
	// lastSent is when the last acknowledged heartbeat was sent, by the local clock.
	lastSent time.Time
}

// peer is the last that was read from a member's key.
type peer struct {
	heartbeat assignment.Heartbeat
	// storedAt is the broker's timestamp, in nanoseconds.
	storedAt int64
	// left is set if the key was deleted.
	left bool
	// ranOut is set once the lease has been seen to run out. A later outage does not revive it.
	ranOut bool
}

func newLeases(store Store, id string, config assignment.MemberConfig, listener leaseListener) *leases {
	// The timer stays stopped until the first heartbeat is stored.
	expiry := time.AfterFunc(time.Hour, listener.leaseExpired)
	expiry.Stop()
	return &leases{
		store:     store,
		logger:    config.Logger,
		id:        id,
		heartbeat: config.Heartbeat,
		listener:  listener,
		expiry:    expiry,
		peers:     map[string]peer{},
	}
}

// run sends heartbeats and watches the bucket until the context ends.
func (l *leases) run(ctx context.Context) error {
	defer l.expiry.Stop()
	watcher := follow.Reader{
		JetStream: l.store.js,
		Log:       l.logger,
		Stream:    l.store.bucket.Stream,
		Filters:   []string{l.store.subject(heartbeatPrefix + "*"), l.store.subject(assignment.PlanKey)},
		Handle:    l.observe,
		Restart:   func() {},
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return watcher.Run(ctx) })
	group.Go(func() error {
		l.keepRenewing(ctx)
		return nil
	})
	return group.Wait()
}

func (l *leases) keepRenewing(ctx context.Context) {
	ticker := time.NewTicker(heartbeatInterval)
	defer ticker.Stop()
	conn := l.store.js.Conn()
	reconnected := conn.StatusChanged(nats.CONNECTED)
	defer conn.RemoveStatusListener(reconnected)
	answered := true
	var received uint64
	for ctx.Err() == nil {
		// A member that can send but not receive can do no work, and must not keep its partitions.
		if answered || hears(ctx, conn, received) {
			received = conn.Stats().InMsgs
			answered = l.renew(ctx) != 0
		} else if conn.IsConnected() {
			renewing.Note(ctx, context.DeadlineExceeded)
		}
		select {
		case <-ticker.C:
		case <-reconnected:
		case <-ctx.Done():
		}
	}
}

// hears reports whether a connection has received more messages than it had, or else gets an answer to a ping.
func hears(ctx context.Context, conn *nats.Conn, received uint64) bool {
	if conn.Stats().InMsgs != received {
		return true
	}
	ctx, stop := context.WithTimeout(ctx, heartbeatTimeout)
	defer stop()
	return conn.IsConnected() && conn.FlushWithContext(ctx) == nil
}

// renew writes one heartbeat, and returns its revision, or 0 if it was not stored.
func (l *leases) renew(ctx context.Context) uint64 {
	if !l.store.connected() {
		return 0
	}
	l.noteServer(l.store.js.Conn().ConnectedServerId())
	attempt, cancel := context.WithTimeout(ctx, heartbeatTimeout)
	defer cancel()
	heartbeat := l.heartbeat()
	sent := time.Now()
	revision, err := l.store.putHeartbeat(attempt, heartbeat)
	renewing.Note(ctx, err)
	if err != nil {
		l.logger.Debug("the lease was not renewed", "error", err)
		return 0
	}

	// The expiry timer may be late. If the old lease has run out, the new lease must not hide that.
	if !l.held() {
		l.listener.leaseExpired()
	}
	l.mu.Lock()
	if sent.After(l.lastSent) {
		l.lastSent = sent
		l.expiry.Reset(ownLeaseDuration - time.Since(sent))
	}
	l.mu.Unlock()
	l.listener.leasesChanged()
	return revision
}

// noteServer remembers the server through which the next heartbeat goes.
func (l *leases) noteServer(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.server != "" && l.server != id {
		l.serverChanged = true
	}
	l.server = id
}

// catchUp implements [Member.CatchUp].
func (l *leases) catchUp(ctx context.Context) {
	revision := l.renew(ctx)
	isUnread := func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.readUpTo < revision
	}
	backoff := wait.Backoff{Min: 200 * time.Microsecond, Max: 10 * time.Millisecond}
	for isUnread() {
		if !backoff.Sleep(ctx) {
			return
		}
	}
}

// observe handles a message from the bucket's watcher: a heartbeat, its deletion, or a plan.
func (l *leases) observe(msg follow.Message) {
	id, isHeartbeat := strings.CutPrefix(msg.Subject, l.store.subject(heartbeatPrefix))
	deleted := provision.IsRemoval(msg.Header)

	l.mu.Lock()
	if isHeartbeat {
		seen := peer{storedAt: msg.Time, left: deleted}
		_ = json.Unmarshal(msg.Data, &seen.heartbeat) // Even an unreadable heartbeat renews a lease.
		seen.heartbeat.ID = id
		seen.heartbeat.StoredAt = msg.Time
		seen.heartbeat.Revision = msg.Seq
		// Each new consumer reads the same heartbeats again.
		seen.ranOut = l.peers[id].ranOut && l.peers[id].storedAt == msg.Time
		l.peers[id] = seen
	}
	if msg.Pending == 0 {
		l.readUpTo = msg.Seq
	}
	// The clock advances only when nothing is left to read. The bucket keeps one value for each key,
	// so a member's heartbeat may have been overwritten by a later one that is still on its way.
	self := l.peers[l.id]
	hasNewOwnHeartbeat := !self.left && self.storedAt > 0 && self.storedAt != l.brokerNow
	clockAdvances := msg.Pending == 0 && hasNewOwnHeartbeat
	if clockAdvances {
		l.advanceClock(self.storedAt)
	}
	l.mu.Unlock()

	if !isHeartbeat {
		l.listener.planStored(msg.Seq)
	}
	if clockAdvances || deleted {
		l.listener.leasesChanged()
	}
}

// advanceClock sets brokerNow, and forgets members that are long dead. The caller holds mu.
func (l *leases) advanceClock(now int64) {
	// A long gap in this instance's own heartbeats may mean that no member could write, as during
	// a leader election. And after a server's restart the others may still be reconnecting. Every
	// member then gets a full lease from now on.
	hadGap := l.brokerNow != 0 && now-l.brokerNow > int64(leaseDuration/2)
	if hadGap || l.serverChanged {
		l.writableSince = now
	}
	l.serverChanged = false
	l.brokerNow = now
	l.lastConfirmed = time.Now()
	for id, p := range l.peers {
		p.ranOut = l.hasEnded(p, 0)
		l.peers[id] = p
		if now-p.storedAt > int64(heartbeatTTL) {
			delete(l.peers, id)
		}
	}
}

// held reports whether this instance holds its lease: it has read the other members' heartbeats,
// and none of those members can take it for dead yet.
func (l *leases) held() bool {
	_, held := l.heldAt()
	return held
}

// heldAt is like held, and also returns the broker's time of this instance's latest heartbeat.
func (l *leases) heldAt() (brokerNow int64, held bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	held = l.brokerNow != 0 && !l.peers[l.id].left && time.Since(l.lastSent) < ownLeaseDuration
	return l.brokerNow, held
}

// isolated implements [Member.Isolated].
func (l *leases) isolated(after time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(after) > leaseDuration && time.Since(l.lastConfirmed) > leaseDuration
}

// gone implements [Member.Gone].
func (l *leases) gone(id string, aliveAt int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.hasEnded(l.peers[id], aliveAt)
}

// renewedAt implements [Member.RenewedAt].
func (l *leases) renewedAt() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lastSent
}

// lastHeartbeat implements [Member.LastHeartbeat].
func (l *leases) lastHeartbeat(id string) assignment.Heartbeat {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.peers[id].heartbeat
}

// live implements [Member.Live].
func (l *leases) live() []assignment.Heartbeat {
	return l.heartbeatsWhere(func(p peer) bool { return !l.hasEnded(p, 0) })
}

// expired implements [Member.Expired].
func (l *leases) expired() []assignment.Heartbeat {
	return l.heartbeatsWhere(func(p peer) bool { return !p.left && l.hasEnded(p, 0) })
}

// heartbeatsWhere lists the last heartbeats of some members, in the order of their IDs. It calls matches with mu held.
func (l *leases) heartbeatsWhere(matches func(peer) bool) []assignment.Heartbeat {
	l.mu.Lock()
	defer l.mu.Unlock()
	var heartbeats []assignment.Heartbeat
	for _, p := range l.peers {
		if matches(p) {
			heartbeats = append(heartbeats, p.heartbeat)
		}
	}
	slices.SortFunc(heartbeats, func(a, b assignment.Heartbeat) int { return cmp.Compare(a.ID, b.ID) })
	return heartbeats
}

// hasEnded reports whether a member's lease was given up or has run out. The caller holds mu.
func (l *leases) hasEnded(p peer, aliveAt int64) bool {
	silentSince := max(p.storedAt, aliveAt)
	if !p.ranOut {
		silentSince = max(silentSince, l.writableSince)
	}
	// A member whose lease was ended by mistake joins again, and the plan may show that before its heartbeat does.
	hasLeft := p.left && p.storedAt >= aliveAt
	return hasLeft || l.brokerNow-silentSince > int64(leaseDuration)
}
