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
	options := optionsBeside(like.Opts, purpose)
	options.DrainTimeout = time.Second
	// Without a callback, nats.go prints each error.
	options.AsyncErrorCB = func(*nats.Conn, *nats.Subscription, error) {}
	return connectBeside(like, options)
}

// optionsBeside adapts the options of the sidecar's main connection for another connection. Its first connect must
// succeed, and none of the main connection's callbacks applies to it.
func optionsBeside(options nats.Options, purpose string) nats.Options {
	options.Name += " (" + purpose + ")"
	options.RetryOnFailedConnect = false

	options.ConnectedCB = nil
	options.DisconnectedCB = nil
	options.DisconnectedErrCB = nil
	options.ReconnectedCB = nil
	options.ReconnectErrCB = nil
	options.DiscoveredServersCB = nil
	options.LameDuckModeHandler = nil
	options.ClosedCB = nil
	options.AsyncErrorCB = nil
	return options
}
