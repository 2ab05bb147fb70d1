package deadletter

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

func TestTheLetterOfARetryBeginsAgainUnlessItWasRefused(t *testing.T) {
	now := time.Now()
	sent := nats.Header{
		header.ID: {"#7"}, header.Due: {"2026-01-01T00:00:00Z"}, header.MsgID: {"DELAYER-9-x+retry-1"},
		header.Retry: {"1h"}, header.Attempt: {"2"}, header.MaxAttempts: {"5"}, header.Reason: {"down"},
	}
	parse := func(h nats.Header) header.Command {
		t.Helper()
		command, refusal := header.Parse(h, true, now)
		if refusal != nil {
			t.Fatal(refusal)
		}
		return command
	}
	retried := func(code string, repair nats.Header) header.Command {
		t.Helper()
		msg, err := Letter{Target: "a", Header: sent, Code: code}.RetryMsg(Repair{Headers: repair}, 3, now)
		if err != nil {
			t.Fatal(err)
		}
		return parse(msg.Header)
	}

	for _, code := range []string{problem.AttemptsExhausted, problem.Undeliverable} {
		if c := retried(code, nil); c.RetryOf != nil || !c.Due.Equal(now) {
			t.Errorf("%s: the retry of the letter is %+v", code, c)
		}
	}
	// A deployment of level 1 refuses a retry with this code.
	if c := retried(problem.UnknownHeader, nil); c.ID != "#7" || c.RetryOf == nil || *c.RetryOf != *parse(sent).RetryOf {
		t.Errorf("a refused retry does not follow its delivery any more: %+v", c)
	}
	if c := retried(problem.UnknownHeader, nats.Header{header.In: {"1m"}}); c.RetryOf != nil {
		t.Errorf("with a new due time, the letter is still a retry: %+v", c)
	}
	want := header.Failure{Attempt: 1, Due: now.UnixNano()}
	if c := retried(problem.AttemptsExhausted, nats.Header{header.Retry: {"1m"}}); c.RetryOf == nil || *c.RetryOf != want {
		t.Errorf("with a new Delayer-Retry, the letter could be taken for a repeat: %+v", c)
	}
}
