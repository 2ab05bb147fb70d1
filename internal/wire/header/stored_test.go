package header

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// TestWhatARefusalStoresNeverChanges runs testdata/refusals. The input of a case is a message's headers,
// or its target. In it, a<x9> stands for nine times "a", and \xff for a byte. The output is the error
// code, the text that level 1 stores, and the reason and the arguments that level 2 stores.
//
// A header that level 1 lacks has the code unknown_header there, and the case shows the code of level 2.
//
// The cases also hold the wording of go-cron's errors, which level 1 quotes.
func TestWhatARefusalStoresNeverChanges(t *testing.T) {
	deployment, _ := names.New("", "")
	datadriven.RunTest(t, "testdata/refusals", func(t *testing.T, d *datadriven.TestData) string {
		var yearsLater int
		d.MaybeScanArgs(t, "years-later", &yearsLater)
		stored := now.AddDate(yearsLater, 0, 0)
		refuse := func(inForce level.Level) *problem.Error {
			if d.Cmd == "target" {
				return deployment.CheckAllowed(expand(t, d.Input), nil)
			}
			_, refusal := ParseAtLevel(inForce, headersIn(t, d.Input), true, stored, LoadZone)
			return refusal
		}
		first, second := refuse(level.One), refuse(level.Current)
		if first != nil && second == nil {
			return fmt.Sprintf("%s\nlevel 1: %s\nlevel 2: accepted", first.Code, first.ReleasedText())
		}
		if first == nil || (first.Code != second.Code && first.Code != problem.UnknownHeader) {
			d.Fatalf(t, "the refusals are %v and %v", first, second)
		}
		reason, args := second.Reason()
		if shown := reason.Explain(args); shown != second.Text || strings.Contains(shown, "newer version") {
			d.Fatalf(t, "the publisher is told %q, but the stored refusal reads %q", second.Text, shown)
		}
		return fmt.Sprintf("%s\nlevel 1: %s\nlevel 2: %d %q", second.Code, first.ReleasedText(), reason, args)
	})
}

var repetition = regexp.MustCompile(`(.)<x(\d+)>`)

func expand(t *testing.T, text string) string {
	text = repetition.ReplaceAllStringFunc(text, func(match string) string {
		groups := repetition.FindStringSubmatch(match)
		return strings.Repeat(groups[1], optionalNumber(groups[2]))
	})
	text, err := strconv.Unquote(`"` + text + `"`)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func headersIn(t *testing.T, input string) map[string][]string {
	h := map[string][]string{}
	for name, value := range Unpack(input) {
		h[name] = append(h[name], expand(t, strings.TrimSpace(value)))
	}
	return h
}

func TestLevelOneKnowsOnlyTheReleasedHeaders(t *testing.T) {
	released := strings.Fields("In At Time-Zone Id If-Exists Tags Cancel Cancel-Tag Hold Move Expires Delivery " +
		"Jitter Cron Missed Until Count Ask Import Due")
	for _, name := range parsedHeaders {
		_, refusal := ParseAtLevel(level.One, map[string][]string{name: {"x"}}, true, now, NoZones)
		isKnown := refusal == nil || refusal.Code != problem.UnknownHeader
		if isKnown != slices.Contains(released, strings.TrimPrefix(name, ownPrefix)) {
			t.Errorf("level 1 reads %s differently from the first release: %v", name, refusal)
		}
	}
}

func TestEveryHeaderIsSuggestedForItsMisspelling(t *testing.T) {
	for _, name := range append(levelOneHeaders[:], laterHeaders[:]...) {
		_, refusal := parse(name + "x:1")
		if !strings.HasSuffix(refusal.Text, " "+name) {
			t.Errorf("add %s to the suggestions of package problem: %s", name, refusal.Text)
		}
	}
}
