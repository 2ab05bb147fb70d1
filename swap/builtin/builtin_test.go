package builtin

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/swap"
)

// buildFile builds the processors of a file named rules.yaml, with no server.
func buildFile(text string) (*swap.Chain, error) {
	deployment, err := names.New("", "")
	if err != nil {
		return nil, err
	}
	file, err := conf.Parse("rules.yaml", text)
	if err != nil {
		return nil, err
	}
	builtins := All(processing.Env{Names: deployment, AllowTargets: func() []string { return []string{"orders.>"} }})
	config := processing.ManagerConfig{Prefix: deployment.Prefix, Logger: slog.Default()}
	return swap.NewManager(&swap.Registry{}, builtins, config).Build(file)
}

// buildProcessor builds a file with one processor, named p, whose settings begin on line 3.
func buildProcessor(settings string) (*swap.Chain, error) {
	return buildFile("processors:\n  - name: p\n    " + settings + "\n")
}

// processFunc builds one processor, and returns a function that passes a message through it.
func processFunc(t *testing.T, settings string) func(*swap.Message) processing.Outcome {
	t.Helper()
	chain, err := buildProcessor(settings)
	if err != nil {
		t.Fatal(err)
	}
	allowAll := processing.Rules{Allowed: func(string) *problem.Error { return nil }}
	return func(msg *swap.Message) processing.Outcome {
		return chain.Process(t.Context(), msg, allowAll)
	}
}

func TestAnErrorNamesTheFileTheLineTheProcessorAndTheFix(t *testing.T) {
	for _, test := range []struct{ settings, want string }{
		{`fliter: "true"`, `unknown key "fliter"; the nearest is filter`},
		{`filter: bdy.a`, "the nearest is body"},
		{`filter:`, "give an expression"},
		{"subjects: delay.a\n    filter: 'true'", "leave out the prefix"},

		{`headers: {sett: {A: b}}`, "the nearest is set"},
		{`headers: {set: {Nats-Msg-Id: b}}`, "server's own"},
		{`headers: {set: {A: b}, remove: [a]}`, "named twice"},
		{`headers: {set: {"a b": c}}`, "use letters"},
		{`headers: {remove: X-*}`, "no pattern"},
		{`headers: {}`, "give set"},

		{`route: orders.x`, "from to, compute"},
		{`route: {to: mail}`, "--allow-targets"},
		{`route: {to: delay.x}`, "begins with the prefix"},

		{`defer: {quiet: 22:00-08:00}`, "no zone"},
		{`defer: {zone: Paris, days: mon}`, "IANA"},
		{`defer: {zone: UTC}`, "give hours"},
		{`defer: {zone: UTC, hours: 9-5}`, "09:00-17:30"},
		{`defer: {zone: UTC, hours: 9:00-5:00}`, "09:00-17:30"},
		{`defer: {zone: UTC, hours: 25:00-26:00}`, "09:00-17:30"},
		{`defer: {zone: UTC, quiet: 00:00-24:00}`, "never opens"},
		{`defer: {zone: UTC, days: t}`, "mon-fri"},
		{`defer: {zone: UTC, except: 03/04/2027}`, "year first"},

		{`rate_limit: {rate: 100}`, "100/s"},
		{`rate_limit: {rate: 0/s}`, "100/s"},
		{`rate_limit: {rate: 1/s, burst: 0}`, "whole number"},

		{`kv: {key: id}`, "name of a bucket"},
		{`kv: {bucket: b}`, "key: give an expression"},

		{`request: {subject: $JS.API.INFO}`, "of your own"},
		{`request: {subject: a, concurrency: 5000}`, "1 to 1024"},

		{`partition: {key: id}`, "no count"},
		{`partition: {count: 0}`, "whole number"},
	} {
		_, err := buildProcessor(test.settings)
		got := fmt.Sprint(err)
		if !strings.HasPrefix(got, `rules.yaml:3: processor "p": `) || !strings.Contains(got, test.want) {
			t.Errorf("%s: got %s, want %q", test.settings, got, test.want)
		}
	}
}

func TestAMistakeInTheOutlineIsNamed(t *testing.T) {
	const aliasBomb = `a: &a [1,1,1,1,1,1,1,1,1]
b: &b [*a,*a,*a,*a,*a,*a,*a,*a,*a]
c: &c [*b,*b,*b,*b,*b,*b,*b,*b,*b]
d: &d [*c,*c,*c,*c,*c,*c,*c,*c,*c]
e: [*d,*d,*d,*d,*d,*d,*d,*d,*d]`

	for _, test := range []struct{ text, want string }{
		{"procesors: []", `rules.yaml:1: unknown key "procesors"; the nearest is processors`},
		{"- name: a", "processors: above it"},
		{"processors:\n- filter: 'true'", ":2: a processor has no name"},
		{"processors:\n- name: a", "it has no kind"},
		{"processors:\n- name: a\n  filter: 'true'\n  route: {to: orders.a}", `:4: processor "a": route: it is a second kind`},
		{"processors:\n- {name: a, filter: 'true'}\n- {name: a, filter: 'true'}", ":3: two processors are named"},
		{"processors:\n- {name: a, filter: 'true', Filter: 'false'}", "given twice"},
		{"processors:\n- {name: a, filter: 'true', on_error: drop}", "use one of retry, dead, pass"},
		{"processors:\n- {name: a, filter: 'true', subjects: []}", "leave it out"},
		{"processors:\n- {name: a, request: {subject: a}, timeout: 5}", "has no unit"},
		{"processors:\n- name: a\n  filter: ! body.test", ":3: filter: YAML takes a leading !"},
		{"processors:\n- name: a\n  filter: \"a\" in tags", "single quotes"},
		{"processors:\n- {name: a, filter: 'true'}\n---\nprocessors: [{name: b}]", "second document"},
		{"```yaml\nprocessors: []", ":1: this line is a Markdown code fence"},
		{"processors:\n- name:\u00a0a\n  filter: x", ":2: this line has a no-break space"},
		{aliasBomb, "make it smaller"},
		{"a: &a [*a]", "make it smaller"},
		{strings.Repeat("#", conf.MaxBytes+1), "256 KiB"},
	} {
		_, err := buildFile(test.text)
		if !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("%.60q: got %v, want %q", test.text, err, test.want)
		}
	}
}

func TestHeadersAreComputedFromTheOriginalMessageAndChangedAllOrNone(t *testing.T) {
	process := processFunc(t,
		`headers: {set: {Region: eu}, remove: secret, compute: {Was: headers.region, Order: body.order}}`)
	for body, want := range map[string]string{
		`{"order":42}`:     "map[Order:[42] Region:[eu] Was:[us]]",
		`{"order":"a\nb"}`: "map[Secret:[1] region:[us]]",
	} {
		msg := &swap.Message{Header: nats.Header{"region": {"us"}, "Secret": {"1"}}, Body: []byte(body)}
		process(msg)
		if got := fmt.Sprint(msg.Header); got != want {
			t.Errorf("%s: got %s, want %s", body, got, want)
		}
	}
}

func TestAWindowAgreesWithAMinuteByMinuteSearch(t *testing.T) {
	windows := []struct {
		settings string
		isOpen   func(time.Time) bool
	}{
		{"quiet: 10pm – 8 AM", func(t time.Time) bool {
			return t.Hour() >= 8 && t.Hour() < 22
		}},
		{"hours: '2:30-02:45, 23:00 to 00:30'", func(t time.Time) bool {
			clock := t.Format("15:04")
			return (clock >= "02:30" && clock < "02:45") || clock >= "23:00" || clock < "00:30"
		}},
		{"days: [Sunday], hours: 0-3", func(t time.Time) bool {
			return t.Weekday() == time.Sunday && t.Hour() < 3
		}},
		{"days: FRI-mon, except: [2027-3-14]", func(t time.Time) bool {
			fridayToMonday := t.Weekday() >= time.Friday || t.Weekday() <= time.Monday
			return fridayToMonday && t.Format(time.DateOnly) != "2027-03-14"
		}},
		{"days: weekdays, hours: 9-17, quiet: 12:00-13:00", func(t time.Time) bool {
			weekday := t.Weekday() != time.Saturday && t.Weekday() != time.Sunday
			return weekday && t.Hour() >= 9 && t.Hour() < 17 && t.Hour() != 12
		}},
	}
	zones := []string{"America/New_York", "america/santiago", "Australia/Lord_Howe", "Asia/Kathmandu"}
	random := rand.New(rand.NewPCG(1, 2))

	for _, window := range windows {
		process := processFunc(t, "defer: {zone: UTC, zone_from: headers.Zone, "+window.settings+"}")
		for _, zoneName := range zones {
			zone, err := header.LoadZone(zoneName)
			if err != nil {
				t.Fatal(err)
			}
			for range 40 {
				now := timeBeforeAClockChange(random, zone)
				opens := now
				for !window.isOpen(opens) {
					opens = opens.Truncate(time.Minute).Add(time.Minute)
				}

				outcome := process(&swap.Message{Now: now.UTC(), Header: nats.Header{"Zone": {zoneName}}})
				kept := outcome.Verdict == processing.Kept
				if kept != opens.Equal(now) || (!kept && !outcome.Until.Equal(opens)) {
					t.Fatalf("%s at %s: got %+v, want it to open at %s", window.settings, now, outcome, opens)
				}
			}
		}
	}
}

// timeBeforeAClockChange returns a random time up to two days before the zone's clocks change. If
// they never change, the time is up to two days before the start of a month.
func timeBeforeAClockChange(random *rand.Rand, zone *time.Location) time.Time {
	t := time.Date(2027, time.Month(1+random.IntN(12)), 1, 0, 0, 0, 0, zone)
	_, change := t.ZoneBounds()
	if !change.IsZero() && change.Year() <= 2028 {
		t = change
	}
	return t.Add(-time.Duration(random.Int64N(int64(48 * time.Hour))))
}

func TestWithoutTurnsARateLimitEstimatesWhenEachMessageWouldLeave(t *testing.T) {
	process := processFunc(t, "rate_limit: {rate: 6/min, burst: 2, key: id}")
	start := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	for i, test := range []struct {
		key    string
		second time.Duration
		want   string
	}{
		{key: "x", second: 0, want: "now"},
		{key: "x", second: 0, want: "now"},
		{key: "x", second: 0, want: "10s"},
		{key: "y", second: 0, want: "now"},
		{key: "x", second: 11, want: "20s"},
		{key: "x", second: 60, want: "now"},
	} {
		now := start.Add(test.second * time.Second)
		outcome := process(&swap.Message{Subject: "a", ID: test.key, Now: now})
		got := "now"
		if outcome.Verdict != processing.Kept {
			got = outcome.Until.Sub(start).String()
		}
		if got != test.want {
			t.Fatalf("message %d: got %s, want %s", i+1, got, test.want)
		}
	}
}

func TestAPartitionTokenMatchesTheServersTransform(t *testing.T) {
	for _, test := range []struct{ settings, destination string }{
		{`partition: {count: 12}`, "orders.{{wildcard(1)}}.{{partition(12)}}"},
		{`partition: {count: 7, position: 2, key: 'split(subject, ".")[1]'}`, "orders.{{partition(7,1)}}.{{wildcard(1)}}"},
		{`partition: {count: 256, position: 1, key: body.customer}`, "{{partition(256,1)}}.orders.{{wildcard(1)}}"},
	} {
		process := processFunc(t, test.settings)
		transform, err := server.NewSubjectTransform("orders.*", test.destination)
		if err != nil {
			t.Fatal(err)
		}
		for customer := 0; customer < 1e12; customer = 3*customer + 1 {
			msg := &swap.Message{
				Subject: fmt.Sprint("orders.", customer),
				Body:    fmt.Appendf(nil, `{"customer":%d}`, customer),
			}
			want := transform.TransformSubject(msg.Subject)
			process(msg)
			if msg.Subject != want {
				t.Fatalf("%s: got %s, want %s", test.settings, msg.Subject, want)
			}
		}
	}
}

func TestAPartitionPositionPastTheEndIsAnError(t *testing.T) {
	process := processFunc(t, `partition: {count: 2, position: 4}`)
	if outcome := process(&swap.Message{Subject: "a.b"}); outcome.Failure == nil {
		t.Fatalf("got %+v, want a failure", outcome)
	}
}
