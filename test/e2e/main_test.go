// Package e2e tests delayer as users meet it: through headers, requests and commands, against a
// real nats-server.
package e2e

import (
	"context"
	"os"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestMain(m *testing.M) {
	if url := os.Getenv(memberVariable); url != "" {
		os.Exit(runMember(url))
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(func(status int) {
		rig.RemoveBinary()
		os.Exit(status)
	}))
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
