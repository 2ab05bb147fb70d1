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

const (
	now    = "Delayer-In:0s"
	inHour = "Delayer-In:1h"
)

var orders = natsjs.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}}

// bare is a server with no sidecar yet.
func bare(t *testing.T) *rig.Rig {
	t.Helper()
	t.Parallel()
	return rig.New(t, nil)
}

// running is a server with a default sidecar.
func running(t *testing.T) (*rig.Rig, *rig.Sidecar) {
	t.Helper()
	r := bare(t)
	return r, r.Sidecar(sidecar.Config{})
}

func chainOf(t *testing.T, process swap.ProcessorFunc) *swap.Registry {
	t.Helper()
	registry := &swap.Registry{}
	rig.Must(0, registry.Swap(swap.Step{Name: "test", Processor: process, Timeout: rig.Patience}))(t)
	return registry
}

// turnstile holds messages with the body "held" between their batch being chosen and its release.
type turnstile struct{ reached, open chan struct{} }

func newTurnstile() turnstile { return turnstile{make(chan struct{}, 100), make(chan struct{})} }

func (s turnstile) process(ctx context.Context, m *swap.Message) (bool, error) {
	if string(m.Body) == "held" {
		s.reached <- struct{}{}
		select {
		case <-s.open:
		case <-ctx.Done():
		}
	}
	return true, nil
}

// waiters are subtests that mostly wait, and so share one place among the parallel tests.
type waiters struct {
	sync.WaitGroup
	t *testing.T
}

func atOnce(t *testing.T) *waiters {
	t.Helper()
	t.Parallel()
	return &waiters{t: t}
}

func (w *waiters) run(name string, test func(*testing.T)) { w.Go(func() { w.t.Run(name, test) }) }
