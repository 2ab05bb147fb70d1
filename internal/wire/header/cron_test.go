package header

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/nats-delayer/delayer/internal/wire/cron"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// TestCronDialectsAreReadRightlyOrRefusedWithTheSpelling runs testdata/cron. Each line of a case is an
// expression. If the refusal says what to write, the test publishes that as the text says, and shows its runs.
func TestCronDialectsAreReadRightlyOrRefusedWithTheSpelling(t *testing.T) {
	datadriven.RunTest(t, "testdata/cron", func(t *testing.T, d *datadriven.TestData) string {
		var out strings.Builder
		for expression := range strings.SplitSeq(d.Input, "\n") {
			fmt.Fprintln(&out, expression)
			command, refusal := Parse(seriesHeaders(expression), true, now)
			if refusal == nil {
				describeSeries(t, &out, expression, command)
				continue
			}
			reason, args := refusal.Reason()
			if refusal.Code != problem.BadCron || reason.Explain(args) != refusal.Text {
				t.Errorf("%s %q is stored as %q", refusal.Code, refusal, reason.Explain(args))
			}
			_, cause, _ := strings.Cut(refusal.Text, `": `)
			fmt.Fprintln(&out, "  refused:", cause)
			if advised := followAdvice(cause); advised != nil {
				command, refusal = Parse(advised, true, now)
				if refusal != nil {
					t.Fatalf("%s: the advice is refused too: %v", expression, refusal)
				}
				describeSeries(t, &out, advised[Cron][0], command)
			}
		}
		return out.String()
	})
}

func seriesHeaders(expression string) map[string][]string {
	return map[string][]string{ID: {"a"}, Cron: {expression}}
}

var (
	advisedExpression = regexp.MustCompile(`write "([^"]*)"`)
	advisedHeader     = regexp.MustCompile(`(Delayer-[\w-]+) "([^"]*)"`)
)

// followAdvice returns the headers that a refusal says to use, or nil if it gives no spelling.
func followAdvice(text string) map[string][]string {
	expression := advisedExpression.FindStringSubmatch(text)
	if expression == nil {
		return nil
	}
	h := seriesHeaders(expression[1])
	for _, header := range advisedHeader.FindAllStringSubmatch(text, -1) {
		h[header[1]] = []string{header[2]}
	}
	if strings.Contains(text, "UTC in "+TimeZone) {
		h[TimeZone] = []string{"UTC"}
	}
	return h
}

func describeSeries(t *testing.T, out *strings.Builder, given string, command Command) {
	r := command.Recurrence
	if r.Cron != given {
		fmt.Fprintln(out, "  stored:", r.Cron)
	}
	fmt.Fprintln(out, "  runs:", runsOf(t, command, 3, "Mon 2006-01-02 15:04:05"))
	if warning := cron.Warning(r.Cron); warning != "" {
		fmt.Fprintln(out, "  warning:", warning)
	}
}

// runsOf returns the first runs of a series, from what is stored of it.
func runsOf(t *testing.T, command Command, most int, layout string) string {
	t.Helper()
	r := command.Recurrence
	zone, _ := time.LoadLocation(r.Zone)
	schedule, err := ParseStoredCron(r.Cron, zone)
	if err != nil {
		t.Fatal(err)
	}
	if r.Count > 0 {
		most = min(most, int(r.Count))
	}
	var runs []string
	for run := command.Due; len(runs) < most && (r.Until.IsZero() || !run.After(r.Until)); run = schedule.Next(run, run) {
		runs = append(runs, run.In(zone).Format(layout))
	}
	return strings.Join(runs, ", ")
}

// fallBack is shortly before the clocks in New York go back.
var fallBack = time.Date(2027, 11, 7, 5, 0, 0, 0, time.UTC)

func TestAnHourThatIsAWildcardInAllButSpellingRunsAsOneDoes(t *testing.T) {
	runs := func(hours string, from time.Time) string {
		h := seriesHeaders("0 30 " + hours + " * * ?")
		h[TimeZone] = []string{"America/New_York"}
		command, refusal := Parse(h, true, from)
		if refusal != nil {
			t.Fatal(refusal)
		}
		return runsOf(t, command, 3, "15:04-07")
	}
	if got, want := runs("0/1", fallBack), "01:30-04, 01:30-05, 02:30-05"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	springForward := time.Date(2027, 3, 14, 6, 0, 0, 0, time.UTC)
	for hours, wildcard := range map[string]string{
		"0/1": "*", "00/1": "*", "/1": "*", "0-23": "*", "0-23/1": "*", "0-11,12-23": "*", "12-11": "*", "5,*": "*",
		"0/2": "*/2", "0-23/2": "*/2",
	} {
		for _, from := range []time.Time{fallBack, springForward} {
			if got, want := runs(hours, from), runs(wildcard, from); got != want {
				t.Errorf("the hours %s run at %s, but %s at %s", hours, got, wildcard, want)
			}
		}
	}
}

func TestALevelOneEntryAndAnExportedSeriesKeepTheReleasedMeaning(t *testing.T) {
	for expression, want := range map[string]string{
		"0 12 * * ? *":   "01:12-04, 01:12-05, 02:12-05",
		"0 30 0/1 * * ?": "01:30-04, 02:30-05, 03:30-05",
		"*-5 * * * *":    "01:01-04, 01:02-04, 01:03-04",
	} {
		h := seriesHeaders(expression)
		h[TimeZone] = []string{"America/New_York"}
		entry, refusal := ParseAtLevel(level.One, h, true, fallBack, LoadZone)
		if refusal != nil {
			t.Fatal(refusal)
		}
		h[At] = []string{entry.Due.Format(time.RFC3339)}
		h[Import] = []string{"1 " + strconv.FormatInt(entry.Due.UnixNano(), 10)}
		imported, refusal := Parse(h, true, fallBack)
		if refusal != nil {
			t.Fatal(refusal)
		}
		for _, command := range []Command{entry, imported} {
			if got := runsOf(t, command, 3, "15:04-07"); got != want || command.Recurrence.Cron != expression {
				t.Errorf("%s is stored as %s, and runs at %s, not %s", expression, command.Recurrence.Cron, got, want)
			}
		}
	}
}

func TestLevelOneRefusesTheNewCronSpellings(t *testing.T) {
	for _, expression := range []string{
		"0 0 15W * *", "0 0 LW * *", "0 0 L-3W * *", "0 0 * * 5L", "@every_minute", "rate(5 minutes)",
		"cron(0 12 * * ? *)", "0 0 12 * * ? *", "*/60 * * * *", "/5 * * * *",
	} {
		_, atOne := ParseAtLevel(level.One, seriesHeaders(expression), true, now, LoadZone)
		_, atTwo := Parse(seriesHeaders(expression), true, now)
		if atOne == nil || atTwo != nil {
			t.Errorf("%s: level 1 says %v, and level 2 says %v", expression, atOne, atTwo)
		}
	}
}

func TestWhatIsStoredOfACronIsShortEnoughToImport(t *testing.T) {
	_, refusal := Parse(seriesHeaders("0 0 * * "+strings.Repeat("5L,", 80)+"5L"), true, now)
	if refusal == nil || !strings.Contains(refusal.Text, "256 bytes") {
		t.Errorf("got %v", refusal)
	}
}
