package header

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

func TestARetrysDelayGoesByItsAttempt(t *testing.T) {
	const year = 365 * day
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, test := range []struct {
		retry       string
		failed      int
		least, most time.Duration
	}{
		{"1s,10s,5m", 1, time.Second, time.Second},
		{"1s, 10s, 5m", 2, 10 * time.Second, 10 * time.Second},
		{"1s,10s,5m", maxAttempt, 5 * time.Minute, 5 * time.Minute},
		{"0s", 3, 0, 0},
		{"1m 30s, 1 hour 30 minutes", 1, 90 * time.Second, 90 * time.Second},
		{"1s..1h", 1, time.Second, 1250 * time.Millisecond},
		{"1s .. 1h", 4, 8 * time.Second, 10 * time.Second},
		{"1s..1h", 13, 48 * time.Minute, time.Hour},
		{"1.5s..1.5s", 2, 1500 * time.Millisecond, 1500 * time.Millisecond},
		{"1ns..36500d", maxAttempt, 80 * year, 100 * year},
	} {
		c, err := Parse(map[string][]string{Retry: {test.retry}, Attempt: {fmt.Sprint(test.failed)}}, true, now)
		if least := c.Due.Sub(now); err != nil || least != test.least || least+c.Jitter != test.most {
			t.Errorf("%s after attempt %d: from %v to %v (%v), want %v to %v",
				test.retry, test.failed, least, least+c.Jitter, err, test.least, test.most)
		}
	}
}

func TestABadRetryIsRefused(t *testing.T) {
	for headers, want := range map[string]problem.Reason{
		"Retry:":          problem.NotDuration,
		"Retry:1s,,5m":    problem.NotDuration,
		"Retry:1s,10s,5":  problem.NoUnit,
		"Retry:1,5s":      problem.NoUnit,
		"Retry:1s 10s 5m": problem.NoCommas,
		"Retry:1s, 5m 5m": problem.NoCommas,
		"Retry:1s..":      problem.NotDuration,
		"Retry:1s...1h":   problem.NotRange,
		"Retry:1h..1s":    problem.NotRange,
		"Retry:0s..1s":    problem.NotRange,
		"Retry:1s..1m,5m": problem.NotRange,
		"Retry:" + strings.Repeat("1s,", maxDelays) + "1s": problem.TooManyDelays,

		"Retry:1s|Attempt:0":           problem.NotAttempt,
		"Retry:1s|Attempt:4294967298":  problem.NotAttempt,
		"Retry:1s|Max-Attempts:many":   problem.NotAttempt,
		"Retry:1s|Id:#03":              problem.NotDefaultID,
		"Retry:1s|Id:#order":           problem.NotDefaultID,
		"Retry:1s|Due:yesterday":       problem.NotDue,
		"Retry:1s|In:1s":               problem.NotWithRetry,
		"Retry:1s|Id:a|Cron:@daily":    problem.NotWithRetry,
		"Retry:1s|Id:a|Max-Wait:1s":    problem.NotWithRetry,
		"Retry:1s|Move:a":              problem.NotWithRetry,
		"In:1s|Attempt:2":              problem.NeedsRetry,
		"In:1s|Max-Attempts:2":         problem.NeedsRetry,
		"In:1s|Reason:down":            problem.NeedsRetry,
		"In:1s|Id:a|Import:0 retry=0/": problem.OnlyForImport,
	} {
		h := map[string][]string{}
		for line := range strings.SplitSeq(headers, "|") {
			name, value, _ := strings.Cut(line, ":")
			h[ownPrefix+name] = []string{value}
		}
		_, err := Parse(h, true, time.Now())
		if err == nil {
			t.Errorf("%s is accepted", headers)
		} else if reason, _ := err.Reason(); reason != want {
			t.Errorf("%s: %v", headers, err)
		}
	}
}
