package baseline

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOnlyAResetDropsAnEntryAndItSaysWhich(t *testing.T) {
	const recorded = "\uFEFFa\r\n\r\nb\r\n"
	for name, c := range map[string]struct {
		now          string
		mode         Mode
		err          error
		says, leaves string
	}{
		"no change":            {"b a a", Check, nil, "", recorded},
		"an addition":          {"a b c", Check, errUnrecorded, "+ c\n", recorded},
		"an addition recorded": {"c a b", Record, nil, "+ c\n", "a\nb\nc\n"},
		"a removal":            {"a", Check, errBroken, "because users rely on them.\n  - b\n", recorded},
		"a change recorded":    {"a c", Record, errBroken, "- b\n  + c\n", recorded},
		"a change reset":       {"a c", Reset, nil, "- b\n  + c\n", "a\nc\n"},
	} {
		path := filepath.Join(t.TempDir(), "list.txt")
		if err := os.WriteFile(path, []byte(recorded), 0o600); err != nil {
			t.Fatal(err)
		}
		change, err := OfLines(path, "users rely on them", strings.Fields(c.now))
		if err != nil {
			t.Fatal(err)
		}
		var out strings.Builder
		err = Apply([]Change{change}, c.mode, &out)
		left, _ := os.ReadFile(path)
		if !errors.Is(err, c.err) || !strings.HasSuffix(out.String(), c.says) || string(left) != c.leaves {
			t.Errorf("%s: got %v, the output %q and the file %q", name, err, out.String(), left)
		}
	}
}
