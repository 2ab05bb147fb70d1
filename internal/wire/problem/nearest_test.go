package problem

import (
	"strings"
	"testing"
)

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
		if got := nearest(test.word, test.options); got != test.want {
			t.Errorf("%s: the nearest to %q is %q, want %q", test.name, test.word, got, test.want)
		}
	}
}

func TestAWordIsSuggestedOnlyIfItIsNear(t *testing.T) {
	options := []string{"id", "all", "tags", "delay", "fromJSON"}
	for word, want := range map[string]string{
		"tag": "tags", "dealy": "delay", "tgas": "tags", "ID": "id", "fromjsn": "fromJSON",
		"null": "", "toJSON": "", "eu": "", "東京都千代田区": "", "": "",
	} {
		if want != "" {
			want = "; the nearest is " + want
		}
		if got := Suggest(word, options); got != want {
			t.Errorf("%q: got %q, want %q", word, got, want)
		}
	}
}

func TestOnlyLevel1SuggestsAHeaderThatIsFar(t *testing.T) {
	refusal := Refuse(UnknownHeader, HeaderUnknown, "Delayer-Customer")
	if strings.Contains(refusal.Text, "nearest") || !strings.Contains(refusal.ReleasedText(), "nearest known one, Delayer-") {
		t.Errorf("got %q, and at level 1 %q", refusal.Text, refusal.ReleasedText())
	}
}
