package transfer

import (
	"strings"
	"testing"
)

func TestAnExportIsReadAfterADatabaseHasRewrittenItsTimesAndNumbers(t *testing.T) {
	parsed, wrong := readAll(`{"delayer_export":2.0,"name":"delayer"}
{"block":{"key":"block.tag.a","until":"2090-03-04 16:00:00 Europe/Berlin"}}
{"subject":"a","id":"x","cron":"@every 1:00:00","count":3.000,"expires":"2.03:00:00",` +
		`"due":"20900304T150000Z","run":3792322800000,"scheduled":"2026-01-02 03:04:05Z"}
{"subject":"a","id":"y","in":"0:15:00","scheduled":"2026-01-02 04:04:05+01"}
{"delayer_export_end":2.0,"controls":1.0}`)
	if wrong != "" || len(parsed) != 3 {
		t.Fatalf("got %d lines, and %s", len(parsed), wrong)
	}
	if until := parsed[0].control.Block.Until; until.Unix() != 3792322800 {
		t.Errorf("the block ends at %v", until)
	}
	// These are spellings that a sidecar of any version reads.
	headers := parsed[1].message.Header + parsed[2].message.Header
	for _, want := range []string{
		"Count:3\n", "Cron:@every 1h0m0s\n", "Expires:51h0m0s\n", "At:2090-03-04T15:00:00Z\n", "In:15m0s\n",
		"Import:1767323045000000000 3792322800000000000\n", "Import:1767323045000000000\n",
	} {
		if !strings.Contains(headers, want) {
			t.Errorf("%q lacks %q", headers, want)
		}
	}
}
