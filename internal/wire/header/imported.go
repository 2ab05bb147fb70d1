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
	// RetryOf is set if the message is a retry.
	RetryOf *Failure
}

const (
	sparedSuffix = " spared"
	sinceMark    = " since="
	retryMark    = " retry="
)

// String returns the header's value: Scheduled, and then Run, WaitingSince, RetryOf and the word "spared" if those are set.
func (i Imported) String() string {
	value := strconv.FormatInt(i.Scheduled, 10)
	if i.Run != 0 {
		value += " " + strconv.FormatInt(i.Run, 10)
	}
	if i.WaitingSince != 0 {
		value += sinceMark + strconv.FormatInt(i.WaitingSince, 10)
	}
	if i.RetryOf != nil {
		value += retryMark + strconv.FormatUint(uint64(i.RetryOf.Attempt), 10) + "/" + i.RetryOf.Delivery()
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
	times, retryOf := p.cutRetryOf(times)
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
	return &Imported{
		Scheduled: int64(scheduled), Run: int64(run), Spared: spared, WaitingSince: waitingSince, RetryOf: retryOf,
	}
}

// cutRetryOf takes a retry's failure off the end of a value. It leaves a bad one, for which the value is refused.
func (p *parser) cutRetryOf(value string) (rest string, _ *Failure) {
	rest, text, _ := strings.Cut(value, retryMark)
	attemptText, delivery, _ := strings.Cut(text, "/")
	attempt, _ := parseWhole(attemptText) // An error gives a number that no attempt has.
	failure, ok := ParseFailure(attempt, delivery)
	if !ok || !p.level.HasLaterHeaders() || p.has(Cron) || p.has(MaxWait) {
		return value, nil
	}
	return rest, failure
}
