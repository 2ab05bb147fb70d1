package builtin

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/swap"
)

func TestEachMessageHasItsOwnWindow(t *testing.T) {
	process := processFunc(t, `defer: {zone: UTC, hours: 06:00-23:00, quiet: 12:00-13:00, days: mon-sat, `+
		`zone_from: "body?.zone", hours_from: "body?.hours", quiet_from: "body?.quiet"}`)
	const thursday = "2027-03-04T"
	for _, test := range []struct{ body, now, want string }{
		{`{"quiet":"22:00-08:00"}`, thursday + "22:30:00Z", "2027-03-05T08:00:00Z"},
		{`{"quiet":"22:00-08:00"}`, thursday + "12:30:00Z", thursday + "12:30:00Z"},
		{`{"quiet":" 10 PM – 8 AM "}`, thursday + "07:59:59Z", thursday + "08:00:00Z"},
		{`{"quiet":"09:00-10:00, 10:00-11:00"}`, thursday + "09:00:00Z", thursday + "11:00:00Z"},
		{`{"quiet":["09:00-10:00","10:00-11:00"]}`, thursday + "09:00:00Z", thursday + "11:00:00Z"},
		{`{"hours":"off"}`, thursday + "03:00:00Z", thursday + "03:00:00Z"},
		{`{"quiet":"Off"}`, thursday + "12:30:00Z", thursday + "12:30:00Z"},
		{`{"hours":"02:00-04:00"}`, thursday + "03:00:00Z", thursday + "03:00:00Z"},
		{`{"hours":"12:00-14:00"}`, thursday + "07:00:00Z", thursday + "13:00:00Z"},
		{`{"hours":"09:00-10:00"}`, "2027-03-06T10:00:00Z", "2027-03-08T09:00:00Z"},
		{`{"hours":"09:00-17:00","quiet":"09:00-10:00","zone":"Asia/Tokyo"}`, thursday + "00:00:00Z", thursday + "01:00:00Z"},

		// These have the processor's window, which the messages before them have not changed.
		{`{}`, thursday + "12:30:00Z", thursday + "13:00:00Z"},
		{`{"quiet":"","hours":" "}`, thursday + "12:30:00Z", thursday + "13:00:00Z"},
		{`{"quiet":null,"hours":[],"zone":null}`, thursday + "03:00:00Z", thursday + "06:00:00Z"},
	} {
		if got := opensAt(t, process, test.body, test.now); got != test.want {
			t.Errorf("%s at %s: got %s, want %s", test.body, test.now, got, test.want)
		}
	}
}

func TestOwnHoursFollowTheLocalClockWhenItChanges(t *testing.T) {
	process := processFunc(t, `defer: {zone: America/New_York, hours_from: "body?.hours", quiet_from: "body?.quiet"}`)
	for _, test := range []struct{ body, now, want string }{
		// On 14 March, 02:00 becomes 03:00.
		{`{"quiet":"22:00-08:00"}`, "2027-03-14T04:00:00Z", "2027-03-14T12:00:00Z"},
		{`{"quiet":"22:00-02:30"}`, "2027-03-14T04:00:00Z", "2027-03-14T07:00:00Z"},
		{`{"hours":"02:00-02:30"}`, "2027-03-14T04:00:00Z", "2027-03-15T06:00:00Z"},
		// On 7 November, 02:00 becomes 01:00.
		{`{"quiet":"22:00-08:00"}`, "2027-11-07T03:00:00Z", "2027-11-07T13:00:00Z"},
		{`{"hours":"01:00-01:30"}`, "2027-11-07T05:45:00Z", "2027-11-07T06:00:00Z"},
		{`{}`, "2027-11-07T05:45:00Z", "2027-11-07T05:45:00Z"},
	} {
		if got := opensAt(t, process, test.body, test.now); got != test.want {
			t.Errorf("%s at %s: got %s, want %s", test.body, test.now, got, test.want)
		}
	}
}

// opensAt returns the time at which a defer processor lets a message go.
func opensAt(t *testing.T, process func(*swap.Message) processing.Outcome, body, now string) string {
	t.Helper()
	at, err := time.Parse(time.RFC3339, now)
	if err != nil {
		t.Fatal(err)
	}
	outcome := process(&swap.Message{Now: at, Body: []byte(body)})
	if outcome.Failure != nil {
		return outcome.Failure.Text
	}
	if outcome.Verdict == processing.Deferred {
		at = outcome.Until
	}
	return at.UTC().Format(time.RFC3339)
}

func TestOwnHoursThatCannotBeUsedAreAnErrorWithoutTheirText(t *testing.T) {
	chain, err := buildProcessor(`defer: {zone: UTC, quiet: 22:00-08:00, hours_from: body.h, quiet_from: "body?.q"}`)
	if err != nil {
		t.Fatal(err)
	}
	for body, want := range map[string]string{
		`{}`:                               `hours_from: body has no "h"; if it may be missing, add ??`,
		`{"h":"Zebra77"}`:                  "hours_from: it gave text that is not a span of hours",
		`{"h":"","q":"None"}`:              "not a span of hours",
		`{"h":"9-5"}`:                      "such as 09:00-17:30",
		`{"h":"","q":"22:00-08:00,90210"}`: "quiet_from: it gave text that is not a span",
		`{"h":{"Zebra77":1}}`:              "hours_from: an object is not text",
		`{"h":"23:00-24:00"}`:              "never opens",
		`{"h":"","q":"00:00-24:00"}`:       "never opens",
		`{"h":"` + strings.Repeat("9-10,", 300) + `"}`: "use at most 1024",
	} {
		if got := failureOf(t, chain, body, false); hasMark(got) || !strings.Contains(got, want) {
			t.Errorf("%.40s: got %q, want %q and no value", body, got, want)
		}
	}
	if got := failureOf(t, chain, `{"h":"Zebra77"}`, true); !hasMark(got) {
		t.Errorf("a dry run gave %q, want the value", got)
	}
}

func TestASpanInPlaceOfAnExpressionIsRefused(t *testing.T) {
	for setting, want := range map[string]string{"hours_from: 9-17": "use hours", "quiet_from: 10PM-8AM": "use quiet"} {
		_, err := buildProcessor("defer: {zone: UTC, " + setting + "}")
		if err == nil || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", setting, err, want)
		}
	}
}

func BenchmarkOwnHours(b *testing.B) {
	chain, err := buildProcessor(`defer: {zone: UTC, quiet_from: headers.Quiet}`)
	if err != nil {
		b.Fatal(err)
	}
	msg := &swap.Message{Header: map[string][]string{"Quiet": {"22:00-08:00"}}}
	b.ReportAllocs()
	for b.Loop() {
		chain.Process(b.Context(), msg, processing.Rules{})
	}
}
