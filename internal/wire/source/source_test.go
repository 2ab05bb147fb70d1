package source

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/internal/wire/names"
)

func TestASourceIsReadAsPeopleWriteIt(t *testing.T) {
	const want = "ORDERS:a.*.>=b.*.> delay=15m0s id-header=Order start=first"
	for _, text := range []string{
		"ORDERS:a.*.>=b.*.> delay=15m id-header=Order start=first",
		"\uFEFF ORDERS: a.*.> = b.*.>,Delay=15 min;ID_HEADER=Order  start = First\r\n",
	} {
		s, err := Parse(text)
		if err != nil || s.Whole() != want || s.Destination() != "b.{{wildcard(1)}}.>" {
			t.Errorf("%q: got %s and %v", text, s.Whole(), err)
		}
	}
}

func TestAMappingThatCannotWorkIsRefusedWithItsFix(t *testing.T) {
	deployment, _ := names.New("", "")
	// Each key is a list of sources, separated by "|".
	for list, want := range map[string]string{
		"S:a.*.*=b.$2.{{wildcard(1)}}":  "<nil>",
		"S:a.*=b|S:b=c":                 "<nil>",
		"ORDERS":                        "STREAM:FILTER=TARGET",
		"S:a=b delay=15":                "has no unit",
		"S:a=b dealy=1s":                "the nearest is delay",
		"S:a=b start=last":              "new or first",
		"S:a.>=a.due.>":                 "would loop",
		"S:a.*=b.*|T:b.*=c.*|U:c.x=a.y": "would loop",
		"DELAYER_DEAD:a=b":              "delayer's own",
		"S:a.>=b":                       "must end in >",
		"S:a=b.*":                       "only wildcards that the filter has",
		"S:a=delay.b":                   "begins with the prefix",
		"S:a..b=c":                      "subjects or patterns",
		"S:a.*=b.*|S:a.x=c":             "overlaps",
		"S:a=b id-header=a:b":           "a header's name",
		"S:a.*=b.$0":                    "only wildcards",
		"S.T:a=b":                       "name a stream",
	} {
		var sources []Source
		var err error
		for text := range strings.SplitSeq(list, "|") {
			var s Source
			s, err = Parse(text)
			sources = append(sources, s)
		}
		if err == nil {
			err = Check(sources, Scope{Names: deployment, Subjects: []string{">"}})
		}
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", list, err, want)
		}
	}
	wide := []Source{{Stream: "S", Filter: "a.>", Target: "b.>"}}
	for want, scope := range map[string]Scope{
		"--subjects":      {Names: deployment, Subjects: []string{"b.*"}},
		"--allow-targets": {Names: deployment, Subjects: []string{">"}, AllowTargets: []string{"c"}},
	} {
		if !strings.Contains(fmt.Sprint(Check(wide, scope)), want) {
			t.Errorf("%s is not named", want)
		}
	}
}

func TestALoopThroughTheStreamsTransformIsRefused(t *testing.T) {
	s := Source{Stream: "S", Filter: "in.*.*", Target: "out.$1"}
	for to, loops := range map[string]bool{
		"in.$1.{{partition(3,1)}}":      true,
		"in.{{split(1,-)}}":             true,
		"in.{{ SliceFromLeft(1,2) }}.x": true,
		"in.{{wildcard(1)}}":            false,
		"in.{{left(1,2)}}":              false,
		"other.{{split(1,-)}}":          false,
	} {
		if err := s.CheckTransform("out.*", to); (err != nil) != loops {
			t.Errorf("%s: got %v", to, err)
		}
	}
}
