package fuzz

import (
	"encoding/json"
	"log/slog"
	"regexp"
	"testing"
	"unicode/utf8"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/testutil/fuzzing"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/swap/builtin"
)

// maxBuildBytes is the most memory that it may take to build or refuse a file of the allowed size.
const maxBuildBytes = 128 << 20

// buildConfig does everything that a sidecar does with a config file before it connects.
func buildConfig(text string) (*conf.File, *swap.Chain, error) {
	file, err := conf.Parse("rules.yaml", text)
	if err != nil {
		return nil, nil, err
	}
	builtins := builtin.All(processing.Env{Names: deployment})
	config := processing.ManagerConfig{Prefix: deployment.Prefix, Logger: slog.New(slog.DiscardHandler)}
	chain, err := swap.NewManager(&swap.Registry{}, builtins, config).Build(file)
	return file, chain, err
}

// FuzzConfig checks that a file is either refused with its line number, or gives processors that can
// be stored and can process a message.
func FuzzConfig(f *testing.F) {
	addSeeds(f,
		"name: x\nsubjects: [a.>, b]\nhistory: 1h\n",
		`{"processors":[{"name":"a","filter":"body.n > 1 \/ 2"}]}`,
		"a: &a [*a]",
		"processors:\n- {name: a, filter: ! true}",
		"---\n---\nname: a",
	)
	for _, settings := range []string{
		"filter: body.n == 1\n  subjects: orders.>\n  on_error: pass",
		"headers: {set: {A: &v b, B: *v}, remove: [C], compute: {D: id}}",
		`headers: {set: {"a\nb": [c]}, compute: {"\e": ""}}`,
		"body: {set: {a.b: [1, {c: 2027-03-04}]}, remove: [n], compute: {d: body.n * 12345678901234567891}}",
		"defer: {zone: UTC, hours_from: headers.Region, quiet_from: 'body?.quiet'}",
		"route: {compute: subject + '.x'}",
		"partition: {count: 4, key: id, position: 1}",
		"rate_limit: {rate: 5/10m, burst: 2, key: id}",
		"defer: {zone: Asia/Tokyo, hours: 9am-5pm, quiet: 12:00-13:00, days: mon-fri, except: [2027-03-05]}",
		"kv: {bucket: b, key: id, keep: value == 'x'}\n  timeout: 1s",
		"request: {subject: a, concurrency: 2}",
	} {
		f.Add("processors:\n- name: p\n  " + settings + "\n")
	}

	hasLocation := regexp.MustCompile(`^rules\.yaml(:\d+: | has over)`)
	f.Fuzz(func(t *testing.T, text string) {
		var file *conf.File
		var chain *swap.Chain
		var err error
		fuzzing.Within(t, maxBuildBytes, func() { file, chain, err = buildConfig(text) })
		if fuzzing.Refused(t, err) {
			if !hasLocation.MatchString(err.Error()) {
				t.Fatalf("the error has no line: %v", err)
			}
			return
		}
		defer chain.Unref()

		// Other instances read the text from the bucket, where it is stored in JSON.
		stored := throughJSON(t, file.Text)
		again, err := conf.Parse("", stored)
		var identity conf.Identity
		if utf8.ValidString(text) && (err != nil || identity.Digest(again) != identity.Digest(file)) {
			t.Fatalf("the stored file has other processors (%v)", err)
		}

		msg := &swap.Message{
			Subject: "orders.due",
			ID:      "a",
			Tags:    []string{"eu"},
			Due:     now,
			Now:     now,
			Header:  map[string][]string{"Region": {"eu"}},
			Body:    []byte(`{"n":1}`),
		}
		outcome := chain.Process(t.Context(), msg, processing.Rules{Allowed: deployment.CheckTarget})
		refused(t, outcome.Failure)
	})
}

// throughJSON returns a text as it is after being encoded in JSON and decoded again.
func throughJSON(t *testing.T, text string) string {
	encoded, err := json.Marshal(text)
	if err != nil {
		t.Fatal(err)
	}
	var decoded string
	if err := json.Unmarshal(encoded, &decoded); err != nil {
		t.Fatal(err)
	}
	return decoded
}
