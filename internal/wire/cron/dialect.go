package cron

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Translation is another scheduler's expression in delayer's terms.
type Translation struct {
	// Expression is empty if no expression has the same runs. It has not been checked, so it can have a
	// mistake that the original had.
	Expression string
	// Reason says why the original is refused, unless the translation is exact.
	Reason problem.Reason
	// Exact is set if Expression leaves no doubt and needs no other header, so that it can take the place
	// of the original.
	Exact bool

	// These are the values of the headers that must go with Expression. An empty one is not needed.
	Zone, Start, Until, Count string
}

// Refusal returns the error that tells a publisher what to write.
func (t Translation) Refusal() error {
	return problem.Because(t.Reason, t.Zone, t.Start, t.Until, t.Count, t.Expression)
}

// Translate recognizes the expression of another scheduler. It must have single spaces between its words.
// What [Check] and @every would read rightly is never recognized.
func Translate(expression string) (t Translation, recognized bool) {
	words := strings.Fields(expression)
	if len(words) == 0 {
		return t, false
	}
	if strings.HasPrefix(strings.ToLower(words[0]), "@every") {
		// The words of a duration are no fields.
		return translateWords(words)
	}
	for _, translate := range [...]func([]string) (Translation, bool){
		translateZonePrefix, translateZoneSuffix, translateOneTime, translateWords, translateAWS, translateRRule,
		translateCommand, translateBareAWS, translateQuartz, translateHashes, translateLongStep, translateSystemd,
	} {
		if t, recognized = translate(words); recognized {
			return t, true
		}
	}
	return Translation{}, false
}

// translatePart translates what is left of an expression once the part that is refused for the given
// reason has been taken off.
func translatePart(reason problem.Reason, words []string) Translation {
	rest := strings.Join(words, " ")
	t, recognized := Translate(rest)
	if !recognized {
		return Translation{Expression: rest, Reason: reason}
	}
	if t.Exact {
		t.Exact = false
		t.Reason = reason
	}
	return t
}

const zoneName = `[A-Za-z][\w/+-]{0,63}`

var zonePrefix = regexp.MustCompile(`^(?i:CRON_TZ|TZ)=["']?(` + zoneName + `)["']?$`)

// translateZonePrefix recognizes the zone that robfig/cron, Kubernetes and Jenkins take before the fields.
func translateZonePrefix(words []string) (Translation, bool) {
	prefix := zonePrefix.FindStringSubmatch(words[0])
	if prefix == nil || len(words) == 1 {
		return Translation{}, false
	}
	t := translatePart(problem.CronZoneInside, words[1:])
	t.Zone = cmp.Or(t.Zone, prefix[1])
	return t, true
}

var zoneWord = regexp.MustCompile(
	`^(?:UTC|(?:Africa|America|Antarctica|Arctic|Asia|Atlantic|Australia|Europe|Indian|Pacific|Etc|US)/` + zoneName + `)$`)

// translateZoneSuffix recognizes the zone that systemd and Sidekiq take after the schedule.
func translateZoneSuffix(words []string) (Translation, bool) {
	last := len(words) - 1
	if last == 0 || !zoneWord.MatchString(words[last]) {
		return Translation{}, false
	}
	t := translatePart(problem.CronZoneInside, words[:last])
	t.Zone = cmp.Or(t.Zone, words[last])
	return t, true
}

var oneTime = regexp.MustCompile(`^(?i:at\(.*\)|@at .*|\d{4}-\d\d-\d\d(?:[t ]\d\d:\d\d[\d:.]*(?:z|[+-][\d:]+)?)?)$`)

// translateOneTime recognizes a single time, alone or as AWS and nats-server write it.
func translateOneTime(words []string) (Translation, bool) {
	return Translation{Reason: problem.CronOneTime}, oneTime.MatchString(strings.Join(words, " "))
}

var (
	// otherShorthands has the shorthands that the first release lacked.
	otherShorthands = map[string]string{
		"@every_second": "* * * * * *",
		"@secondly":     "* * * * * *",
		"@every_minute": "* * * * *",
		"@minutely":     "* * * * *",
	}
	// periods has the expression that runs at the start of each period.
	periods = map[string]string{
		"second": "* * * * * *", "minute": "* * * * *", "hour": "@hourly", "day": "@daily", "week": "@weekly",
		"month": "@monthly", "year": "@yearly",
	}
	everyPeriod = regexp.MustCompile(`^@?every[ _]?([a-z]+)$`)
	// nearInterval matches a duration that lacks the @every, or that has it misspelled.
	nearInterval = regexp.MustCompile(`^(?:every |@every_|@)?((?:\d[\d.]* ?[a-z]+ ?)+)$`)
)

// translateWords recognizes the shorthands and intervals that are not written as here.
func translateWords(words []string) (Translation, bool) {
	text := strings.ToLower(strings.Join(words, " "))
	if expression, ok := otherShorthands[text]; ok {
		return Translation{Expression: expression, Exact: true}, true
	}
	if every := everyPeriod.FindStringSubmatch(text); every != nil && periods[every[1]] != "" {
		return Translation{Expression: periods[every[1]], Reason: problem.CronNearly}, true
	}
	interval := nearInterval.FindStringSubmatch(text)
	if interval == nil || len(words) > 4 {
		return Translation{}, false
	}
	return Translation{Expression: "@every " + interval[1], Reason: problem.CronNearly}, true
}

var (
	awsCall = regexp.MustCompile(`^(?i)(cron|rate) ?\((.*)\)$`)
	awsRate = regexp.MustCompile(`^(?i) ?(\d{1,6}) ?(minute|hour|day)s? ?$`)
)

// translateAWS recognizes cron(...) and rate(...).
func translateAWS(words []string) (Translation, bool) {
	call := awsCall.FindStringSubmatch(strings.Join(words, " "))
	if call == nil {
		return Translation{}, false
	}
	inside := strings.Fields(call[2])
	if strings.EqualFold(call[1], "rate") {
		return translateRate(call[2]), true
	}
	if len(inside) != 6 {
		return translatePart(problem.CronNearly, inside), true
	}
	t := fromQuartz(fields(slices.Concat([]string{"0"}, inside[:5])), inside[5])
	t.Exact = t.Expression != "" && t.Start == "" && t.Until == ""
	return t, true
}

func translateRate(inside string) Translation {
	rate := awsRate.FindStringSubmatch(inside)
	if rate == nil {
		return Translation{Expression: "@every " + strings.TrimSpace(inside), Reason: problem.CronNearly}
	}
	count := number(rate[1], 0)
	unit := strings.ToLower(rate[2][:1])
	if unit == "d" {
		// AWS means 24 hours, whatever the clocks do.
		count *= 24
		unit = "h"
	}
	return Translation{Expression: "@every " + strconv.Itoa(count) + unit, Exact: true}
}

var (
	hasYear = regexp.MustCompile(`^\d{4}\b`)
	// yearField matches what may be meant as a year.
	yearField = regexp.MustCompile(`^(?:[*?]|\d{4})[\d,/-]*$`)
)

// looksLikeAWS reports whether six fields end in a year or a *, and have the ? that AWS requires in one of
// its day fields. With the second first, those would be the hour and the month.
func looksLikeAWS(words []string) bool {
	return len(words) == 6 && (words[2] == "?" || words[4] == "?") && (words[5] == "*" || hasYear.MatchString(words[5]))
}

// translateBareAWS recognizes six fields that end in a year.
func translateBareAWS(words []string) (Translation, bool) {
	if len(words) != 6 {
		return Translation{}, false
	}
	f := fields(slices.Concat([]string{"0"}, words[:5]))
	if !looksLikeAWS(words) {
		// A scheduler that does not need the ? counts the weekdays as usual.
		t := Translation{Expression: f.String(), Reason: problem.CronYear}
		return withYears(t, words[5]), hasYear.MatchString(words[5])
	}
	t := fromQuartz(f, words[5])
	t.Reason = problem.CronAWS
	// AWS has no hour 30, so 0 30 9 * ? * can only begin with the second.
	return t, isValid(t.Expression) || !isValid(strings.Join(words, " "))
}

func isValid(expression string) bool {
	_, _, err := Check(expression, time.UTC)
	return err == nil
}

// translateQuartz recognizes seven fields, and the L that Quartz takes for Saturday.
func translateQuartz(words []string) (Translation, bool) {
	if f, ok := fieldsOf(words); ok && strings.EqualFold(f[weekday], "L") {
		t := fromQuartz(f, "*")
		t.Reason = problem.CronQuartzDays
		return t, true
	}
	if len(words) != 7 || !yearField.MatchString(words[6]) {
		return Translation{}, false
	}
	f := fields(words[:6])
	t := withYears(Translation{Expression: strings.Join(f[:], " "), Reason: problem.CronYear}, words[6])
	here, _ := readWeekdays(f[weekday])
	quartz, validInQuartz := readQuartzWeekdays(f[weekday])
	if validInQuartz && !here.equal(quartz) {
		// Some schedulers have a year and count from 0. They do not need the ?, as Quartz does.
		if f[day] == "?" {
			t = fromQuartz(f, words[6])
			t.Reason = problem.CronQuartzDays
		}
		return t, true
	}
	t.Exact = t.Expression != "" && t.Start == "" && t.Until == ""
	return t, true
}

// fromQuartz translates the fields of Quartz or AWS.
func fromQuartz(f fields, years string) Translation {
	if f[day] == "?" {
		f[day] = "*"
	}
	days, ok := readQuartzWeekdays(f[weekday])
	if !ok {
		return Translation{Reason: problem.CronQuartzDays}
	}
	f[weekday] = days.spelling()
	return withYears(Translation{Expression: f.String(), Reason: problem.CronYear}, years)
}

var yearRange = regexp.MustCompile(`^(\d{4})(?:-(\d{4}))?(/1)?$`)

// withYears gives a translation the start and the end that a year field asks for. Only one year or one
// range of years has a translation.
func withYears(t Translation, field string) Translation {
	if isAny(field) {
		return t
	}
	years := yearRange.FindStringSubmatch(field)
	if years == nil {
		return Translation{Reason: t.Reason}
	}
	// The headers take no time before 2000, and there are no runs after 2199.
	if years[1] >= "2000" {
		t.Start = years[1] + "-01-01T00:00:00"
	}
	hasNoEnd := years[2] == "" && years[3] != ""
	if last := cmp.Or(years[2], years[1]); !hasNoEnd && last < "2199" {
		t.Until = last + "-12-31T23:59:59"
	}
	return t
}

var (
	// commandStart matches a word that no weekday field can be: a path, a variable, a comment or a file.
	commandStart = regexp.MustCompile(`^(?:[.~$(\[{]|/[^\d]|#$|#[^\dLl])|^[A-Za-z][\w-]*(?:[_=]|\.[^.])`)
	// plainWord matches a user or a program. On its own, it could as well be a misspelled weekday.
	plainWord = regexp.MustCompile(`^[A-Za-z][\w/-]+$`)
)

// translateCommand recognizes a line of a crontab, in which a command or a comment follows the schedule.
func translateCommand(words []string) (Translation, bool) {
	starts := []int{5, 6}
	if _, isShorthand := shorthands[strings.ToLower(words[0])]; isShorthand {
		starts = []int{1}
	}
	for _, start := range starts {
		if start >= len(words) {
			break
		}
		word := words[start]
		// What follows a plain word shows that it is no misspelled weekday, and not the "to" of "mon to fri".
		hasMore := start+1 < len(words) && !yearField.MatchString(words[start+1]) && !isWeekdayName(words[start+1])
		isProgram := plainWord.MatchString(word) && !isWeekdayName(word) && (hasMore || start == 1)
		if isProgram || commandStart.MatchString(word) {
			return translatePart(problem.CronCommand, words[:start]), true
		}
	}
	return Translation{}, false
}

func isWeekdayName(word string) bool {
	if !plainWord.MatchString(word) {
		return false
	}
	_, ok := readWeekdays(word)
	return ok
}

var hashItem = regexp.MustCompile(`^[Hh](?:\((\d+)-(\d+)\))?(/\d+)?$`)

// translateHashes recognizes the H of Jenkins, and puts the lowest value in its place. A lone H/30 is
// taken for the minute.
func translateHashes(words []string) (Translation, bool) {
	if len(words) == 1 && hashItem.MatchString(words[0]) {
		words = []string{words[0], "*", "*", "*", "*"}
	}
	f, ok := fieldsOf(words)
	if !ok {
		return Translation{}, false
	}
	found := false
	for position, field := range f {
		f[position] = mapItems(field, func(item string) string {
			hash := hashItem.FindStringSubmatch(item)
			if hash == nil {
				return item
			}
			found = true
			from, to, step := hash[1], hash[2], hash[3]
			switch {
			case step == "":
				return cmp.Or(from, strconv.Itoa(cycles[position].first))
			case from == "":
				return "*" + step
			}
			return from + "-" + to + step
		})
	}
	return Translation{Expression: f.String(), Reason: problem.CronHash}, found
}

// translateLongStep recognizes a step such as */90 in the minute, which stands for an interval.
func translateLongStep(words []string) (Translation, bool) {
	f, ok := fieldsOf(words)
	if !ok {
		return Translation{}, false
	}
	for position, field := range f {
		s, isStepped := readStepped(position, field)
		if isStepped && outlastsCycle(position, s.step) {
			every := f.interval(position)
			return Translation{Expression: every, Reason: problem.CronLongStep}, every != ""
		}
	}
	return Translation{}, false
}
