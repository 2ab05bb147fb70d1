package header

import (
	"cmp"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/cron"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const (
	// minInterval is the shortest interval of @every.
	minInterval = 10 * time.Millisecond
	// maxCronBytes is the greatest length of a cron expression.
	maxCronBytes = 256

	every = "@every"
)

// ParseStoredCron reads the expression of a series that has been accepted. Every version reads it alike,
// whichever level accepted it. A nil zone means UTC.
func ParseStoredCron(stored string, zone *time.Location) (*cron.Schedule, error) {
	if hasPrefixFold(stored, every) {
		return parseEvery(level.One, stored)
	}
	return cron.Parse(stored, cmp.Or(zone, time.UTC))
}

// acceptedCron is a cron expression that a series may have.
type acceptedCron struct {
	// stored is the text to store, from which ParseStoredCron makes the same schedule.
	stored   string
	schedule *cron.Schedule
}

// readCron reads the value of Delayer-Cron. continues is set for a series that has been stored before, which
// keeps its expression and its meaning.
func readCron(inForce level.Level, value string, zone *time.Location, continues bool) (acceptedCron, error) {
	if len(value) > maxCronBytes {
		return acceptedCron{}, problem.Because(problem.CronTooLong)
	}
	text := normalizeCron(value)
	zone = cmp.Or(zone, time.UTC)
	if inForce.HasReleasedGrammar() {
		return readReleasedCron(text, zone)
	}
	if continues {
		if schedule, err := ParseStoredCron(text, zone); err == nil {
			return acceptedCron{text, schedule}, nil
		}
	}
	return readNewCron(text, zone)
}

func readReleasedCron(text string, zone *time.Location) (acceptedCron, error) {
	if hasPrefixFold(text, every) {
		schedule, err := parseEvery(level.One, text)
		return acceptedCron{text, schedule}, err
	}
	schedule, err := cron.ParseReleased(text, zone)
	return acceptedCron{text, schedule}, err
}

// readNewCron reads a new series' expression. It refuses another scheduler's expression with the spelling to
// use, unless that spelling can simply take its place.
func readNewCron(text string, zone *time.Location) (acceptedCron, error) {
	translation, isForeign := cron.Translate(text)
	if !isForeign {
		return checkCron(text, zone)
	}
	if translation.Expression == "" {
		return acceptedCron{}, translation.Refusal()
	}
	// A translation that has a mistake is no advice, so the mistake is reported in its place.
	accepted, err := checkCron(translation.Expression, zone)
	if err != nil || translation.Exact {
		return accepted, err
	}
	translation.Expression = accepted.stored
	return acceptedCron{}, translation.Refusal()
}

// checkCron is readNewCron for an expression in delayer's own grammar.
func checkCron(text string, zone *time.Location) (acceptedCron, error) {
	if hasPrefixFold(text, every) {
		return checkEvery(text)
	}
	stored, schedule, err := cron.Check(text, zone)
	if len(stored) > maxCronBytes {
		// It could not be imported again.
		return acceptedCron{}, problem.Because(problem.CronTooLong)
	}
	return acceptedCron{stored, schedule}, err
}

// checkEvery keeps an interval as it is written if the first release reads it alike.
func checkEvery(text string) (acceptedCron, error) {
	if strings.HasPrefix(text[len(every):], "_") {
		return acceptedCron{}, problem.Because(problem.CronShorthand)
	}
	schedule, err := parseEvery(level.Current, text)
	if err != nil {
		return acceptedCron{}, err
	}
	asWritten, err := ParseStoredCron(text, nil)
	if err != nil || asWritten.Interval() != schedule.Interval() {
		text = every + " " + schedule.Interval().String()
	}
	return acceptedCron{text, schedule}, nil
}

func parseEvery(inForce level.Level, text string) (*cron.Schedule, error) {
	interval, err := parseDurationAt(inForce, text[len(every):])
	if err != nil {
		return nil, err
	}
	if interval < minInterval {
		return nil, problem.Because(problem.IntervalTooShort)
	}
	return cron.Every(interval), nil
}

// normalizeCron removes extra white space, and the quotes that a shell or a file may have left on.
func normalizeCron(value string) string {
	unquoted := strings.Trim(Trim(value), `"'`)
	return strings.ReplaceAll(collapseSpace(unquoted), ", ", ",")
}

// MaxRuns is the most runs that a Preview has.
const MaxRuns = 1000

// Preview asks for the next runs of an expression.
type Preview struct {
	Expression string
	// Stored is set if the expression is that of an existing series.
	Stored bool
	// Zone is the name of the time zone. An empty name means UTC.
	Zone  string
	After time.Time
	Count int
}

// Runs returns the runs in the time of the zone, and the warning about the expression if it has one.
func (p Preview) Runs() (runs []time.Time, warning string, refusal *problem.Error) {
	zoneName := p.Zone
	if Trim(zoneName) == "" {
		zoneName = "UTC"
	}
	zone, refusal := loadZoneArgument(zoneName)
	if refusal != nil {
		return nil, "", refusal
	}
	accepted, err := readCron(level.Current, p.Expression, zone, p.Stored)
	if err != nil {
		return nil, "", problem.RefuseValue(problem.BadCron, "cron", p.Expression, err)
	}
	if p.Count < 1 || p.Count > MaxRuns {
		return nil, "", problem.New(problem.BadValue, "a count of %d runs is out of range; use 1 to %d", p.Count, MaxRuns)
	}

	next := accepted.schedule.Next(p.After, p.After)
	for !next.IsZero() && len(runs) < p.Count {
		runs = append(runs, next.In(zone))
		next = accepted.schedule.Next(next, p.After)
	}
	return runs, cron.Warning(accepted.stored), nil
}

// NextRuns returns the first count runs that a new series would have after a given time.
func NextRuns(expression, zoneName string, after time.Time, count int) ([]time.Time, *problem.Error) {
	runs, _, refusal := Preview{Expression: expression, Zone: zoneName, After: after, Count: count}.Runs()
	return runs, refusal
}
