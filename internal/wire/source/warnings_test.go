package source

import (
	"strings"
	"testing"
)

// parseList reads sources that are separated by "|".
func parseList(t *testing.T, list string) (sources []Source) {
	t.Helper()
	for text := range strings.SplitSeq(list, "|") {
		s, err := Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		sources = append(sources, s)
	}
	return sources
}

func TestSourcesThatProbablyCannotCancelGetAWarning(t *testing.T) {
	for list, want := range map[string]string{
		"S:a=t id-field=id|S:b=t cancel hold=1h":  "",
		"S:b=t cancel hold=1h":                    "",
		"S:a=t|S:b=u":                             "",
		"S:a=t id-field=id|S:b=t cancel":          "has no hold",
		"S:a=t id-field=id|S:b=tt cancel hold=1h": "no other source delivers to",
		"S:a=t|S:b=t cancel hold=1h":              "neither id-header nor id-field",
	} {
		got := strings.Join(Warnings(parseList(t, list)), "; ")
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", list, got, want)
		}
	}
}

func TestOnlyASourceWithNoSuccessorIsUnreplaced(t *testing.T) {
	got := Unreplaced(parseList(t, "S:a.x=t|S:b=t|T:a.x=t"), parseList(t, "S:a.*=u"))
	if texts := strings.Join(Texts(got), "|"); texts != "S:b=t|T:a.x=t" {
		t.Errorf("got %s", texts)
	}
}
