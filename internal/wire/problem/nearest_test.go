package problem

import "testing"

func TestNearest(t *testing.T) {
	for _, test := range []struct {
		name    string
		word    string
		options []string
		want    string
	}{
		{"the fewest edits", "fliter", []string{"defer", "filter", "route"}, "filter"},
		{"the first of a tie", "it", []string{"in", "at", "id"}, "in"},
		{"no options", "a", nil, ""},
		// Counted in runes, this would be a tie, and "at" would win.
		{"edits of bytes", "téé", []string{"at", "tags"}, "tags"},
	} {
		if got := Nearest(test.word, test.options); got != test.want {
			t.Errorf("%s: the nearest to %q is %q, want %q", test.name, test.word, got, test.want)
		}
	}
}
