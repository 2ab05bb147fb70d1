package api

import (
	"cmp"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/header"
)

// DefaultRuns is how many runs a preview has.
const DefaultRuns = 5

// NextRuns answers a CronRequest, which needs no sidecar.
func NextRuns(r CronRequest, now time.Time) (CronReply, error) {
	from, refusal := header.ParseMoment("from", cmp.Or(r.From, "now"), r.TimeZone, now.Truncate(time.Second))
	if refusal != nil {
		return CronReply{}, refusal
	}
	runs, refusal := header.NextRuns(r.Cron, r.TimeZone, from, cmp.Or(r.Count, DefaultRuns))
	if refusal != nil {
		return CronReply{}, refusal
	}
	return CronReply{Runs: append([]time.Time{}, runs...)}, nil
}
