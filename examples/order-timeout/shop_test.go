package main

import (
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/nats-delayer/delayer/test/delayertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOnlyAnUnpaidOrderTimesOut(t *testing.T) {
	env := delayertest.Start(t)
	ctx := t.Context()
	s := shop{delayer: env.Client, payWithin: 24 * time.Hour}
	timeouts, err := timeoutConsumer(ctx, env.JetStream)
	check(t, err)
	expectTimeouts := func(want ...string) {
		t.Helper()
		// Once Advance has returned, the stream has the timeouts. A consumer hears of them a moment later.
		stream, err := env.JetStream.Stream(ctx, timeoutStream)
		check(t, err)
		var got []string
		for range stream.CachedInfo().State.Msgs {
			msg, err := timeouts.Next()
			check(t, err)
			check(t, msg.DoubleAck(ctx))
			got = append(got, string(msg.Data()))
		}
		if !slices.Equal(got, want) {
			t.Fatalf("timed out: %q, want %q", got, want)
		}
	}
	check(t, s.place(ctx, "order-41"))
	check(t, s.place(ctx, "order-42"))

	env.Advance(23 * time.Hour) // This takes milliseconds.
	expectTimeouts()
	if inTime, err := s.pay(ctx, "order-42"); err != nil || !inTime {
		t.Fatalf("a payment with an hour to spare: in time %t, %v", inTime, err)
	}
	check(t, s.place(ctx, "order-41")) // Placing an order again does not extend its time.

	env.Advance(time.Hour)
	expectTimeouts("order-41")
	if inTime, err := s.pay(ctx, "order-41"); err != nil || inTime {
		t.Fatalf("a payment after the timeout: in time %t, %v", inTime, err)
	}
	if _, err := s.pay(ctx, "order-43"); err == nil {
		t.Fatal("an order that was never placed was paid")
	}
}

func TestTheProgramPrintsWhatHappensToEachOrder(t *testing.T) {
	env := delayertest.Start(t)
	ctx := t.Context()
	// Leave a timeout behind, as if the program had been interrupted the last time.
	_, err := timeoutConsumer(ctx, env.JetStream)
	check(t, err)
	check(t, shop{delayer: env.Client}.place(ctx, "order-42"))
	env.Advance(0)

	var out strings.Builder
	check(t, run(ctx, env.URL, &out))
	const want = `order-41 is placed
order-42 is placed
order-42 is paid
order-41 has timed out
order-41 is paid too late, and refunded
`
	if out.String() != want {
		t.Fatalf("got:\n%swant:\n%s", &out, want)
	}
}
