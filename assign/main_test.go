package assign_test

import (
	"log/slog"
	"os"
	"testing"

	"go.uber.org/goleak"

	"github.com/nats-delayer/delayer/internal/ops/embedded"
	"github.com/nats-delayer/delayer/internal/testutil/seeded"
)

// serverURL is where the examples find a server.
var serverURL string

// withServer runs the tests with an embedded nats-server, which it stops before goleak looks.
type withServer struct{ *testing.M }

func (m withServer) Run() int {
	store, err := os.MkdirTemp("", "delayer-examples-")
	check(err)
	defer func() { _ = os.RemoveAll(store) }()
	server, err := embedded.Start(embedded.OnLoopback(store), slog.New(slog.DiscardHandler))
	check(err)
	defer server.Stop()
	serverURL = server.ClientURL()
	return m.M.Run()
}

func TestMain(m *testing.M) {
	seeded.Rapid(500, 0)
	goleak.VerifyTestMain(withServer{m})
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
