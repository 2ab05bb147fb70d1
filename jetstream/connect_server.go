package jetstream

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/private"
)

const (
	// maxAddresses is how many of a connection's known addresses VisitServer dials.
	maxAddresses = 16
	// leastDials is how often VisitServer dials in all, at least. One address may lead to several servers.
	leastDials   = 12
	visitTimeout = time.Second
)

// VisitServer opens a new connection to the server with an ID, calls visit with it, and closes it. If no such server
// accepts a connection, visit is not called. Only the addresses that the connection like knows are dialed, with
// its credentials.
//
// It is for the sidecar, and is not part of the public API.
func VisitServer(ctx context.Context, _ private.Key, like *nats.Conn, serverID string, visit func(*nats.Conn)) {
	ctx, stopDialing := context.WithCancel(ctx)
	defer stopDialing()
	servers := like.ServerPool()
	servers = servers[:min(len(servers), maxAddresses)]

	var first sync.Once
	var dialing sync.WaitGroup
	for _, server := range servers {
		options := optionsBeside(like.Opts, "asking after another instance")
		options.Url = server.URL.String()
		options.Servers = nil
		options.AllowReconnect = false
		options.Timeout = visitTimeout
		options.AsyncErrorCB = func(*nats.Conn, *nats.Subscription, error) {}
		if net.ParseIP(server.URL.Hostname()) != nil {
			options.TLSConfig = withServerNameOf(like, options.TLSConfig)
		}
		dialing.Go(func() {
			for dials := 0; dials < leastDials && ctx.Err() == nil; dials += len(servers) {
				conn, err := options.Connect()
				if err != nil {
					return
				}
				if conn.ConnectedServerId() == serverID {
					stopDialing()
					first.Do(func() { visit(conn) })
				}
				conn.Close()
			}
		})
	}
	dialing.Wait()
}
