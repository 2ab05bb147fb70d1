package source

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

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

func TestTheOptionsOfACancelAreReadInAnyOrderAndSpelling(t *testing.T) {
	for want, texts := range map[string][]string{
		"S:a=b cancel hold=1h30m0s id-field=order.id": {
			"S:a=b cancel hold=90m id-field=order.id",
			"S:a=b,CANCEL,Hold=1h30m,ID_Field=.order.id,",
			"S:a=b hold=1 hour, and 30 minutes, Cancel; id-field = $.order.id\r\n",
			"S:a=b id-field=order.id hold=1h 30m\u00a0cancel,",
			"S:a=b hold=PT1,5H cancel = True id-field=order.id",
		},
		"S:a=b delay=1m0s max-wait=1h30m0s":  {"S:a=b Max_Wait=1 hour 30 minutes, delay=1m"},
		"S:a=b":                              {"S:a=b cancel=false", "S:a=b cancel=no hold=0s"},
		"S:a=cancel":                         {"S:a= cancel"},
		"S:a=cancel cancel":                  {"S:a=cancel,cancel"},
		"S:a=b.cancel":                       nil,
		"S:a=b,c cancel":                     nil,
		"S:a=b id-header=cancel":             {"S:a=b id-header = cancel"},
		"S:a=b cancel id-field=cancel":       {"S:a=b id-field=cancel cancel"},
		"S:a.*=b.{{ wildcard( 1 ) }} cancel": nil,
		"S:a=b id-field=items.0.id":          {"S:a=b id-field=items[0].id", "S:a=b id-field=.items.[0].id"},
		"S:a=b id-field=0.1.$id":             {"S:a=b id-field=$[0][1].$id", "S:a=b id-field=.[0].1.$id"},
		"S:a=b id-field=$id":                 {"S:a=b id-field=$.$id"},
	} {
		for _, text := range append(texts, want) {
			if s, err := Parse(text); err != nil || s.Whole() != want {
				t.Errorf("%q: got %q and %v, want %q", text, s.Whole(), err, want)
			}
		}
	}
}

func TestOptionsThatAProgramSetsAreCheckedToo(t *testing.T) {
	deployment, _ := names.New("", "")
	for want, s := range map[string]Source{
		"<nil>":                    {Cancel: true, Hold: time.Hour, IDField: "items.0.id"},
		`write it as "items.0.id"`: {IDField: "$.items[0].id"},
		"empty part":               {IDField: "order."},
		"as in order.id":           {IDField: "order id"},
		"negative":                 {Hold: -time.Second},
		"100 years":                {Hold: math.MaxInt64},
	} {
		s.Stream, s.Filter, s.Target = "S", "a", "b"
		err := Check([]Source{s}, Scope{Names: deployment, Subjects: []string{">"}})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", s.Whole(), err, want)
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
		"S:a=>b":                        "and not =>",
		"S:a=b id-header=a:b":           "a header's name",
		"S:a.*=b.$0":                    "only wildcards",
		"S.T:a=b":                       "name a stream",
		"S:>=b.>":                       "matches every subject",
		"S:>=b.> cancel":                "matches every subject",
		"S:a.>=a.due.> cancel":          "<nil>",
		"S:a=b|T:b=a cancel":            "<nil>",
		"S:a=b|T:b=a cancel=false":      "would loop",
		"S:a=b cancel delay=1m":         "takes no delay",
		"S:a=b delay=0s,cancel":         "takes no delay",
		"S:a=b cancle":                  `"cancle": unknown option; the nearest is cancel`,
		"S:a=b hold=1 hour cancels":     "the nearest is cancel",
		"S:a=b id-field=id,canel":       "the nearest is cancel",
		"S:a=b cancel hold 1h":          "write hold=VALUE",
		"S:a=b cancel max-wait=1m":      "takes no max-wait",
		"S:a=b max-wait=0s":             "above zero",
		"S:a=b cancel=maybe":            "true or false",
		"S:a=b hold=15 cancel":          "has no unit",
		"S:a=b hold=-1h":                "negative",
		"S:a=b hold=40000d":             "100 years",
		"S:a=b id-field=":               "empty part",
		"S:a=b id-field=$":              "empty part",
		"S:a=b id-field=order..id":      "empty part",
		"S:a=b id-field=$..id":          "empty part",
		"S:a=b id-field=order.":         "empty part",
		"S:a=b id-field=items[*].id":    "as in order.id",
		"S:a=b id-field=/order/id":      "as in order.id",
		"S:a=b id-field=" + strings.Repeat("x", 257): "at most 256",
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
	s.Cancel = true
	if err := s.CheckTransform("out.*", "in.$1.x"); err != nil {
		t.Errorf("a source that cancels: got %v", err)
	}
}
