package client_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
)

// entered tells when a context is first waited on.
type entered struct {
	context.Context
	signal chan struct{}
}

func (e entered) Done() <-chan struct{} {
	close(e.signal)
	return e.Context.Done()
}

func TestASecondWaitHeedsItsOwnContext(t *testing.T) {
	conn, err := nats.Connect(serverURL)
	check(err)
	defer conn.Close()
	// A subscriber that never answers stands where the log would.
	_, err = conn.SubscribeSync("silent.a")
	check(err)
	delayer, err := client.New(conn, client.WithPrefix("silent"))
	check(err)
	future, err := delayer.ScheduleAsync("a", nil, client.In(time.Hour))
	check(err)

	ctx, stop := context.WithCancel(t.Context())
	first, result := entered{ctx, make(chan struct{})}, make(chan error)
	go func() {
		_, err := future.Wait(first)
		result <- err
	}()
	<-first.signal
	over, end := context.WithCancel(t.Context())
	end()
	_, second := future.Wait(over)
	stop()
	if err := <-result; !errors.Is(second, context.Canceled) || !errors.Is(err, context.Canceled) {
		t.Fatalf("the first got %v, and the second %v", err, second)
	}
}
