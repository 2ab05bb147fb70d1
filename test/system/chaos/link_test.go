//go:build unix

package chaos

import (
	"net"
	"sync"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

// harm is what a link does to its traffic. What is held arrives late, unless the connection breaks first.
type harm struct {
	holdsRequests, holdsReplies bool
	delay                       time.Duration
}

var cutOff = harm{holdsRequests: true, holdsReplies: true}

// link is a proxy to one address.
type link struct {
	address string

	mu      sync.Mutex
	changed *sync.Cond
	harm    harm
	conns   map[net.Conn]bool
}

func newLink(t *testing.T, to string) *link {
	listener := rig.Must((&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	l := &link{address: listener.Addr().String(), conns: map[net.Conn]bool{}}
	l.changed = sync.NewCond(&l.mu)
	var pipes sync.WaitGroup
	pipes.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := (&net.Dialer{}).DialContext(t.Context(), "tcp", to)
			if err != nil {
				// A server whose route is taken and dropped dials again at once, as it would not if it were refused.
				time.AfterFunc(100*time.Millisecond, func() { _ = near.Close() })
				continue
			}
			l.change(func() { l.conns[near], l.conns[far] = true, true })
			pipes.Go(func() { l.pipe(near, far, func(h harm) bool { return h.holdsRequests }) })
			pipes.Go(func() { l.pipe(far, near, func(h harm) bool { return h.holdsReplies }) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		l.sever()
		l.do(harm{})
		pipes.Wait()
	})
	return l
}

func (l *link) change(edit func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	edit()
	l.changed.Broadcast()
}

func (l *link) do(h harm) { l.change(func() { l.harm = h }) }

// sever breaks the connections, and loses what they hold.
func (l *link) sever() {
	l.change(func() {
		for conn := range l.conns {
			_ = conn.Close()
		}
		clear(l.conns)
	})
}

func (l *link) pipe(from, to net.Conn, holds func(harm) bool) {
	defer l.change(func() {
		_, _ = from.Close(), to.Close()
		delete(l.conns, from)
		delete(l.conns, to)
	})
	buffer := make([]byte, 256<<10)
	for {
		n, err := from.Read(buffer)
		l.mu.Lock()
		for holds(l.harm) && l.conns[from] {
			l.changed.Wait()
		}
		delay := l.harm.delay
		l.mu.Unlock()
		if delay > 0 {
			<-time.After(delay)
		}
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			return
		}
	}
}
