package jetstream

import (
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/private"
)

// ConnectExtra opens another connection with the servers and the credentials of the connection like, and with none
// of its callbacks. purpose becomes part of the connection's name.
//
// It is for the sidecar, and is not part of the public API.
func ConnectExtra(_ private.Key, like *nats.Conn, purpose string) (*nats.Conn, error) {
	options := like.Opts
	options.Name += " (" + purpose + ")"
	options.RetryOnFailedConnect = false
	options.DrainTimeout = time.Second

	options.ConnectedCB = nil
	options.DisconnectedCB = nil
	options.DisconnectedErrCB = nil
	options.ReconnectedCB = nil
	options.ReconnectErrCB = nil
	options.DiscoveredServersCB = nil
	options.LameDuckModeHandler = nil
	options.ClosedCB = nil
	// Without a callback, nats.go prints each error.
	options.AsyncErrorCB = func(*nats.Conn, *nats.Subscription, error) {}
	return connectBeside(like, options)
}
