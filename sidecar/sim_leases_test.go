package sidecar

import (
	"fmt"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/assignment"
)

const (
	simHeartbeatInterval = 500 * time.Millisecond
	// simLeaseOfDead is how long a crashed owner keeps its partitions, unless another host ends its lease.
	simLeaseOfDead = time.Second
	// noticeWithin is how soon a crashed host's lease must be ended, if nothing else is wrong.
	noticeWithin = 200 * time.Millisecond
	// leasesEnd is when the hosts stop looking for each other, because no fault is left.
	leasesEnd = faultsEnd + 2*time.Second
)

const (
	checkLeaseEnded promiseCheck = "takeover: leases that were ended early"
	checkLeaseKept  promiseCheck = "takeover: missing hosts whose servers had restarted or were cut off"
)

var takeoverChecks = []promiseCheck{checkLeaseEnded, checkLeaseKept}

// cluster is the model of which host is connected to which server. The hosts look for each other in it, and the
// real [assignment.Search] decides whose lease is ended.
type cluster struct {
	servers [3]simServer
	// members has every host that has started, including those that have crashed.
	members []*member
	// calmFrom is when the last fault of a server or a connection ends.
	calmFrom time.Duration
	// routesWholeFrom is when the last cut of a route ends.
	routesWholeFrom time.Duration
	clients         uint64
}

// simServer is one nats-server of the cluster.
type simServer struct {
	// starts is how often it has restarted, which is part of its ID.
	starts int
	// refusesUntil is when a stop ends. The server accepts no connection until then, but may still have old ones.
	refusesUntil time.Duration
	cutOffUntil  time.Duration
}

// member is a host as the cluster sees it.
type member struct {
	host    *host
	started time.Duration
	server  int
	// connection is zero while the host has none.
	connection assignment.Connection
	// closedAt says when the host lost each connection while its server kept running.
	closedAt map[assignment.Connection]time.Duration

	// last is the host's last heartbeat in the bucket, and leaseEnded is set if another host has deleted it.
	last       assignment.Heartbeat
	leaseEnded bool
	searches   map[*member]assignment.Search
}

func (c *cluster) serverID(number int) string {
	return fmt.Sprintf("server %d, start %d", number, c.servers[number].starts)
}

// joinCluster connects a host that has just started, and starts its heartbeats and its looks.
func (h *host) joinCluster() {
	m := &member{
		host:     h,
		started:  h.now(),
		closedAt: map[assignment.Connection]time.Duration{},
		searches: map[*member]assignment.Search{},
	}
	h.member = m
	h.cluster.members = append(h.cluster.members, m)
	m.connect()
	h.every(simHeartbeatInterval, m.storeHeartbeat)
	h.every(assignment.MissingFor, m.lookForOthers)
}

// every does something in the host's process at an interval, until leasesEnd.
func (h *host) every(interval time.Duration, do func()) {
	h.inProcess(interval, func() {
		if h.now() < leasesEnd {
			do()
			h.every(interval, do)
		}
	})
}

// connect connects to a random server, or keeps trying.
func (m *member) connect() {
	h, c := m.host, &m.host.cluster
	m.server = h.random.IntN(len(c.servers))
	if c.servers[m.server].refusesUntil > h.now() {
		c.calmFrom = max(c.calmFrom, h.now()+20*time.Millisecond)
		h.inProcess(10*time.Millisecond, m.connect)
		return
	}
	c.clients++
	m.connection = assignment.Connection{Server: c.serverID(m.server), Client: c.clients}
	m.storeHeartbeat()
}

// disconnect closes the host's connection, and lets it reconnect after a time.
func (m *member) disconnect(away time.Duration) {
	h := m.host
	m.connection = assignment.Connection{}
	h.stallAll(h.now() + away)
	h.inProcess(away, m.connect)
}

// drop closes the host's connection while its server keeps running, as when the process dies.
func (m *member) drop() {
	if m.isConnected() && m.host.cluster.servers[m.server].refusesUntil <= m.host.now() {
		m.closedAt[m.connection] = m.host.now()
	}
	m.connection = assignment.Connection{}
}

func (h *host) stallAll(until time.Duration) {
	h.cluster.calmFrom = max(h.cluster.calmFrom, until)
	for kind := range h.links {
		h.links[kind].stalledUntil = max(h.links[kind].stalledUntil, until)
	}
}

func (m *member) isConnected() bool { return m.connection.Server != "" }

func (m *member) reachesBucket() bool {
	return m.isConnected() && m.host.cluster.servers[m.server].cutOffUntil <= m.host.now()
}

func (m *member) storeHeartbeat() {
	if m.reachesBucket() {
		m.last = assignment.Heartbeat{Connection: m.connection, Revision: m.last.Revision + 1}
		m.leaseEnded = false
	}
}

// lookAt returns what a server says about a member.
func (w *world) lookAt(server int, other *member) assignment.Look {
	isJoined := func(server int) bool { return w.cluster.servers[server].cutOffUntil <= w.now() }
	look := assignment.Look{At: time.Now(), Server: w.cluster.serverID(server), Finding: assignment.Missing}
	if other.isConnected() && (other.server == server || isJoined(server) && isJoined(other.server)) {
		look.Finding = assignment.Found
	}
	return look
}

// dial stands in for jetstream.VisitServer, and for the look through the new connection.
func (w *world) dial(serverID string, other *member) assignment.Look {
	var look assignment.Look
	for number, server := range w.cluster.servers {
		if w.cluster.serverID(number) == serverID && server.refusesUntil <= w.now() {
			look = w.lookAt(number, other)
		}
	}
	look.Dialed = true
	return look
}

// lookForOthers stands in for peer.Watch.
func (m *member) lookForOthers() {
	h := m.host
	for _, other := range h.cluster.members {
		if other == m || other.leaseEnded || !m.isConnected() {
			continue
		}
		last := other.last
		search, step := m.searches[other].After(h.lookAt(m.server, other), last)
		if step == assignment.AskItsServer {
			search, step = search.After(h.dial(last.Connection.Server, other), last)
			if step != assignment.EndLease {
				h.ran(checkLeaseKept)
			}
		}
		m.searches[other] = search
		if step == assignment.EndLease {
			h.inProcess(h.upTo(h.conditions.latency), func() { m.endLease(other, last) })
		}
		m.requireNoticed(other)
	}
}

// endLease deletes another member's heartbeat by compare-and-set.
func (m *member) endLease(other *member, last assignment.Heartbeat) {
	h := m.host
	if !m.reachesBucket() || other.leaseEnded || other.last.Revision != last.Revision {
		m.searches[other] = assignment.Search{}
		return
	}
	h.note("host %d ends the lease of host %d", h.number, other.host.number)
	h.ran(checkLeaseEnded)
	other.leaseEnded = true

	closedAt, wasDropped := other.closedAt[last.Connection]
	wasCutOff := h.cluster.routesWholeFrom > h.now()-2*assignment.MissingFor
	switch {
	case other.host.crashed:
	case !wasDropped:
		h.fail("takeover: host %d loses its lease, although only a server or a route has failed", other.host.number)
	case h.now()-closedAt < assignment.MissingFor && !wasCutOff:
		h.fail("takeover: host %d loses its lease %v after its connection", other.host.number, h.now()-closedAt)
	}
}

// requireNoticed fails if another host crashed in a calm cluster, and this one has had the time to end its lease.
func (m *member) requireNoticed(other *member) {
	h := m.host
	crashedAt, isKnown := other.closedAt[other.last.Connection]
	wasCalm := max(h.cluster.calmFrom, h.frozenUntil)+2*assignment.MissingFor < crashedAt
	if other.host.crashed && isKnown && wasCalm && h.now() > max(crashedAt, m.started)+noticeWithin {
		h.fail("takeover: host %d has not ended the lease of host %d, which crashed at %v",
			h.number, other.host.number, crashedAt)
	}
}

// keepsLease reports whether a host still counts as the owner of its partitions.
func (m *member) keepsLease() bool {
	h := m.host
	return !m.leaseEnded && (!h.crashed || h.now() < h.crashedAt+simLeaseOfDead)
}

// injectClusterFault restarts a server, cuts its routes, or closes one connection.
func (w *world) injectClusterFault() {
	c := &w.cluster
	connected := slices.DeleteFunc(slices.Clone(c.members), func(m *member) bool { return !m.isConnected() })
	if len(connected) == 0 {
		return
	}
	victim := pick(w, connected...)
	number := victim.server
	onServer := slices.DeleteFunc(connected, func(m *member) bool { return m.server != number })
	length := w.upTo(pick(w, 50*time.Millisecond, 600*time.Millisecond))
	until := w.now() + length
	if c.servers[number].refusesUntil > w.now() {
		return
	}
	c.calmFrom = max(c.calmFrom, until)

	kind := pick(w, "server restarts", "server restarts", "cut routes", "closed connections")
	w.counts[kind]++
	w.note("%s: server %d, host %d, until %v", kind, number, victim.host.number, until)
	switch kind {
	case "server restarts":
		w.restartServer(number, onServer, length)
	case "cut routes":
		c.servers[number].cutOffUntil = max(c.servers[number].cutOffUntil, until)
		c.routesWholeFrom = max(c.routesWholeFrom, until)
		for _, m := range onServer {
			m.host.stallAll(until)
		}
	case "closed connections":
		victim.drop()
		victim.disconnect(length)
	}
}

// restartServer stops a server for a time. It closes its connections at once, or one by one as a lame duck does.
// Each host reconnects at a moment of its own.
func (w *world) restartServer(number int, onServer []*member, length time.Duration) {
	server := &w.cluster.servers[number]
	server.refusesUntil = w.now() + length + time.Millisecond
	closeWithin := pick(w, time.Nanosecond, length)
	for _, m := range onServer {
		connection := m.connection
		w.after(w.upTo(closeWithin), func() {
			if m.connection == connection {
				m.disconnect(w.upTo(600 * time.Millisecond))
			}
		})
	}
	w.after(length, func() { server.starts++ })
}
