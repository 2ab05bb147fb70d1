package httpguard

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"testing"
	"time"
)

// connection is a client's side of one HTTP connection.
type connection struct {
	net.Conn
	replies *bufio.Reader
}

func dial(t *testing.T, listener net.Listener) connection {
	conn, err := (&net.Dialer{}).DialContext(t.Context(), "tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	if err := conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		t.Fatal(err)
	}
	return connection{conn, bufio.NewReader(conn)}
}

func (c connection) send(path string) {
	_, _ = fmt.Fprintf(c, "GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n", path) // isAnswered notices a failure.
}

func (c connection) isAnswered() bool {
	response, err := http.ReadResponse(c.replies, nil)
	if err != nil {
		return false
	}
	_, err = io.Copy(io.Discard, response.Body)
	return response.Body.Close() == nil && err == nil
}

// patientListener accepts connections that never time out, so only the limit can close one.
type patientListener struct{ net.Listener }

func (l patientListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return patientConn{conn}, err
}

type patientConn struct{ net.Conn }

func (patientConn) SetWriteDeadline(time.Time) error { return nil }

// SetReadDeadline keeps a deadline in the past, with which the server interrupts its own reads.
func (c patientConn) SetReadDeadline(deadline time.Time) error {
	if deadline.After(time.Now()) {
		deadline = time.Time{}
	}
	return c.Conn.SetReadDeadline(deadline)
}

func TestOf600IdleConnectionsEnoughGiveWayAndABusyOneStays(t *testing.T) {
	const count = 600
	listener, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	working, finish := make(chan struct{}), make(chan struct{})
	defer Serve(patientListener{listener}, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			close(working)
			<-finish
		}
	}), slog.New(slog.DiscardHandler))()
	busy := dial(t, listener)
	busy.send("/slow")
	<-working

	var idle []connection
	for i := range count {
		c := dial(t, listener)
		c.send("/healthz")
		if !c.isAnswered() {
			t.Fatalf("connection %d got no answer", i)
		}
		idle = append(idle, c)
	}
	close(finish)
	if !busy.isAnswered() {
		t.Error("the connection with a request under way was closed")
	}
	open := 0
	for _, c := range idle {
		c.send("/healthz")
		if c.isAnswered() {
			open++
		}
	}
	// One place is the busy connection's, and one is kept free.
	if want := maxConnections - 2; open != want {
		t.Errorf("%d idle connections are still open, want %d", open, want)
	}
}

func TestTheOldestConnectionsGiveWayEvenIfTheyNeverSentARequest(t *testing.T) {
	closer := newIdleCloser()
	var conns []*closeCounter
	for range maxConnections + 1 {
		conn := &closeCounter{}
		conns = append(conns, conn)
		closer.track(conn, http.StateNew)
	}
	for i, conn := range conns {
		if isClosed := conn.closes > 0; isClosed != (i < 2) {
			t.Fatalf("connection %d is closed: %t; want only the first two closed", i, isClosed)
		}
	}
}

type closeCounter struct {
	net.Conn
	closes int
}

func (c *closeCounter) Close() error {
	c.closes++
	return nil
}
