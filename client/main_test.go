package client_test

import (
	"context"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/nats-delayer/delayer/internal/ops/embedded"
	"github.com/nats-delayer/delayer/sidecar"
)

// serverURL is where the examples find a server with a sidecar.
var serverURL string

// withSidecar runs the tests with an embedded nats-server and a sidecar, and stops both before
// goleak looks.
type withSidecar struct{ *testing.M }

func (m withSidecar) Run() int {
	store, err := os.MkdirTemp("", "delayer-examples-")
	check(err)
	defer func() { _ = os.RemoveAll(store) }()
	quiet := slog.New(slog.DiscardHandler)
	server, err := embedded.Start(embedded.OnLoopback(store), quiet)
	check(err)
	defer server.Stop()
	serverURL = server.ClientURL()
	conn, err := nats.Connect(serverURL)
	check(err)
	defer conn.Close()

	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	ready := make(chan struct{})
	config := sidecar.Config{Logger: quiet, OnReady: func() { close(ready) }}
	running.Go(func() { check(sidecar.Run(ctx, conn, config)) })
	<-ready
	return m.M.Run()
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(withSidecar{m}) }

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func TestAPublishersBinaryHoldsNeitherServerNorSidecar(t *testing.T) {
	packages, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, heavy := range []string{"nats-server", "cobra", "btree", "expr-lang", "delayer/sidecar"} {
		if strings.Contains(string(packages), heavy) {
			t.Errorf("the client depends on %s", heavy)
		}
	}
}
