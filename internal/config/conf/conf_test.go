package conf

import (
	"fmt"
	"strings"
	"testing"
)

// Digests are stored, so the one below must never change.
func TestEverySpellingOfAFileHasTheSameDigest(t *testing.T) {
	const want = "22c4c6077d1211ef103fde54"
	for name, text := range map[string]string{
		"YAML": `
processors:
  - name: p
    headers:
      set: {A: a/b 😀, B: 1.50, C: 1.50}
`,
		"YAML with an alias, quotes and other line endings": "\uFEFFprocessors:\r\n" +
			`- {headers: {set: {C: &n "1.50", B: *n, A: 'a/b 😀'}}, name: p} # A comment.`,
		"JSON with escapes that YAML lacks": "\t" +
			`{"processors":[{"name":"p","headers":{"set":{"A":"a\/b \ud83d\ude00","B":1.50,"C":"1.50"}}}]}`,
	} {
		file, err := Parse("", text)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if got := (Identity{}).Digest(file); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestAMistakeInJSONHasItsLine(t *testing.T) {
	for _, test := range []struct{ text, want string }{
		{"{\n\"name\": \"a\\nb\",\n\"procesors\":\n[]}", "f:3: unknown key"},
		{"{\"name\": \"a\",\n\n\"name\": \"b\"}", "f:3: the key name is given twice"},
		{"{\"processors\": [\n{\"name\": \"a\"},\n7]}", "f:3: a processor needs a name"},
		{"\n[" + strings.Repeat("1,", maxValues) + "1]", "f:2: with its aliases written out"},
	} {
		_, err := Parse("f", test.text)
		if !strings.HasPrefix(fmt.Sprint(err), test.want) {
			t.Errorf("%.60q: got %v, want %q", test.text, err, test.want)
		}
	}
}

func TestALeadingBangIsRefusedWhereverItStands(t *testing.T) {
	for _, text := range []string{
		"processors:\n- name: p\n  filter: !body.paid",
		"processors:\n- {name: é, filter: ! body.paid}",
		"processors:\n- name: p\n  filter: &paid ! body.paid",
		"processors:\n- name: p\n  filter: &paid # Not paid.\n    ! body.paid",
		"# pasted\u2028\nprocessors:\n- name: p\n  filter: ! body.paid",
	} {
		_, err := Parse("", text)
		if !strings.Contains(fmt.Sprint(err), "leading !") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestABangElsewhereIsAccepted(t *testing.T) {
	for _, filter := range []string{
		`'!body.paid'`,
		`&a "! body.paid"`,
		"&a # Note!\n    body.n != 1",
		"|\n    !body.paid",
	} {
		if _, err := Parse("", "processors:\n- name: p\n  filter: "+filter); err != nil {
			t.Errorf("%q: %v", filter, err)
		}
	}
}

func TestDecodeRefusesAnUnknownKeyAtAnyDepth(t *testing.T) {
	for settings, want := range map[string]string{
		"{Max-Size: 3, inner: {a: b}}": "<nil>",
		"{max_sise: 3}":                "the nearest is max_size",
		"{inner: {b: c}}":              "field b not found",
	} {
		file, err := Parse("", "name: "+settings)
		if err != nil {
			t.Fatal(err)
		}
		var into struct {
			MaxSize int `yaml:"max_size"`
			Inner   struct{ A string }
		}
		err = file.Settings["name"].Decode(&into)
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}
