package jetstream

import (
	"crypto/tls"
	"net"

	"github.com/nats-io/nats.go"
)

// connectBeside opens a second connection to the cluster of the connection like. If none of the
// servers in the options takes it, it tries the servers that like has discovered.
//
// Those come second because nats.go never forgets a server that it was given, although it does
// forget a discovered one that has left the cluster.
func connectBeside(like *nats.Conn, options nats.Options) (*nats.Conn, error) {
	conn, err := options.Connect()
	if err == nil || len(like.DiscoveredServers()) == 0 {
		return conn, err
	}

	// The server that like is connected to is tried first. Unlike DiscoveredServers, these URLs have
	// the login that was in the given URL.
	options.Url = like.ConnectedUrl()
	options.Servers = nil
	hasBareAddress := false
	for _, server := range like.ServerPool() {
		hasBareAddress = hasBareAddress || net.ParseIP(server.URL.Hostname()) != nil
		if server.URL.String() != options.Url {
			options.Servers = append(options.Servers, server.URL.String())
		}
	}
	if hasBareAddress {
		options.TLSConfig = withServerNameOf(like, options.TLSConfig)
	}
	return options.Connect()
}

// withServerNameOf returns a TLS config that checks certificates for the name that conn checked its
// server's for. Servers announce each other by IP address, which their certificates rarely have.
func withServerNameOf(conn *nats.Conn, config *tls.Config) *tls.Config {
	state, err := conn.TLSConnectionState()
	if err != nil || state.ServerName == "" {
		return config
	}
	named := &tls.Config{MinVersion: tls.VersionTLS12}
	if config != nil {
		named = config.Clone()
	}
	named.ServerName = state.ServerName
	return named
}
