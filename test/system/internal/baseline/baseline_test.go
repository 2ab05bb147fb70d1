package baseline

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// newBaseline writes a baseline with one list, which is named "list".
func newBaseline(t *testing.T, released, added, renames string) Baseline {
	t.Helper()
	b := Baseline(t.TempDir())
	for path, text := range map[string]string{
		b.releasedPath("list"):                  released,
		b.addedPath("list"):                     added,
		filepath.Join(string(b), "renames.txt"): renames,
	} {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return b
}

// apply compares the baseline with entries that are separated by commas, and returns what is printed.
func apply(b Baseline, action Action, entries string) (string, error) {
	list := List{Name: "list", Why: "users rely on them", Entries: strings.Split(entries, ","), UsesRenames: true}
	var out strings.Builder
	err := b.Apply(action, []List{list}, &out)
	return out.String(), err
}

func contentOf(path string) string {
	text, _ := os.ReadFile(path) // a missing file is an empty list
	return string(text)
}

func TestOnlyAdditionsMayChange(t *testing.T) {
	// The released file is as an editor on Windows might leave it.
	const released, added = "\uFEFFa\r\n\r\nb\r\n", "x\n"
	for _, c := range []struct {
		name         string
		entries      string
		action       Action
		err          error
		prints       string
		thenReleased string
		thenAdded    string
	}{
		{"no change", "x,b,a,a", Check, nil, "", released, added},
		{"a new addition", "a,b,x,y", Check, errUnrecorded, "+ y\n", released, added},
		{"an addition gone", "a,b", Check, errUnrecorded, "- x\n", released, added},
		{"a new addition recorded", "y,a,b,x", Record, nil, "+ y\n", released, "x\ny\n"},
		{"an addition changed", "a,b,y", Record, nil, "- x\n", released, "y\n"},
		{"an addition dropped", "a,b", Record, nil, "- x\n", released, ""},
		{"a removal", "a,x", Check, errBroken, "because users rely on them\n  ! b\n", released, added},
		{"a change recorded", "a,c,x", Record, errBroken, "! b\n", released, added},
		{"a removal released", "a,x", Release, errBroken, "! b\n", released, added},
		{"an unrecorded addition released", "a,b,x,y", Release, errUnrecorded, "+ y\n", released, added},
		{"a release", "a,b,x", Release, nil, "", "a\nb\nx\n", ""},
	} {
		b := newBaseline(t, released, added, "")
		out, err := apply(b, c.action, c.entries)
		if !errors.Is(err, c.err) || !strings.Contains(out, c.prints) {
			t.Errorf("%s: got the error %v and the output %q", c.name, err, out)
		}
		gotReleased, gotAdded := contentOf(b.releasedPath("list")), contentOf(b.addedPath("list"))
		if gotReleased != c.thenReleased || gotAdded != c.thenAdded {
			t.Errorf("%s: left %q as released and %q as added", c.name, gotReleased, gotAdded)
		}
	}
}

func TestAnAdditionCannotGoOnceItIsReleased(t *testing.T) {
	b := newBaseline(t, "a\n", "x\n", "")
	if _, err := apply(b, Release, "a,x"); err != nil {
		t.Fatal(err)
	}
	if _, err := apply(b, Record, "a"); !errors.Is(err, errBroken) {
		t.Fatalf("got %v", err)
	}
}

func TestARenameExcusesOnlyTheName(t *testing.T) {
	const (
		released = "old.T: id string\nrequest a.b gives old.T\nx/testdata/f-1.bin 01\n"
		renames  = "# A comment.\nold.T -> new.U\nx/testdata -> y/x/testdata\n"
		renamed  = "new.U: id string,request a.b gives new.U,y/x/testdata/f-1.bin 01"
	)
	for _, c := range []struct{ name, renames, entries, want string }{
		{"renamed", renames, renamed, ""},
		{"a type with no line", "", renamed, "  old.T -> new.U\n"},
		{"a folder with no line", "", renamed, "  x/testdata -> y/x/testdata\n"},
		{"a field changed too", renames, strings.Replace(renamed, "string", "integer", 1), "! new.U: id string"},
		{"a fixture changed too", renames, strings.Replace(renamed, "01", "02", 1), "! y/x/testdata/f-1.bin 01"},
		{"a subject", renames + "a.b -> new.U", renamed, "where old is a type or folder"},
		{"two lines", renames + "old.T -> new.U", renamed, "the second line"},
		{"the old name in use", renames, renamed + ",old.T: other bool", "the code still has old.T"},
		{"an unknown new name", "old.T -> new.V", renamed, "the code has no new.V"},
	} {
		out, err := apply(newBaseline(t, released, "", c.renames), Check, c.entries)
		if err != nil {
			out += err.Error()
		}
		if (err == nil) != (c.want == "") || !strings.Contains(out, c.want) {
			t.Errorf("%s: want %q, got %q", c.name, c.want, out)
		}
	}
}

func TestTheGuardCannotPassWithoutComparing(t *testing.T) {
	if _, err := apply(Baseline(t.TempDir()), Record, "a"); err == nil {
		t.Error("an empty baseline was accepted")
	}
	if err := newBaseline(t, "a\n", "", "").Apply(Check, nil, &strings.Builder{}); err == nil {
		t.Error("a released list was left out")
	}
}
