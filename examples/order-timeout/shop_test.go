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
	env, ctx := delayertest.Start(t), t.Context()
	s := shop{delayer: env.Client, payWithin: 24 * time.Hour}
	unpaid, err := timedOut(ctx, env.JetStream)
	check(t, err)
	expectTimeouts := func(want ...string) {
		t.Helper()
		batch, err := unpaid.FetchNoWait(10)
		check(t, err)
		var got []string
		for msg := range batch.Messages() {
			got = append(got, string(msg.Data()))
		}
		if check(t, batch.Error()); !slices.Equal(got, want) {
			t.Fatalf("timed out: %q, want %q", got, want)
		}
	}
	check(t, s.place(ctx, "order-41"))
	check(t, s.place(ctx, "order-42"))

	env.Advance(23 * time.Hour) // takes milliseconds
	expectTimeouts()
	if inTime, err := s.pay(ctx, "order-42"); err != nil || !inTime {
		t.Fatalf("a payment with an hour to spare: in time %t, %v", inTime, err)
	}
	check(t, s.place(ctx, "order-41")) // gains it no time

	env.Advance(time.Hour)
	expectTimeouts("order-41")
	if inTime, err := s.pay(ctx, "order-41"); err != nil || inTime {
		t.Fatalf("a payment after the timeout: in time %t, %v", inTime, err)
	}
	if _, err := s.pay(ctx, "order-43"); err == nil {
		t.Fatal("an order that was never placed was paid")
	}
}

func TestTheProgramTellsItsStory(t *testing.T) {
	env, ctx := delayertest.Start(t), t.Context()
	// A run that was cut short has left a timeout behind.
	_, err := timedOut(ctx, env.JetStream)
	check(t, err)
	check(t, shop{delayer: env.Client}.place(ctx, "order-42"))
	env.Advance(0)

	var out strings.Builder
	check(t, run(ctx, env.URL, &out))
	const want = "order-41 is placed\norder-42 is placed\norder-42 is paid\norder-41 has timed out\norder-41 is paid too late, and refunded\n"
	if out.String() != want {
		t.Fatalf("got:\n%swant:\n%s", &out, want)
	}
}
