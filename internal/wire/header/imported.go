package header

import (
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Imported is the value of Delayer-Import. Its times are Unix nanoseconds.
type Imported struct {
	// Scheduled is when the message was stored where it came from, or zero if that is not known.
	Scheduled int64
	// Run, if set, names the next run of a series, and Delayer-At is then exactly when that is due.
	Run int64
}

func (i Imported) String() string {
	if i.Run == 0 {
		return strconv.FormatInt(i.Scheduled, 10)
	}
	return strconv.FormatInt(i.Scheduled, 10) + " " + strconv.FormatInt(i.Run, 10)
}

func (p *parser) imported(id string) *Imported {
	if !p.has(Import) {
		return nil
	}
	value := p.single(Import)
	first, second, hasRun := strings.Cut(value, " ")
	scheduled, err := parseWhole(first)
	run, runErr := parseWhole(second)
	if err != nil || id == "" || hasRun && (runErr != nil || int64(run) < earliest.UnixNano() || !p.has(Cron) || !p.has(At)) {
		p.fail(problem.BadValue, Import, value, `only "delayer import" sets it; remove it`)
		return nil
	}
	return &Imported{Scheduled: int64(scheduled), Run: int64(run)}
}

// resume has a series go on from the run that it had come to, even if that is overdue.
func (p *parser) resume(c *Command) {
	run := time.Unix(0, c.Imported.Run)
	if until := c.Recurrence.Until; !until.IsZero() && run.After(until) {
		p.fail(problem.BadTime, Until, p.single(Until), "it is before the next run, at "+run.UTC().Format(time.RFC3339)+"; use a later time")
	}
}
