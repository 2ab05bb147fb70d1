package header

import (
	"strconv"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/cron"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// maxSeriesIDBytes leaves room for the @ and the time that a run's ID adds.
const maxSeriesIDBytes = MaxNameBytes - 32

// MissedPolicy is the value of Delayer-Missed. It says what becomes of the runs that could not leave
// in time. Its numbers are stored.
type MissedPolicy uint8

// The policies.
const (
	RunOnce    MissedPolicy = iota // the first missed run is delivered, and stands in for the others
	SkipMissed                     // missed runs expire
	RunAll                         // every missed run is delivered
)

var missedNames = []string{"once", "skip", "all"}

// String returns the policy as Delayer-Missed spells it.
func (m MissedPolicy) String() string { return missedNames[m] }

// Recurrence holds the headers that make a message a series.
type Recurrence struct {
	// Cron is the expression as it is stored, which [ParseStoredCron] reads.
	Cron string
	// Zone is empty if the times of the runs do not depend on the time zone database.
	Zone   string
	Missed MissedPolicy
	// Until is the latest time that a run may have. Zero means no limit.
	Until time.Time
	// Count is the number of runs. Zero means no limit.
	Count uint64
}

// readSeries reads Delayer-Cron and the headers that go with it. It sets the command's Recurrence, and
// changes its Due to the time of the first run.
func (p *parser) readSeries(c *Command) {
	value := p.single(Cron)
	missed := MissedPolicy(p.choice(Missed, problem.NotMissed, missedNames...))
	zone := p.times.zone
	continues := c.Imported != nil && c.Imported.Run != 0
	accepted, err := readCron(p.level, value, zone, continues)
	switch {
	case err != nil:
		p.failWith(problem.BadCron, Cron, value, err)
		return
	case p.has(Move):
		return // checkCombination refuses this
	case c.ID == "":
		p.fail(problem.BadID, Cron, value, problem.SeriesNeedsID)
	case len(c.ID) > maxSeriesIDBytes:
		p.fail(problem.BadID, ID, c.ID, problem.SeriesIDTooLong)
	}

	c.Recurrence = &Recurrence{Cron: accepted.stored, Missed: missed}
	c.Recurrence.Count = p.runCount()
	c.Recurrence.Until, _ = p.instant(Until)
	dependsOnZone := zone != nil && zone.String() != "UTC" && accepted.schedule.Interval() == 0
	if dependsOnZone {
		c.Recurrence.Zone = zone.String()
		c.Zoned = true
	}

	if continues {
		// An imported series continues at the run that it had reached, even if that is overdue.
		p.checkUntil(c.Recurrence.Until, problem.EndsBeforeNext, time.Unix(0, c.Imported.Run))
		return
	}
	c.Due = firstRun(accepted.schedule, c.Due, p.times.now)
	if c.Due.IsZero() {
		p.fail(problem.BadCron, Cron, value, problem.NoRunLeft)
		return
	}
	p.checkUntil(c.Recurrence.Until, problem.EndsBeforeFirst, c.Due)
}

// runCount reads Delayer-Count. It returns zero if the header is missing.
func (p *parser) runCount() uint64 {
	if !p.has(Count) {
		return 0
	}
	value := p.single(Count)
	count, err := parseCountAt(p.level, value)
	if err != nil || count == 0 {
		p.fail(problem.BadValue, Count, value, problem.NotCount)
	}
	return count
}

// checkUntil refuses a series that would end before its first or next run. reason says which run it is.
func (p *parser) checkUntil(until time.Time, reason problem.Reason, run time.Time) {
	if !until.IsZero() && run.After(until) {
		p.fail(problem.BadTime, Until, p.single(Until), reason, run.UTC().Format(time.RFC3339))
	}
}

// firstRun returns the time of a new series' first run, or the zero time if it has none. start is the
// time that Delayer-In or Delayer-At gives, or zero.
//
// A start that has passed only sets the phase of @every, so publishing a series again repeats no run.
func firstRun(schedule *cron.Schedule, start, now time.Time) time.Time {
	if start.IsZero() {
		return schedule.Next(now, now)
	}
	earliest := now
	if start.After(now) {
		earliest = start
	}
	// Next looks strictly after its first argument, and needs a phase that is not later than that.
	return schedule.Next(earliest.Add(-time.Nanosecond), start.Add(-schedule.Interval()))
}

// parseWhole reads a whole number. It checks the length first, because strconv copies a text that it
// refuses into its error.
func parseWhole(text string) (uint64, error) {
	if len(text) > maxValueBytes {
		return 0, errValueSize
	}
	return strconv.ParseUint(text, 10, 63)
}
