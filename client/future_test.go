package client_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
)

// watchedContext closes waitedOn when its Done method is called, which must happen only once.
type watchedContext struct {
	context.Context
	waitedOn chan struct{}
}

func (c watchedContext) Done() <-chan struct{} {
	close(c.waitedOn)
	return c.Context.Done()
}

func TestASecondWaitEndsWithItsOwnContext(t *testing.T) {
	conn, err := nats.Connect(serverURL)
	check(err)
	defer conn.Close()
	// A subscriber that never answers takes the place of the log.
	_, err = conn.SubscribeSync("silent.a")
	check(err)
	delayer, err := client.New(conn, client.WithPrefix("silent"))
	check(err)
	future, err := delayer.ScheduleAsync("a", nil, client.In(time.Hour))
	check(err)

	firstCtx, cancelFirst := context.WithCancel(t.Context())
	first := watchedContext{Context: firstCtx, waitedOn: make(chan struct{})}
	firstResult := make(chan error)
	go func() {
		_, err := future.Wait(first)
		firstResult <- err
	}()
	<-first.waitedOn

	// The first Wait now holds the future's lock. The second must return all the same.
	secondCtx, cancelSecond := context.WithCancel(t.Context())
	cancelSecond()
	_, secondErr := future.Wait(secondCtx)

	cancelFirst()
	firstErr := <-firstResult
	if !errors.Is(firstErr, context.Canceled) || !errors.Is(secondErr, context.Canceled) {
		t.Fatalf("the first Wait got %v, and the second %v", firstErr, secondErr)
	}
}
