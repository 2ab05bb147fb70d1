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
	"github.com/nats-delayer/delayer/internal/processor"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

func build(text string) (*processor.Chain, error) {
	deployment, _ := names.New("", "")
	file, err := conf.Parse("rules.yaml", text)
	if err != nil {
		return nil, err
	}
	return processor.NewManager(processor.ManagerConfig{
		Registry: &processor.Registry{}, Prefix: deployment.Prefix, Builtins: All(Env{Names: deployment, AllowTargets: []string{"orders.>"}}), Logger: slog.Default(),
	}).Build(file)
}

// one builds a file that has the line as its third, in a processor named p.
func one(line string) (*processor.Chain, error) {
	return build("processors:\n  - name: p\n    " + line + "\n")
}

func runner(t *testing.T, line string) func(processor.Message) processor.Outcome {
	t.Helper()
	chain, err := one(line)
	if err != nil {
		t.Fatal(err)
	}
	return func(m processor.Message) processor.Outcome { return chain.Run(t.Context(), &m, processor.Rules{}) }
}

func TestAMistakeNamesTheFileTheLineTheProcessorAndTheFix(t *testing.T) {
	for line, says := range map[string]string{
		`fliter: "true"`: `unknown key "fliter"; the nearest is filter`, `filter: bdy.a`: "the nearest is body", `filter:`: "give an expression",
		`headers: {sett: {A: b}}`: "the nearest is set", `headers: {set: {Nats-Msg-Id: b}}`: "server's own", `headers: {set: {A: b}, remove: [a]}`: "named twice",
		`headers: {set: {"a b": c}}`: "use letters", `headers: {}`: "give set", `route: orders.x`: "from to, compute", `route: {to: mail}`: "--allow-targets",
		`route: {to: delay.x}`: "begins with the prefix", `defer: {quiet: 22:00-08:00}`: "no zone", `defer: {zone: Paris, days: mon}`: "IANA",
		`defer: {zone: UTC}`: "give hours", `defer: {zone: UTC, hours: 9-5}`: "09:00-17:30", `defer: {zone: UTC, hours: 25:00-26:00}`: "09:00-17:30",
		`defer: {zone: UTC, quiet: 00:00-24:00}`: "never opens", `defer: {zone: UTC, days: t}`: "mon-fri", `defer: {zone: UTC, except: 03/04/2027}`: "year first",
		`defer: {zone: UTC, hours: 9:00-5:00}`: "09:00-17:30", `headers: {remove: X-*}`: "no pattern", "subjects: delay.a\n    filter: 'true'": "leave out the prefix",
		`rate_limit: {rate: 100}`: "100/s", `rate_limit: {rate: 0/s}`: "100/s", `rate_limit: {rate: 1/s, burst: 0}`: "whole number",
		`kv: {key: id}`: "name of a bucket", `kv: {bucket: b}`: "key: give an expression", `request: {subject: $JS.API.INFO}`: "of your own",
		`request: {subject: a, concurrency: 5000}`: "1 to 1024", `partition: {key: id}`: "no count", `partition: {count: 0}`: "whole number",
	} {
		if _, err := one(line); !strings.HasPrefix(fmt.Sprint(err), `rules.yaml:3: processor "p": `) || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: got %v, want %q", line, err, says)
		}
	}
}

func TestAMistakeInTheOutlineIsNamed(t *testing.T) {
	const laughs = "a: &a [1,1,1,1,1,1,1,1,1]\nb: &b [*a,*a,*a,*a,*a,*a,*a,*a,*a]\nc: &c [*b,*b,*b,*b,*b,*b,*b,*b,*b]\nd: &d [*c,*c,*c,*c,*c,*c,*c,*c,*c]\ne: [*d,*d,*d,*d,*d,*d,*d,*d,*d]"
	for text, says := range map[string]string{
		"procesors: []": `rules.yaml:1: unknown key "procesors"; the nearest is processors`, "- name: a": "processors: above it",
		"processors:\n- filter: 'true'": ":2: a processor has no name", "processors:\n- name: a": "it has no kind",
		"processors:\n- name: a\n  filter: 'true'\n  route: {to: orders.a}":      `:4: processor "a": route: it is a second kind`,
		"processors:\n- {name: a, filter: 'true'}\n- {name: a, filter: 'true'}":  ":3: two processors are named",
		"processors:\n- {name: a, filter: 'true', Filter: 'false'}":              "given twice",
		"processors:\n- {name: a, filter: 'true', on_error: drop}":               "use one of retry, dead, pass",
		"processors:\n- {name: a, filter: 'true', subjects: []}":                 "leave it out",
		"processors:\n- {name: a, request: {subject: a}, timeout: 5}":            "has no unit",
		"processors:\n- name: a\n  filter: ! body.test":                          ":3: filter: YAML takes a leading !",
		"processors:\n- name: a\n  filter: \"a\" in tags":                        "single quotes",
		"processors:\n- {name: a, filter: 'true'}\n---\nprocessors: [{name: b}]": "second document",
		"```yaml\nprocessors: []":                                                ":1: it is a fence", "processors:\n- name:\u00a0a\n  filter: x": ":2: it has a no-break space",
		laughs: "make it smaller", "a: &a [*a]": "make it smaller", strings.Repeat("#", conf.MaxBytes+1): "256 KiB",
	} {
		if _, err := build(text); !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("%.60q: got %v, want %q", text, err, says)
		}
	}
}

func TestHeadersAreComputedFromTheMessageAsItCameOrNotAtAll(t *testing.T) {
	chain, err := one(`headers: {set: {Region: eu}, remove: secret, compute: {Was: headers.region, Order: body.order}}`)
	if err != nil {
		t.Fatal(err)
	}
	for body, want := range map[string]string{
		`{"order":42}`:     "map[Order:[42] Region:[eu] Was:[us]]",
		`{"order":"a\nb"}`: "map[Secret:[1] region:[us]]",
	} {
		m := processor.Message{Header: nats.Header{"region": {"us"}, "Secret": {"1"}}, Body: []byte(body)}
		if chain.Run(t.Context(), &m, processor.Rules{}); fmt.Sprint(m.Header) != want {
			t.Errorf("%s: got %v, want %s", body, m.Header, want)
		}
	}
}

func TestAWindowOpensWhenAMinuteByMinuteSearchSays(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for spec, isOpen := range map[string]func(time.Time) bool{
		"quiet: 10pm – 8 AM": func(t time.Time) bool { return t.Hour() >= 8 && t.Hour() < 22 },
		"hours: '2:30-02:45, 23:00 to 00:30'": func(t time.Time) bool {
			m := t.Hour()*60 + t.Minute()
			return m >= 150 && m < 165 || m >= 1380 || m < 30
		},
		"days: [Sunday], hours: 0-3":         func(t time.Time) bool { return t.Weekday() == 0 && t.Hour() < 3 },
		"days: FRI-mon, except: [2027-3-14]": func(t time.Time) bool { return (t.Weekday()+2)%7 < 4 && t.Format(time.DateOnly) != "2027-03-14" },
		"days: weekdays, hours: 9-17, quiet: 12:00-13:00": func(t time.Time) bool {
			return t.Weekday()%6 != 0 && t.Hour() >= 9 && t.Hour() < 17 && t.Hour() != 12
		},
	} {
		run := runner(t, "defer: {zone: UTC, zone_from: headers.Zone, "+spec+"}")
		for _, name := range []string{"America/New_York", "america/santiago", "Australia/Lord_Howe", "Asia/Kathmandu"} {
			zone, _ := header.LoadZone(name)
			for range 40 {
				// Up to two days before the clocks change, if they do.
				now := time.Date(2027, time.Month(1+random.IntN(12)), 1, 0, 0, 0, 0, zone)
				if _, change := now.ZoneBounds(); change.Year() <= 2028 && !change.IsZero() {
					now = change
				}
				now = now.Add(-time.Duration(random.Int64N(int64(48 * time.Hour))))
				want := now
				for !isOpen(want) {
					want = want.Truncate(time.Minute).Add(time.Minute)
				}
				outcome := run(processor.Message{Now: now.UTC(), Header: nats.Header{"Zone": {name}}})
				if want.Equal(now) != (outcome.Verdict == processor.Kept) || outcome.Verdict != processor.Kept && !outcome.Until.Equal(want) {
					t.Fatalf("%s at %s: got %+v, want %s", spec, now, outcome, want)
				}
			}
		}
	}
}

func TestARateHoldsThoughEachRoundIsLate(t *testing.T) {
	start := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	run, passed := runner(t, "rate_limit: {rate: 1000 per second, burst: 10}"), 0
	for now := start; now.Sub(start) < time.Second; {
		if outcome := run(processor.Message{Subject: "a", Now: now}); outcome.Verdict == processor.Waiting {
			now = outcome.Until.Add(7 * time.Millisecond)
		} else if passed++; passed > 10+int(now.Sub(start)/time.Millisecond) {
			t.Fatalf("%d passed in %s", passed, now.Sub(start))
		}
	}
	if other := run(processor.Message{Subject: "b", Now: start}); passed < 995 || other.Verdict != processor.Kept {
		t.Fatalf("%d passed in a second, and another subject's message got %+v", passed, other)
	}
}

func TestARateByKeyBooksEachMessageItsTimeInOrder(t *testing.T) {
	start := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	run := runner(t, "rate_limit: {rate: 6/min, key: id}")
	at := func(key string, after time.Duration, deferred bool) string {
		outcome := run(processor.Message{Subject: "a", ID: key, Now: start.Add(after), Deferred: deferred})
		if outcome.Verdict == processor.Kept {
			return "now"
		}
		return outcome.Until.Sub(start).String()
	}
	const s = time.Second
	got := []string{
		at("x", 0, false), at("x", 0, false), at("x", 0, false), at("y", 0, false),
		at("x", 11*s, false), at("x", 12*s, true), at("x", 20*s, true), at("x", 30*s, true), at("x", 60*s, false),
		// Of these, those that are put off never come back.
		at("x", 60*s, false), at("x", 60*s, false), at("x", 60*s, false), at("x", 87*s, false),
	}
	if want := "now 10s 20s now 30s now now now now 1m10s 1m20s 1m30s now"; strings.Join(got, " ") != want {
		t.Fatalf("got %v, want %s", got, want)
	}
}

func TestAPartitionTokenIsTheOneThatTheServerWouldGive(t *testing.T) {
	for line, destination := range map[string]string{
		`partition: {count: 12}`: "orders.{{wildcard(1)}}.{{partition(12)}}",
		`partition: {count: 7, position: 2, key: 'split(subject, ".")[1]'}`: "orders.{{partition(7,1)}}.{{wildcard(1)}}",
		`partition: {count: 256, position: 1, key: body.customer}`:          "{{partition(256,1)}}.orders.{{wildcard(1)}}",
	} {
		chain, err := one(line)
		transform, transformErr := server.NewSubjectTransform("orders.*", destination)
		if err != nil || transformErr != nil {
			t.Fatal(err, transformErr)
		}
		for customer := 0; customer < 1e12; customer = 3*customer + 1 {
			m := processor.Message{Subject: fmt.Sprint("orders.", customer), Body: fmt.Appendf(nil, `{"customer":%d}`, customer)}
			want := transform.TransformSubject(m.Subject)
			if chain.Run(t.Context(), &m, processor.Rules{Allowed: func(string) *problem.Error { return nil }}); m.Subject != want {
				t.Fatalf("%s: got %s, want %s", line, m.Subject, want)
			}
		}
	}
	if outcome := runner(t, `partition: {count: 2, position: 4}`)(processor.Message{Subject: "a.b"}); outcome.Failure == nil {
		t.Fatal("a position past the end is no error")
	}
}
