package header

import (
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Imported is the value of Delayer-Import. Its times are Unix nanoseconds.
type Imported struct {
	// Scheduled is when the message was stored in the deployment that it came from, or zero if that is
	// not known.
	Scheduled int64
	// Run, if set, is the time that names the next run of a series. Delayer-At is then exactly when that
	// run is due.
	Run int64
	// Spared is set if the message was pending although a hold covered it. No hold is to catch it.
	Spared bool
}

const sparedSuffix = " spared"

// String returns the header's value: Scheduled, and then Run and the word "spared" if those are set.
func (i Imported) String() string {
	value := strconv.FormatInt(i.Scheduled, 10)
	if i.Run != 0 {
		value += " " + strconv.FormatInt(i.Run, 10)
	}
	if i.Spared {
		value += sparedSuffix
	}
	return value
}

// imported reads Delayer-Import, for a message with the given ID. It returns nil if the header is
// missing or bad.
func (p *parser) imported(id string) *Imported {
	if !p.has(Import) {
		return nil
	}
	value := p.single(Import)
	times, spared := value, false
	if p.level.SparesImports() {
		times, spared = strings.CutSuffix(value, sparedSuffix)
	}
	scheduledText, runText, hasRun := strings.Cut(times, " ")
	scheduled, scheduledErr := parseWhole(scheduledText)
	run, runErr := parseWhole(runText)

	valid := scheduledErr == nil && id != ""
	if hasRun {
		validRun := runErr == nil && int64(run) >= earliestTime.UnixNano()
		valid = valid && validRun && p.has(Cron) && p.has(At)
	}
	if !valid {
		p.fail(problem.BadValue, Import, value, problem.OnlyForImport)
		return nil
	}
	return &Imported{Scheduled: int64(scheduled), Run: int64(run), Spared: spared}
}
