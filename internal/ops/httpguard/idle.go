package httpguard

import (
	"net"
	"net/http"
	"slices"
	"sync"
)

// idleCloser keeps room for one more connection, by closing the one that has waited longest for a
// request. Otherwise idle connections could use up the limit, and a health check would wait for them
// to time out. It is safe for concurrent use.
type idleCloser struct {
	mu sync.Mutex
	// open has the connections that neither this nor the server has closed.
	open map[net.Conn]struct{}
	// idle has the connections with no request under way, in the order in which they became idle. A
	// request whose headers have not all arrived is not under way.
	idle []net.Conn
}

func newIdleCloser() *idleCloser { return &idleCloser{open: map[net.Conn]struct{}{}} }

// track is an http.Server's ConnState.
func (c *idleCloser) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idle = slices.DeleteFunc(c.idle, func(other net.Conn) bool { return other == conn })
	switch state {
	case http.StateNew:
		c.open[conn] = struct{}{}
		// A new connection has had no chance to send its request, so it is not the one to close.
		c.makeRoom()
		c.idle = append(c.idle, conn)
	case http.StateIdle:
		c.idle = append(c.idle, conn)
		c.makeRoom()
	case http.StateClosed, http.StateHijacked:
		delete(c.open, conn)
	case http.StateActive:
	}
}

func (c *idleCloser) makeRoom() {
	if len(c.open) >= maxConnections && len(c.idle) > 0 {
		_ = c.idle[0].Close() // This fails only if it is closed already.
		delete(c.open, c.idle[0])
		c.idle = slices.Delete(c.idle, 0, 1)
	}
}
