package builtin

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/testutil/fuzzing"
	"github.com/nats-delayer/delayer/swap"
)

func TestABodyProcessorChangesOnlyWhatItNames(t *testing.T) {
	const rest = `"z":12345678901234567891, "e":1E3,"f":1.50,"h":"<a>&\u00e9\/","z":[ 1 ]`
	for _, test := range []struct{ settings, body, want string }{
		{`{set: {a: 2}}`, `{"a":1,` + rest + `}`, `{"a":2,` + rest + `}`},
		{`{set: {b: 2, a: 1}}`, `{` + rest + `}`, `{` + rest + `,"b":2,"a":1}`},
		{`{remove: a}`, `{"a":1,` + rest + `}`, `{` + rest + `}`},
		{`{set: {a: 1}}`, "\uFEFF {}\r\n", "\uFEFF {\"a\":1}\r\n"},
		{`{remove: "b, c"}`, "{\n  \"a\": 1,\n  \"b\": 2\n}\n", "{\n  \"a\": 1\n}\n"},
		{`{remove: [u.email, n.x, gone.x]}`, `{"u":{"email":"e","id":1},"n":null}`, `{"u":{"id":1},"n":null}`},
		{`{remove: email}`, `{"\u0065mail":1,"Email":2}`, `{"Email":2}`},
		{`{set: {a.b.c: 1, n.x: 2, m.0: 3}}`, `{"n":null}`, `{"n":{"x":2},"a":{"b":{"c":1}},"m":{"0":3}}`},
		{`{set: {u: {id: 2}}}`, `{"u":{"id":1,"x":1}}`, `{"u":{"id":2}}`},
		{`{set: {'a\.b': 1, $.body.x: 2, body_: 3, '@type': 4}}`, `{}`, `{"a.b":1,"body":{"x":2},"body_":3,"@type":4}`},

		// Each expression sees the body as it arrived.
		{`{compute: {a: body.b, b: body.a}}`, `{"a":1,"b":"x"}`, `{"a":"x","b":1}`},
		{`{remove: old, compute: {new: body.old}}`, `{"old":12345678901234567891}`, `{"new":12345678901234567891}`},
		{`{compute: {a: body.a}}`, `{"a":{"y":[1e3,0.5,null],"x":"<&>"}}`, `{"a":{"x":"<&>","y":[1000,0.5,null]}}`},
		{
			`{compute: {at: due, late: now - due, t: tags, big: 1 < 2, id: id, none: "body?.x"}}`, `{}`,
			`{"at":"2027-03-04T15:00:00Z","late":"1m0s","t":[],"big":true,"id":"7","none":null}`,
		},
	} {
		due := time.Date(2027, 3, 4, 15, 0, 0, 0, time.UTC)
		original := []byte(test.body)
		msg := &swap.Message{ID: "7", Due: due, Now: due.Add(time.Minute), Body: original}
		outcome := processFunc(t, "body: "+test.settings)(msg)
		if outcome.Verdict != processing.Kept || string(msg.Body) != test.want {
			t.Errorf("%s: got %s (%v), want %s", test.settings, msg.Body, outcome.Failure, test.want)
		}
		if string(original) != test.body {
			t.Errorf("%s wrote into the stored body", test.settings)
		}
	}
}

func TestASetValueKeepsItsType(t *testing.T) {
	for value, want := range map[string]string{
		`1`: `1`, `"1"`: `"1"`, `1.50`: `1.50`, `1e3`: `1e3`, `-0`: `-0`,
		`123456789012345678901234567890`: `123456789012345678901234567890`,
		`true`:                           `true`, `False`: `false`, `'true'`: `"true"`, `no`: `"no"`,
		`null`: `null`, `~`: `null`, ``: `null`, `""`: `""`, `"null"`: `"null"`, `" a "`: `" a "`,
		`2027-03-04`: `"2027-03-04"`, `2027-03-04 15:00:00.10`: `"2027-03-04 15:00:00.10"`, `22:00`: `"22:00"`,
		`1.2.3`: `"1.2.3"`, `<b>é & "q"`: `"<b>é & \"q\""`, "|\n          1": `"1\n"`,
		`[1, a, {z: [], a: {}}]`: `[1,"a",{"z":[],"a":{}}]`,
	} {
		msg := &swap.Message{Body: []byte(`{}`)}
		processFunc(t, "body:\n      set:\n        v: "+value)(msg)
		if want := `{"v":` + want + `}`; string(msg.Body) != want {
			t.Errorf("%s: got %s, want %s", value, msg.Body, want)
		}
	}
}

// Otherwise apply would find nothing to do, and the running processor would be reused.
func TestChangingOnlyTheTypeOfASetValueIsAChange(t *testing.T) {
	digest := func(text string) string {
		file, err := conf.Parse("", text)
		if err != nil {
			t.Fatal(err)
		}
		return conf.Identity{}.Digest(file)
	}
	withSet := func(set string) string { return digest("processors: [{name: p, body: {set: " + set + "}}]") }
	for a, b := range map[string]string{`{v: 1}`: `{v: "1"}`, `{v: null}`: `{v: ""}`, `{v: a}`: `{v: " a"}`} {
		if withSet(a) == withSet(b) {
			t.Errorf("%s and %s have one digest", a, b)
		}
	}
	if withSet(`{v: 1, w: a}`) != digest(`{"processors":[{"body":{"set":{"v":1,"w":"a"}},"name":"p"}]}`) {
		t.Error("the same processor has another digest in JSON")
	}
}

func TestAMistakeInABodyProcessorIsRefused(t *testing.T) {
	for settings, want := range map[string]string{
		`{}`:                       "give set, remove or compute",
		`{set: [a]}`:               "give names and their values",
		`{set: {zip: 01234}}`:      "put quotes around it",
		`{set: {a: [+4930123]}}`:   "put quotes around it",
		`{set: {a: .inf}}`:         "put quotes around it",
		`{set: {a: {b: 1, b: 2}}}`: "given twice",
		`{set: {a: {<<: {b: 1}}}}`: "merge key",
		`{set: {<<: {b: 1}}}`:      "merge key",
		`{set: {a: 1}, remove: a}`: "changed twice",
		`{set: {a: 1, a.b: 2}}`:    "changed twice",
		`{remove: body.email}`:     "so write email",
		`{remove: "items[0].id"}`:  "no patterns or list items",
		`{remove: "items.*.id"}`:   "no patterns or list items",
		`{remove: a..b}`:           "one dot between",
		`{set: {"": 1}}`:           "one dot between",
		`{compute: {a: bdy.a}}`:    "the nearest is body",
		`{remove: a` + strings.Repeat(".a", maxPathNames) + `}`:         "use at most 16",
		`{remove: [` + fuzzing.Numbered("f%d,", maxBodyFields+1) + `]}`: "use at most 64",
	} {
		_, err := buildProcessor("body: " + settings)
		got := fmt.Sprint(err)
		if !strings.HasPrefix(got, `rules.yaml:3: processor "p": `) || !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %q", settings, got, want)
		}
	}
}

func TestABodyThatCannotBeChangedIsAnErrorWithoutItsText(t *testing.T) {
	for _, test := range []struct{ settings, body, want string }{
		{`{set: {a: 1}}`, ``, "not JSON: it is empty"},
		{`{remove: a}`, `Zebra77`, "not JSON: it has a mistake at byte 1"},
		{`{remove: a}`, `{"a":1} {"a":90210}`, "it goes on after"},
		{`{remove: a}`, `["Zebra77"]`, "the body is a list, and not a JSON object"},
		{`{set: {a: 1}}`, `90210`, "the body is a number"},
		{`{set: {a: 1}}`, `null`, "the body is null"},
		{`{set: {ok: 1, s.a: 1}}`, markedBody, `field "s.a": "s" is text, and not an object`},
		{`{set: {list.0: 1}}`, markedBody, `"list" is a list, and not an object`},
		{`{remove: list.secret}`, markedBody, `"list" is a list, and not an object`},
		{`{remove: a}`, `{"a":"Zebra77","\u0061":90210}`, `has "a" more than once`},
		{`{set: {a.b: 1}}`, `{"a":{},"a":{}}`, `has "a" more than once`},
		{`{remove: s, compute: {a: body.gone}}`, markedBody, `field "a": body has no "gone"`},
		{`{compute: {a: body.n / 0}}`, markedBody, "division by zero"},
		{`{compute: {a: 'timezone("UTC")'}}`, markedBody, "is not text"},
	} {
		msg := &swap.Message{Body: []byte(test.body)}
		outcome := processFunc(t, "body: "+test.settings)(msg)
		if outcome.Verdict != processing.Dead {
			t.Errorf("%s on %s gave %s", test.settings, test.body, msg.Body)
			continue
		}
		if got := outcome.Failure.Text; hasMark(got) || !strings.Contains(got, test.want) {
			t.Errorf("%s: got %q, want %q and no value", test.settings, got, test.want)
		}
		if string(msg.Body) != test.body {
			t.Errorf("%s failed, and left %s", test.settings, msg.Body)
		}
	}
}

// The names are those that could confuse the path syntax or the scanner of the library.
func TestEditsAgreeWithDecodingAndEncoding(t *testing.T) {
	name := rapid.StringOfN(rapid.RuneFrom([]rune(`a0-1:.,"\{}[]*?#@|!é<$ `)), 1, 3, -1)
	var objects func(depth int) *rapid.Generator[map[string]any]
	objects = func(depth int) *rapid.Generator[map[string]any] {
		value := name.AsAny()
		if depth > 0 {
			value = rapid.OneOf(value, objects(depth-1).AsAny())
		}
		return rapid.MapOfN(name, value, 0, 3)
	}
	rapid.Check(t, func(t *rapid.T) {
		want := objects(2).Draw(t, "object")
		parent := want
		var names []string
		for range rapid.IntRange(0, 2).Draw(t, "depth") {
			names = append(names, name.Draw(t, "name"))
			child := objects(0).Draw(t, "child")
			parent[names[len(names)-1]] = child
			parent = child
		}
		last := name.Draw(t, "last")
		if rapid.Bool().Draw(t, "exists") {
			parent[last] = "old"
		}
		body, err := json.MarshalIndent(want, "", rapid.SampledFrom([]string{"", " "}).Draw(t, "indent"))
		if err != nil {
			t.Fatal(err)
		}
		if rapid.Bool().Draw(t, "compact") {
			body = bytes.ReplaceAll(body, []byte("\n"), nil)
		}

		written := "$"
		for _, name := range append(names, last) {
			written += `.\` + strings.Join(strings.Split(name, ""), `\`)
		}
		if strings.HasSuffix(written, " ") {
			t.Skip("the space around a path is dropped")
		}
		path, err := parseFieldPath(written)
		if err != nil {
			t.Fatal(err)
		}
		var edited string
		if rapid.Bool().Draw(t, "remove") {
			delete(parent, last)
			edited, err = path.remove(string(body))
		} else {
			parent[last] = true
			edited, err = path.set(string(body), []byte("true"))
		}
		var got map[string]any
		if err != nil || json.Unmarshal([]byte(edited), &got) != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s in %s: got %s (%v), want %v", written, body, edited, err, want)
		}
	})
}
