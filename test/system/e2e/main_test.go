// Package e2e tests delayer as users meet it: through headers, requests and commands, against a
// real nats-server.
package e2e

import (
	"context"
	"os"
	"sync"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestMain(m *testing.M) {
	if url := os.Getenv(memberVariable); url != "" {
		os.Exit(runMember(url))
	}
	rig.Main(m)
}

// These headers make a message due at once, and in an hour.
const (
	now    = "Delayer-In:0s"
	inHour = "Delayer-In:1h"
)

// Some tests require that these texts do not appear. Another test requires that each does appear, so
// rewording one fails that test and cannot silently turn off the other checks.
const (
	// waitingToStart is what a sidecar logs when it has to start again.
	waitingToStart = "waiting to start"
	// refusedField is in the dashboard's reply to a request that it refused.
	refusedField = `"refused":`
)

var orders = natsjs.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}}

// bare marks the test as parallel, and starts a server with no sidecar.
func bare(t *testing.T) *rig.Rig {
	t.Helper()
	t.Parallel()
	return rig.New(t, nil)
}

// running marks the test as parallel, and starts a server and a sidecar with the default config.
func running(t *testing.T) (*rig.Rig, *rig.Sidecar) {
	t.Helper()
	r := bare(t)
	return r, r.Sidecar(sidecar.Config{})
}

// chainOf returns a registry whose chain is this one processor, named "test".
func chainOf(t *testing.T, process swap.ProcessorFunc) *swap.Registry {
	t.Helper()
	registry := &swap.Registry{}
	rig.Must(0, registry.Swap(swap.Step{Name: "test", Processor: process, Timeout: rig.Timeout}))(t)
	return registry
}

// batchGate is a processor that blocks messages with the body "held", after their batch is chosen
// and before its release. It sends on reached for each of them, and lets them pass once open is
// closed.
type batchGate struct{ reached, open chan struct{} }

func newBatchGate() batchGate { return batchGate{make(chan struct{}, 100), make(chan struct{})} }

func (g batchGate) process(ctx context.Context, m *swap.Message) (bool, error) {
	if string(m.Body) == "held" {
		g.reached <- struct{}{}
		select {
		case <-g.open:
		case <-ctx.Done():
		}
	}
	return true, nil
}

// concurrentSubtests runs subtests concurrently. They mostly wait, so together they take only one
// of the slots of -parallel. Call run for each subtest, and then Wait.
type concurrentSubtests struct {
	sync.WaitGroup
	t *testing.T
}

func newConcurrentSubtests(t *testing.T) *concurrentSubtests {
	t.Helper()
	t.Parallel()
	return &concurrentSubtests{t: t}
}

func (s *concurrentSubtests) run(name string, test func(*testing.T)) {
	s.Go(func() { s.t.Run(name, test) })
}
