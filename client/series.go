package client

import (
	"strconv"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Cron makes the message a series, which is delivered again and again on a cron schedule. Each
// delivery is called a run. A series must have an [ID], and cancelling that ID ends the series.
//
// The expression has 5 fields, as in "0 9 * * MON-FRI", or 6 with the second first. It may also be a
// descriptor such as "@daily". If [In] or [At] is given too, the series starts at that time.
//
// An expression that is written for another scheduler is refused with the spelling to use, unless it
// can be read as that scheduler reads it. If it is valid here but may be meant differently, as the
// weekdays of "0 0 10 ? * 2-6" are in Quartz, the [Receipt] has a Warning.
func Cron(expression string) ScheduleOption {
	return setHeader(header.Cron, expression)
}

// Every is like [Cron], for runs at a fixed interval. The runs are timed from the first one, so a
// late run does not shift those after it.
func Every(interval time.Duration) ScheduleOption {
	return Cron("@every " + interval.String())
}

// InZone sets the time zone in which a [Cron] expression is read, by its IANA name such as
// "Europe/Berlin". The default is UTC.
func InZone(name string) ScheduleOption {
	return setHeader(header.TimeZone, name)
}

// Until ends a series after its last run at or before end.
func Until(end time.Time) ScheduleOption {
	return setHeader(header.Until, formatTime(end))
}

// Count ends a series after this number of runs.
func Count(runs int) ScheduleOption {
	return setHeader(header.Count, strconv.Itoa(runs))
}

// MissedPolicy says what happens to the runs of a series that could not be sent in time, for
// example because no sidecar was running. Set it with [Missed].
type MissedPolicy string

const (
	// RunOnce sends a single run in place of all the missed runs. It is the default.
	RunOnce MissedPolicy = "once"
	// SkipMissed drops a run once it is a minute late, or once the next run is due.
	SkipMissed MissedPolicy = "skip"
	// RunAll sends every missed run, up to 1,000 of them.
	RunAll MissedPolicy = "all"
)

// Missed sets what a series does about runs that could not be sent in time.
func Missed(policy MissedPolicy) ScheduleOption {
	return setHeader(header.Missed, string(policy))
}

// Series describes the schedule of a recurring [Message].
type Series struct {
	// Cron is the series' expression as it is stored, which may be a respelling of what was given. For a
	// series made with [Every], it starts with "@every".
	Cron     string       `json:"cron"`
	TimeZone string       `json:"time_zone,omitempty"`
	Missed   MissedPolicy `json:"missed"`
	// Until is the zero time if the series has no end time.
	Until time.Time `json:"until,omitzero"`
	// Left is the number of runs still to come, or 0 if no [Count] limits them.
	Left int `json:"left,omitempty"`
	// NextID is the ID of the next run. Cancel that ID to skip the run and keep the series.
	NextID string `json:"next_id"`
	// Warning says where Cron may not mean what its writer thinks, and is usually empty. Its wording may
	// change.
	Warning string `json:"warning,omitempty"`
}

// RunID returns the ID of the run that the series with this ID has at a time. The run is delivered
// with that ID, and cancelling the ID skips the run.
func RunID(series string, at time.Time) string {
	return series + "@" + formatTime(at)
}

// NextRuns returns the times of the next count runs of a [Cron] expression after a time. It works
// without a connection. count can be at most 1,000, and an empty zone means UTC.
func NextRuns(expression, zone string, after time.Time, count int) ([]time.Time, error) {
	runs, refusal := header.NextRuns(expression, zone, after, count)
	if refusal != nil && refusal.Code == problem.BadZone && !hasZoneDatabase() {
		refusal = problem.New(problem.BadZone,
			`zone %s: this machine has no time zone database; add import _ "time/tzdata" to the program`,
			problem.Quote(zone))
	}
	if refusal != nil {
		return nil, invalid(refusal)
	}
	return runs, nil
}
