package client

import (
	"strconv"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/header"
)

// Cron makes the message a series, which needs an ID. It takes 5 fields, or 6 with the second first,
// or @daily and its kin. With In or At, the series starts then.
func Cron(expression string) ScheduleOption { return option(header.Cron, expression) }

// Every is Cron for a fixed interval. The runs keep in step with the first.
func Every(interval time.Duration) ScheduleOption { return Cron("@every " + interval.String()) }

// InZone names the IANA zone whose clocks a Cron goes by. The default is UTC.
func InZone(name string) ScheduleOption { return option(header.TimeZone, name) }

// Until ends a series after its last run up to a time.
func Until(end time.Time) ScheduleOption { return option(header.Until, timeText(end)) }

// Count ends a series after so many runs.
func Count(runs int) ScheduleOption { return option(header.Count, strconv.Itoa(runs)) }

// MissedPolicy says what becomes of the runs that could not leave in time, as after downtime.
type MissedPolicy string

// The policies.
const (
	// RunOnce, the default, sends one run for them all.
	RunOnce MissedPolicy = "once"
	// SkipMissed leaves out a run that is a minute late, or whose next has come.
	SkipMissed MissedPolicy = "skip"
	// RunAll sends each, up to 1,000.
	RunAll MissedPolicy = "all"
)

// Missed sets a series' policy.
func Missed(policy MissedPolicy) ScheduleOption { return option(header.Missed, string(policy)) }

// Series is how a message recurs.
type Series struct {
	Cron     string       `json:"cron"`
	TimeZone string       `json:"time_zone,omitempty"`
	Missed   MissedPolicy `json:"missed"`
	Until    time.Time    `json:"until,omitzero"`
	// Left counts the runs to come, if a Count limits them.
	Left int `json:"left,omitempty"`
	// NextID is the ID of the next run. Cancelling that skips the run.
	NextID string `json:"next_id"`
}

// RunID is the ID of a series' run at a time, as its delivery has it.
func RunID(series string, at time.Time) string { return series + "@" + timeText(at) }

// NextRuns previews up to 1,000 runs of a Cron after a time. An empty zone is UTC.
func NextRuns(expression, zone string, after time.Time, count int) ([]time.Time, error) {
	runs, refusal := header.NextRuns(expression, zone, after, count)
	if refusal != nil {
		return nil, invalid(refusal)
	}
	return runs, nil
}
