//go:build unix

package chaos

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

// direction is one of the two ways in which traffic crosses a link.
type direction uint8

const (
	// requests go from the side that opened the connection to the side that accepted it.
	requests direction = iota
	replies
)

// impairment is what a link does to its traffic. The zero value lets all traffic through. Traffic
// that is held arrives late, when the impairment ends, unless the connection is severed first.
type impairment struct {
	holdRequests bool
	holdReplies  bool
	// delay is added to each read, in both directions.
	delay time.Duration
}

var holdBothWays = impairment{holdRequests: true, holdReplies: true}

func (i impairment) holds(d direction) bool {
	if d == requests {
		return i.holdRequests
	}
	return i.holdReplies
}

// link is a TCP proxy to one address. A fault calls impair, may then call sever, and ends with
// restore. It is safe for concurrent use.
type link struct {
	// address is where the link listens.
	address string

	mu sync.Mutex
	// changed is broadcast when the impairment changes or a connection is closed.
	changed    *sync.Cond
	impairment impairment
	// open has both ends of each connection.
	open map[net.Conn]bool
}

// newLink starts a link to the destination. It listens on a free loopback port until the test ends.
func newLink(t *testing.T, destination string) *link {
	listener := rig.Must((&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	l := &link{address: listener.Addr().String(), open: map[net.Conn]bool{}}
	l.changed = sync.NewCond(&l.mu)
	var serving sync.WaitGroup
	serving.Go(func() { l.serve(t.Context(), listener, destination) })
	t.Cleanup(func() {
		_ = listener.Close()
		l.sever()
		l.restore()
		serving.Wait()
	})
	return l
}

// impair replaces the link's impairment.
func (l *link) impair(i impairment) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.impairment = i
	l.changed.Broadcast()
}

// restore ends the impairment, which delivers the traffic that was held.
func (l *link) restore() {
	l.impair(impairment{})
}

// sever closes the open connections, which loses the traffic that was held.
func (l *link) sever() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for conn := range l.open {
		_ = conn.Close()
	}
	clear(l.open)
	l.changed.Broadcast()
}

// serve connects each client to the destination. It returns when the listener and all the
// connections are closed.
func (l *link) serve(ctx context.Context, listener net.Listener, destination string) {
	var forwarding sync.WaitGroup
	defer forwarding.Wait()
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		server, err := (&net.Dialer{}).DialContext(ctx, "tcp", destination)
		if err != nil {
			// A nats-server waits before it redials a route that was refused, but not a route that was
			// accepted and then closed. The delay keeps it from redialling in a tight loop.
			time.AfterFunc(100*time.Millisecond, func() { _ = client.Close() })
			continue
		}
		l.addPair(client, server)
		forwarding.Go(func() { l.forward(client, server, requests) })
		forwarding.Go(func() { l.forward(server, client, replies) })
	}
}

func (l *link) addPair(a, b net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open[a] = true
	l.open[b] = true
}

func (l *link) closePair(a, b net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = a.Close()
	_ = b.Close()
	delete(l.open, a)
	delete(l.open, b)
	l.changed.Broadcast()
}

// forward copies traffic in one direction until either end fails, and then closes both ends.
func (l *link) forward(from, to net.Conn, d direction) {
	defer l.closePair(from, to)
	buffer := make([]byte, 256<<10)
	for {
		n, readErr := from.Read(buffer)
		delay := l.waitWhileHeld(from, d)
		if delay > 0 {
			<-time.After(delay)
		}
		_, writeErr := to.Write(buffer[:n])
		if readErr != nil || writeErr != nil {
			return
		}
	}
}

// waitWhileHeld waits until traffic may pass in the direction, or the connection is closed. It
// returns the delay to add to that traffic.
func (l *link) waitWhileHeld(conn net.Conn, d direction) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.impairment.holds(d) && l.open[conn] {
		l.changed.Wait()
	}
	return l.impairment.delay
}
