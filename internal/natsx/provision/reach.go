package provision

import (
	"strings"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// JetStream reaches the JetStream of a domain, or behind an API prefix, or else the connection's own.
func JetStream(conn *nats.Conn, domain, apiPrefix string) (natsjs.JetStream, error) {
	switch {
	case domain != "":
		return natsjs.NewWithDomain(conn, domain)
	case apiPrefix != "":
		return natsjs.NewWithAPIPrefix(conn, apiPrefix)
	}
	return natsjs.New(conn)
}

// APIPrefix is what the subjects of a JetStream's API begin with, up to and including the dot.
func APIPrefix(js natsjs.JetStream) string {
	switch options := js.Options(); {
	case options.Domain != "":
		return "$JS." + options.Domain + ".API."
	case options.APIPrefix != "":
		return strings.TrimSuffix(options.APIPrefix, ".") + "."
	}
	return natsjs.DefaultAPIPrefix
}
