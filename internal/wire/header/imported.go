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
	// WaitingSince, if set, is the time that Delayer-Max-Wait counts from. Delayer-At is then exactly when the
	// message is due.
	WaitingSince int64
}

const (
	sparedSuffix = " spared"
	sinceMark    = " since="
)

// String returns the header's value: Scheduled, and then Run, WaitingSince and the word "spared" if those are set.
func (i Imported) String() string {
	value := strconv.FormatInt(i.Scheduled, 10)
	if i.Run != 0 {
		value += " " + strconv.FormatInt(i.Run, 10)
	}
	if i.WaitingSince != 0 {
		value += sinceMark + strconv.FormatInt(i.WaitingSince, 10)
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
	var sinceText string
	var hasSince bool
	if p.has(MaxWait) {
		times, sinceText, hasSince = strings.Cut(times, sinceMark)
	}
	since, sinceErr := parseWhole(sinceText)
	scheduledText, runText, hasRun := strings.Cut(times, " ")
	scheduled, scheduledErr := parseWhole(scheduledText)
	run, runErr := parseWhole(runText)

	valid := scheduledErr == nil && id != ""
	if hasRun {
		validRun := runErr == nil && int64(run) >= earliestTime.UnixNano()
		valid = valid && validRun && p.has(Cron) && p.has(At)
	}
	if hasSince {
		valid = valid && sinceErr == nil
	}
	if !valid {
		p.fail(problem.BadValue, Import, value, problem.OnlyForImport)
		return nil
	}
	// The other deployment's clock may have been ahead.
	waitingSince := min(int64(since), p.times.now.UnixNano())
	return &Imported{Scheduled: int64(scheduled), Run: int64(run), Spared: spared, WaitingSince: waitingSince}
}
