package connect

import (
	"errors"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
)

// A server that is frozen or has lost its power closes no connection, and nats.go's pings find that out only after 10
// to 15 s. The other servers have new leaders after 4 to 9 s. Quicker pings would also give up a slow link, on which a
// pong waits behind the messages. So the server is left only if nothing at all arrives.
const (
	// quietFor is how long nothing may arrive before the server is pinged.
	quietFor    = time.Second
	pongTimeout = 2 * time.Second
)

// leaveSilentServers moves a connection to another server whenever its own has gone silent. It returns once the
// connection is closed.
func leaveSilentServers(conn *nats.Conn, logger *slog.Logger) {
	closed := conn.StatusChanged(nats.CLOSED)
	defer conn.RemoveStatusListener(closed)
	for !conn.IsClosed() {
		before := conn.Stats()
		select {
		case <-closed:
			return
		case <-time.After(quietFor):
		}
		isQuiet := func() bool {
			now := conn.Stats()
			return now.InMsgs == before.InMsgs && now.Reconnects == before.Reconnects && conn.IsConnected()
		}
		if len(conn.Servers()) < 2 || !isQuiet() {
			continue
		}
		// If this process was the one that was frozen, the pong is there by the second ping.
		if isUnanswered(conn, pongTimeout) && isUnanswered(conn, quietFor/4) && isQuiet() {
			logger.Warn("nats-server does not answer; connecting to another")
			_ = conn.ForceReconnect() // This fails only on a closed connection.
		}
	}
}

func isUnanswered(conn *nats.Conn, timeout time.Duration) bool {
	return errors.Is(conn.FlushTimeout(timeout), nats.ErrTimeout)
}
