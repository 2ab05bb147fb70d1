package jetstream

import (
	"log/slog"
	"testing"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/nats-delayer/delayer/internal/ops/embedded"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var quiet = slog.New(slog.DiscardHandler)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startServer starts a nats-server that stops when the test ends, and returns a client for it.
func startServer(t *testing.T) natsjs.JetStream {
	t.Helper()
	server, err := embedded.Start(embedded.OnLoopback(t.TempDir()), quiet)
	must(t, err)
	t.Cleanup(server.Stop)
	conn, err := nats.Connect(server.ClientURL())
	must(t, err)
	t.Cleanup(conn.Close)
	js, err := natsjs.New(conn)
	must(t, err)
	return js
}

// StartServer lets the tests of the public API, which are in package jetstream_test, start a server.
var StartServer = startServer
