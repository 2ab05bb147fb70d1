package reading

import (
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

func TestAnIDIsReadFromAJSONFieldHoweverItIsWritten(t *testing.T) {
	for body, want := range map[string]string{
		`{"order":{"id":"a-1"}}`:                           "a-1",
		"\uFEFF {\r\n\"order\" : {\"id\" : \" #7 \"}}\r\n": "7",
		`{"order":{"id":"\u00e9"}}`:                        "é",
		`{"order":{"id":42}}`:                              "42",
		`{"order":{"id":42.00}}`:                           "42",
		`{"order":{"id":4.2E+1}}`:                          "42",
		`{"order":{"id":-3}}`:                              "-3",
		`{"order":{"id":12345678901234567891}}`:            "12345678901234567891",
	} {
		got, refusal := FindID(nil, []byte(body), &model.SourceDefaults{IDField: "order.id"})
		if got != want || refusal != nil {
			t.Errorf("%s: got %q and %v, want %q", body, got, refusal, want)
		}
	}
	got, refusal := FindID(nil, []byte(`[{"ids":["a","b"]}]`), &model.SourceDefaults{IDField: "0.ids.1"})
	if got != "b" {
		t.Errorf("through arrays: got %q and %v", got, refusal)
	}
}

func TestABodyWithNoIDIsRefusedWithoutItsText(t *testing.T) {
	for body, want := range map[string]string{
		``:                                "no JSON body",
		`secret`:                          "no JSON body",
		`{"order":{"id":"secret"}} more`:  "no JSON body",
		`"secret"`:                        "has no field",
		`["secret"]`:                      "has no field",
		`{"order":"secret"}`:              "has no field",
		`{"order":{"ID":"secret"}}`:       "letter case",
		`{"order":{"id":null}}`:           "is no ID",
		`{"order":{"id":true}}`:           "is no ID",
		`{"order":{"id":1.5}}`:            "is no ID",
		`{"order":{"id":1e999999999}}`:    "is no ID",
		`{"order":{"id":1e999}}`:          "is no ID",
		`{"order":{"id":["secret"]}}`:     "is no ID",
		`{"order":{"id":"secret\nX: y"}}`: "is no ID",
		`{"order":{"id":"` + strings.Repeat("secret", 50) + `"}}`: "is no ID",
	} {
		id, refusal := FindID(nil, []byte(body), &model.SourceDefaults{Stream: "S", IDField: "order.id"})
		if refusal == nil || !strings.Contains(refusal.Text, want) || strings.Contains(refusal.Text, "secret") {
			t.Errorf("%s: got %q and %v, want a refusal with %q", body, id, refusal, want)
		}
	}
}

func TestAHeaderGivesTheIDBeforeTheBody(t *testing.T) {
	defaults := &model.SourceDefaults{Delay: "1m", IDHeader: "Order", IDField: "id"}
	for want, h := range map[string]map[string][]string{
		"own":    {"delayer-id": {"own"}, "Order": {"header"}},
		"header": {"Delayer-Id": {"#12"}, "order": {" header "}},
		"body":   {"Order": {""}},
	} {
		refusal := AddDefaults(level.Current, h, []byte(`{"id":"body"}`), defaults)
		if got := header.Get(h, header.ID); got != want || refusal != nil {
			t.Errorf("got %q and %v, want %q", got, refusal, want)
		}
	}
}

func TestAHoldIsTheDefaultOfCancelsAlone(t *testing.T) {
	for want, h := range map[string]map[string][]string{
		"1h": {header.Cancel: {"a"}},
		"5m": {header.CancelTag: {"a"}, header.Hold: {"5m"}},
		"":   {},
	} {
		refusal := AddDefaults(level.Current, h, nil, &model.SourceDefaults{Hold: "1h"})
		if got := strings.Join(h[header.Hold], ","); got != want || refusal != nil {
			t.Errorf("got %q and %v, want %q", got, refusal, want)
		}
	}
}

func TestACopyFromAnOperatorsSourceIsToldFromDelayersOwn(t *testing.T) {
	deployment, _ := names.New("", "")
	for value, want := range map[string]bool{
		"S 1 a delay.b a id":                   false,
		"S 1 a\f_delayer_7 delay.b\f> a id":    false,
		"S 1 > > delay.b id":                   true,
		"S 1 a delayed.b a id":                 true,
		"S:domain 1 a delay.b a id":            true,
		"S 1 a\fb delay.a\fdelay.b a id":       true,
		"$JS.ACK.S.consumer.1.1.1.123456789.0": true,
	} {
		copied, isCopy := CopyOf(map[string][]string{header.StreamSource: {value}})
		if !isCopy || copied.IsOperators(deployment) != want {
			t.Errorf("%q: want %v", value, want)
		}
	}
}

func TestSourcesWithLongFiltersAreToldApartInAChain(t *testing.T) {
	first := &model.SourceDefaults{Stream: "S", Filter: strings.Repeat("long.", 40) + "a"}
	second := &model.SourceDefaults{Stream: "S", Filter: strings.Repeat("long.", 40) + "b"}
	h := map[string][]string{header.Due: {"2030-01-01T00:00:00Z"}, header.MsgID: {"MY-NAME-3-abc"}}
	if NotePassage(h, first) != nil || NotePassage(h, second) != nil {
		t.Error("a chain was taken for a loop")
	}
	if NotePassage(h, first) == nil {
		t.Error("the loop was not refused")
	}
}
