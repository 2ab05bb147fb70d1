package transfer

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/internal/wire/names"
)

const (
	secondFormat = `{"delayer_export":2,"time":"2027-03-04T15:00:00Z"}` + "\n"
	someMessage  = `{"subject":"a","in":"1h"}` + "\n"
	someBlock    = `{"block":{"key":"block.tag.a"}}` + "\n"
	someEnd      = `"until":"2110-01-01T00:00:00Z"}}`
)

func TestAControlIsReadAsPeopleWriteIt(t *testing.T) {
	for line, want := range map[string]string{
		`{ "Hold" : {"Subject":" a ","ID":42,"until":"2110-01-01 01:00:00+0100"}}`: `{"hold":{"subject":"a","id":"42",` + someEnd,
		`{"block":{"key":" block.tag.a ","value":7,"until":null}}`:                 `{"block":{"key":"block.tag.a","value":"7"}}`,
		`{"skipped_run":{"subject":"a","id":"s@2109-01-01 01:00:00+01:00",` + someEnd: `{"skipped_run":{"subject":"a",` +
			`"id":"s@2109-01-01T00:00:00Z",` + someEnd,
	} {
		parsed, wrong := readAll(line)
		if wrong != "" {
			t.Fatal(wrong)
		}
		if got, _ := json.Marshal(parsed[0].control); string(got) != want {
			t.Errorf("%s was read as %s", line, got)
		}
	}
}

func TestNoMessageIsReadAfterABadControl(t *testing.T) {
	for line, want := range map[string]string{
		`{"block":{"key":"block.tag.a"`:                       "unexpected EOF",
		`{"block":{"key":"block.tag.a"}},`:                    "more text follows",
		`{"block":{"tag":"a"}}`:                               `unknown field "tag"`,
		`{"block":{"key":"intact"}}`:                          `begins with "block."`,
		`{"block":{"key":"block.a"}}`:                         "can match no message",
		`{"block":{"key":"block.id.=2312.a"}}`:                "would name another message",
		`{"block":{"key":"block.tag.a","until":"1h"}}`:        `until "1h"`,
		`{"block":{"key":"block.tag.a"},"pause":{}}`:          "exactly one",
		`{"pause":{"subject":"a b"}}`:                         "use a subject or a pattern",
		`{"hold":{"tag":"a"}}`:                                `give "until"`,
		`{"hold":{"tag":"a","until":"9999-01-01T00:00:00Z"}}`: "up to the year",
		`{"hold":{"id":"a",` + someEnd:                        `add "subject"`,
		`{"hold":{"id":"a","tag":"b",` + someEnd:              `either "id" or "tag"`,
		`{"hold":{"tag":"a,b",` + someEnd:                     "one tag",
		`{"hold":{"subject":"a.*","tag":"a",` + someEnd:       `"a.*"`,
		`{"hold":{"subject":"a","id":"#12",` + someEnd:        "would name another message",
		`{"sent_run":{"subject":"a","id":"s",` + someEnd:      "name a run",
		`{"blok":{"key":"block.tag.a"}}`:                      `unknown field "blok"`,
		`lock":{"key":"block.tag.a"}}`:                        "not a JSON object",
		`{"processors":{"text":"` + strings.Repeat("x", 9000): "longer than",
	} {
		batch := batchesOf(secondFormat + line + "\n" + someMessage)[0]
		if len(batch.Lines) > 0 || batch.LastLine != 1 || !strings.Contains(fmt.Sprint(batch.Err), want) {
			t.Errorf("%.80s: got the lines %v, and %v after line %d", line, batch.Lines, batch.Err, batch.LastLine)
		}
	}
}

func TestABadFirstMessageIsOnlyLeftOut(t *testing.T) {
	for _, line := range []string{`{"in":"soon","subject":"a"}`, `{"subject":"a","body":"` + strings.Repeat("x", 9000)} {
		parsed, wrong := readAll(secondFormat + someBlock + line + "\n" + someMessage)
		if len(parsed) != 3 || parsed[2].problem != nil {
			t.Errorf("%.80s: got %d lines and %s", line, len(parsed), wrong)
		}
	}
}

func TestAnExportOfTheFirstFormatHasNoControls(t *testing.T) {
	parsed, wrong := readAll(`{"delayer_export":1}` + "\n" + someBlock + someMessage)
	if len(parsed) != 2 || !strings.Contains(wrong, `line 2: unknown field "block"`) {
		t.Errorf("got %d lines and %s", len(parsed), wrong)
	}
}

func TestAMissingControlIsReported(t *testing.T) {
	_, wrong := readAll(secondFormat + someBlock + someMessage + `{"delayer_export_end":1,"controls":2}`)
	if !strings.Contains(wrong, "had 2 controls") {
		t.Errorf("got %s", wrong)
	}
}

func batchesOf(input string) (batches []*Batch) {
	for batch := range NewReader(strings.NewReader(input), Rules{MaxPayload: 1024, Allowed: names.CheckSubject}).Batches() {
		batches = append(batches, batch)
	}
	return batches
}

func TestABatchHasLinesOfOneVerb(t *testing.T) {
	var got string
	for _, batch := range batchesOf(someBlock + `{"pause":{"subject":">"}}` + "\n" + someBlock + someBlock + someMessage + someBlock) {
		got += fmt.Sprint(batch.Lines)
	}
	if got != "[1][2][3 4][5][6]" {
		t.Errorf("got %s", got)
	}
}

func TestTheReceiptForBlocksBelongsToOneExport(t *testing.T) {
	receipt := func(firstLine string) string { return batchesOf(firstLine + someBlock)[0].Receipt }
	first, again, later := receipt(secondFormat), receipt(secondFormat), receipt(strings.Replace(secondFormat, "15:", "16:", 1))
	if first == "" || first != again || first == later || receipt("") != "" {
		t.Errorf("got %q, %q, %q, and %q outside an export", first, again, later, receipt(""))
	}
}
