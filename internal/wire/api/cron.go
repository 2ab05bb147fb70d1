package api

import (
	"cmp"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/header"
)

// DefaultRuns is how many runs a CronRequest gets if it has no Count.
const DefaultRuns = 5

// NextRuns answers a CronRequest. It does no I/O, so the command can call it without a sidecar.
func NextRuns(r CronRequest, now time.Time) (CronReply, error) {
	from, refusal := header.ParseMoment("from", cmp.Or(r.From, "now"), r.TimeZone, now.Truncate(time.Second))
	if refusal != nil {
		return CronReply{}, refusal
	}
	preview := header.Preview{
		Expression: r.Cron, Stored: r.Stored, Zone: r.TimeZone, After: from, Count: cmp.Or(r.Count, DefaultRuns),
	}
	runs, warning, refusal := preview.Runs()
	if refusal != nil {
		return CronReply{}, refusal
	}
	// With no runs, the JSON must be [] and not null.
	return CronReply{Runs: append([]time.Time{}, runs...), Warning: warning}, nil
}
