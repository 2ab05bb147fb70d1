package fuzz

import (
	"encoding/json"
	"log/slog"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/expression"
	"github.com/nats-delayer/delayer/internal/processor"
	"github.com/nats-delayer/delayer/internal/testutil/fuzzing"
	"github.com/nats-delayer/delayer/swap/builtin"
)

// build does all that a start does with a config file before it connects.
func build(text string) (*conf.File, *processor.Chain, error) {
	file, err := conf.Parse("rules.yaml", text)
	if err != nil {
		return nil, nil, err
	}
	chain, err := processor.NewManager(processor.ManagerConfig{
		Registry: &processor.Registry{}, Prefix: deployment.Prefix, Builtins: builtin.All(builtin.Env{Names: deployment}), Logger: slog.New(slog.DiscardHandler),
	}).Build(file)
	return file, chain, err
}

func message(body string) *processor.Message {
	return &processor.Message{Subject: "orders.due", ID: "a", Tags: []string{"eu"}, Due: now, Now: now, Header: map[string][]string{"Region": {"eu"}}, Body: []byte(body)}
}

// maxBuildBytes is what any file within the limits on size may take to be refused.
const maxBuildBytes = 128 << 20

func FuzzConfig(f *testing.F) {
	seed(f, "name: x\nsubjects: [a.>, b]\nhistory: 1h\n", `{"processors":[{"name":"a","filter":"body.n > 1 \/ 2"}]}`, "a: &a [*a]", "processors:\n- {name: a, filter: ! true}", "---\n---\nname: a")
	for _, kind := range []string{
		"filter: body.n == 1\n  subjects: orders.>\n  on_error: pass", "headers: {set: {A: &v b, B: *v}, remove: [C], compute: {D: id}}", `headers: {set: {"a\nb": [c]}, compute: {"\e": ""}}`,
		"route: {compute: subject + '.x'}", "partition: {count: 4, key: id, position: 1}", "rate_limit: {rate: 5/10m, burst: 2, key: id}",
		"defer: {zone: Asia/Tokyo, hours: 9am-5pm, quiet: 12:00-13:00, days: mon-fri, except: [2027-03-05]}", "kv: {bucket: b, key: id, keep: value == 'x'}\n  timeout: 1s", "request: {subject: a, concurrency: 2}",
	} {
		f.Add("processors:\n- name: p\n  " + kind + "\n")
	}
	located := regexp.MustCompile(`^rules\.yaml(:\d+: | has over)`)
	f.Fuzz(func(t *testing.T, text string) {
		var file *conf.File
		var chain *processor.Chain
		var err error
		if fuzzing.Within(t, maxBuildBytes, func() { file, chain, err = build(text) }); fuzzing.Refused(t, err) {
			if !located.MatchString(err.Error()) {
				t.Fatalf("the error has no line: %v", err)
			}
			return
		}
		defer chain.Release()
		// Other instances get the text as JSON, from the bucket.
		var stored string
		if encoded, err := json.Marshal(file.Text); err != nil || json.Unmarshal(encoded, &stored) != nil {
			t.Fatal("it cannot be stored")
		}
		if again, err := conf.Parse("", stored); strings.ToValidUTF8(text, "") == text && (err != nil || again.Digest() != file.Digest()) {
			t.Fatalf("as it is stored, it has other processors (%v)", err)
		}
		if len(file.Entries) > 0 {
			refused(t, chain.Run(t.Context(), message(`{"n":1}`), processor.Rules{Allowed: deployment.CheckTarget}).Failure)
		}
	})
}

func FuzzExpression(f *testing.F) {
	for _, source := range []string{
		`body.env != "test"`, `(body?.a.b ?? 1) > 0 && "eu" in tags`, `headers["Region"] matches "^e.{1,3}$"`, `now - due > duration("1h")`, `due.In(timezone("Asia/Tokyo")).Hour() < 9`,
		`join(map(body.list, string(#)), ",")`, `replace(upper(id), "A", subject[1:3])`, `all(split(subject, "."), len(#) > 0) ? 1 : 2.5`, `fromJSON("[1]")[0] == 1`, "`\x1b` matches `(\n`", `let a = 1; a`, `bdy.a`,
	} {
		f.Add(source, `{"env":"test","list":[1,2.5,"x"],"a":{"b":null}}`)
	}
	f.Fuzz(func(t *testing.T, source, body string) {
		for _, result := range []expression.Result{expression.Truth, expression.Text} {
			var program *expression.Program
			var err error
			if fuzzing.Within(t, 16<<20, func() { program, err = expression.Compile(source, result) }); fuzzing.Refused(t, err) {
				continue
			}
			msg := message(body)
			if result == expression.Truth {
				_, _ = program.Truth(msg, expression.Entry{}) // it may fail, but not panic
			} else if text, _ := program.Text(msg); len(text) > 8<<20+len(body) {
				t.Fatalf("it made %d bytes", len(text))
			}
			if string(msg.Body) != body || msg.Tags[0] != "eu" || len(msg.Header) != 1 {
				t.Fatalf("it changed the message to %+v", msg)
			}
		}
	})
}

func TestALeadingBangIsFoundWhereverItStands(t *testing.T) {
	for _, text := range []string{
		"processors:\n- {name: é, filter: ! body.paid}", "processors:\n- name: p\n  filter: &paid ! body.paid", "# pasted\u2028\nprocessors:\n- name: p\n  filter: ! body.paid",
	} {
		if _, _, err := build(text); err == nil || !strings.Contains(err.Error(), "leading !") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
