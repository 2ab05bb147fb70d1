package provision

import (
	"strings"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// JetStream returns a client for the JetStream in a domain, or for the JetStream behind an API
// prefix. If both are empty, it returns a client for the connection's own JetStream.
func JetStream(conn *nats.Conn, domain, apiPrefix string) (natsjs.JetStream, error) {
	switch {
	case domain != "":
		return natsjs.NewWithDomain(conn, domain)
	case apiPrefix != "":
		return natsjs.NewWithAPIPrefix(conn, apiPrefix)
	}
	return natsjs.New(conn)
}

// APIPrefix returns the prefix of the API subjects that js uses, with its final dot. The default is
// "$JS.API.".
func APIPrefix(js natsjs.JetStream) string {
	options := js.Options()
	switch {
	case options.Domain != "":
		return "$JS." + options.Domain + ".API."
	case options.APIPrefix != "":
		return strings.TrimSuffix(options.APIPrefix, ".") + "."
	}
	return natsjs.DefaultAPIPrefix
}
