package main

import (
	"net/http"
	"net/http/httptest"
	"slices"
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

// sendForADay publishes a webhook, and lets a day pass. The endpoint takes only the attempt with the given
// number. The result has the time of each attempt, in whole minutes since the publish.
func sendForADay(t *testing.T, env *delayertest.Env, goodAttempt string) (minutes []int) {
	start := env.Now()
	attempts := make(chan time.Duration, 100)
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		attempts <- env.Now().Sub(start)
		if r.Header.Get("Webhook-Attempt") != goodAttempt {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer endpoint.Close()

	consumer, err := webhookConsumer(t.Context(), env.JetStream)
	check(t, err)
	s := sender{delayer: env.Client, http: endpoint.Client(), endpoint: endpoint.URL}
	env.Consume(consumer, s.handle)

	_, err = env.JetStream.Publish(t.Context(), webhookSubject, []byte(`{"order":42}`))
	check(t, err)
	env.Advance(24 * time.Hour) // This takes milliseconds.

	close(attempts)
	for at := range attempts {
		minutes = append(minutes, int(at.Minutes()))
	}
	return minutes
}

func TestAWebhookIsTriedSixTimesAndThenDeadLettered(t *testing.T) {
	t.Parallel()
	env := delayertest.Start(t)
	if got, want := sendForADay(t, env, "none"), []int{0, 0, 1, 11, 71, 551}; !slices.Equal(got, want) {
		t.Fatalf("the attempts came after %v minutes, want %v", got, want)
	}

	dead, err := env.JetStream.Stream(t.Context(), "DELAYER_DEAD")
	check(t, err)
	letter, err := dead.GetLastMsgForSubject(t.Context(), "delayer.dead."+webhookSubject)
	check(t, err)
	code, reason := letter.Header.Get("Delayer-Error-Code"), letter.Header.Get("Delayer-Reason")
	if code != "attempts_exhausted" || reason != "the endpoint answered 503 Service Unavailable" {
		t.Fatalf("the dead letter has the headers %v", letter.Header)
	}
}

func TestTheAttemptsEndWhenTheEndpointRecovers(t *testing.T) {
	t.Parallel()
	if got := sendForADay(t, delayertest.Start(t), "3"); len(got) != 3 {
		t.Fatalf("the attempts came after %v minutes, want three attempts", got)
	}
}
