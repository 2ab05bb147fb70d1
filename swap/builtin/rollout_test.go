package builtin

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/swap"
)

func allowAny(string) *problem.Error { return nil }

// tryRules does a dry run of some processors, on a message for the subject "a" with the body {"n":1}.
func tryRules(t *testing.T, registry *swap.Registry, processors ...string) api.TestResult {
	t.Helper()
	manager := swap.NewManager(registry, All(processing.Env{}), processing.ManagerConfig{Logger: slog.Default()})
	file := api.File{Text: "processors:\n  - {" + strings.Join(processors, "}\n  - {") + "}\n"}
	sample := &api.ProcessRequest{Subject: "a", Content: api.Content{Body: `{"n":1}`}}
	// That day is a Monday.
	options := processing.DryRunOptions{Allowed: allowAny, Now: time.Date(2027, 3, 1, 0, 0, 0, 0, time.UTC), ShownBytes: 1000}
	reply, err := manager.DryRun(t.Context(), file, processing.Sample(sample), options)
	if err != nil {
		t.Fatal(err)
	}
	return reply.Results[0]
}

func TestShadowsSeeEachOthersEffectsAndThoseOfLiveProcessors(t *testing.T) {
	result := tryRules(t, &swap.Registry{},
		`name: live1, headers: {set: {A: live, B: live, C: live}}`,
		`name: stamps, mode: shadow, headers: {set: {A: shadow, B: shadow}}`,
		`name: routes, mode: shadow, route: {compute: '"b." + headers.A'}`,
		`name: live2, headers: {compute: {B: 'headers.A + subject'}, remove: [C]}`,
		`name: defers, mode: shadow, subjects: [b.shadow], defer: {zone: UTC, days: tue}`,
		`name: elsewhere, mode: shadow, subjects: [a], filter: "false"`,
		`name: drops, mode: shadow, filter: 'headers.A + headers.B + headers.C != "shadowlivea"'`,
		`name: unreached, mode: shadow, filter: "true"`,
	)
	got := fmt.Sprint(result.Outcome, " ", result.Target, " ", result.Headers)
	for _, shadow := range result.Shadow {
		got += fmt.Sprint(", ", shadow.Processor, " ", shadow.Outcome, shadow.Changed)
	}
	const want = "delivered a map[A:[live] B:[livea]], " +
		"stamps delivered[headers], routes delivered[subject], defers deferred[], drops filtered[]"
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestAShadowDoesNotSeeWhatAnEarlierLiveProcessorDropped(t *testing.T) {
	result := tryRules(t, &swap.Registry{},
		`name: before, mode: shadow, filter: "true"`,
		`name: live, filter: "false"`,
		`name: after, mode: shadow, filter: "true"`,
	)
	if len(result.Shadow) != 1 || result.Shadow[0].Processor != "before" {
		t.Errorf("got %+v", result.Shadow)
	}
}

func TestAShadowKeepsItsSubjectOffThePathOfProcessors(t *testing.T) {
	chain, err := buildFile(`processors: [{name: s, mode: shadow, filter: "true"}, {name: l, subjects: [b], filter: "true"}]`)
	if err != nil {
		t.Fatal(err)
	}
	if names := chain.NamesFor(private.Key{}, "b"); chain.AppliesTo("a") || names != "l" {
		t.Errorf("it applies to a: %v; the room of b is that of %q", chain.AppliesTo("a"), names)
	}
}

func TestWhenLimitsAProcessorAndOnErrorDecidesIfItFails(t *testing.T) {
	for settings, want := range map[string]string{
		`filter: "false", when: body.n == 1`:             "filtered []",
		`filter: "false", when: body.n == 2`:             "delivered [p]",
		`filter: "false", when: body.m`:                  `dead []processor "p": when: `,
		`filter: "false", when: body.m, on_error: pass`:  "delivered []",
		`filter: "false", when: body.m, on_error: retry`: "retried []",
		`request: {subject: s}, when: body.n == 2`:       "delivered [p]",
		`request: {subject: s}, when: body.m`:            `retried []processor "p": when: `,
		`filter: "false", mode: Enforce, on_drop: dead`:  `dead []processor "p" dropped it`,
		`filter: "false", on_drop: discard`:              "filtered []",
	} {
		result := tryRules(t, &swap.Registry{}, "name: p, "+settings)
		if got := fmt.Sprint(result.Outcome, " ", result.Unmatched, result.Error); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %s, want %s", settings, got, want)
		}
	}
}

func TestAMistakeInARollOutKeyIsRefused(t *testing.T) {
	for settings, want := range map[string]string{
		"filter: 'true'\n    mode: shadwo":              "shadow",
		"filter: 'true'\n    mode:":                     "no value",
		"filter: 'true'\n    on_drop: retry":            "dead",
		"filter: 'true'\n    when: bdy.a":               "the nearest is body",
		"filter: 'true'\n    when: subject":             "true or false",
		"filter: 'true'\n    when:":                     "no value",
		"rate_limit: {rate: 1/s}\n    on_drop: dead":    "never drops",
		"mode: shadow\n    when: 'true'":                "it has no kind",
		"rate_limit: {rate: 1/s, mode: shadow}":         `unknown key "mode"`,
		"filter: 'true'\n    mode: shadow\n    Mode: x": "twice",
	} {
		if _, err := buildProcessor(settings); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", settings, err, want)
		}
	}
}

func TestAProgramsKindKeepsTheNameOfARollOutKey(t *testing.T) {
	registry := &swap.Registry{}
	dropAll := swap.ProcessorFunc(func(context.Context, *swap.Message) (bool, error) { return false, nil })
	if err := registry.Register("mode", func(swap.Settings) (swap.Processor, error) { return dropAll, nil }); err != nil {
		t.Fatal(err)
	}
	if result := tryRules(t, registry, "name: p, mode: {night: true}"); result.Outcome != api.OutcomeFiltered {
		t.Errorf("got %+v", result)
	}
}

func TestAProgramsStepTakesTheRollOutSettings(t *testing.T) {
	dropAll := swap.ProcessorFunc(func(context.Context, *swap.Message) (bool, error) { return false, nil })
	when := func(msg *swap.Message) bool {
		msg.Body[0] = 'X'
		if msg.ID == "panic" {
			panic("boom")
		}
		return msg.ID == "canary"
	}
	registry := &swap.Registry{}
	if err := registry.Swap(swap.Step{Name: "p", Processor: dropAll, When: when, DeadLetterDrops: true}); err != nil {
		t.Fatal(err)
	}
	chain := registry.Acquire(private.Key{})
	defer chain.Unref()
	for id, want := range map[string]string{"canary": problem.ProcessorDropped, "panic": problem.ProcessorFailed, "other": ""} {
		msg := &swap.Message{ID: id, Body: []byte("body")}
		code := ""
		if outcome := chain.Process(t.Context(), msg, processing.Rules{Allowed: allowAny}); outcome.Failure != nil {
			code = outcome.Failure.Code
		}
		if code != want || string(msg.Body) != "body" {
			t.Errorf("%s: got the code %q and the body %s", id, code, msg.Body)
		}
	}
}
