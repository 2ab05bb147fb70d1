package e2e

import (
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestReconfigureMovesNothingOnADryRunOrOnOptionsThatItDoesNotUnderstand(t *testing.T) {
	r := bare(t)
	s := serveSite(r, sidecar.Config{Partitions: 2, InstanceCount: 2, InstanceIndexes: []int{0}})
	version := r.AwaitPartitionCounts(2).Version
	const asForm = "Content-Type:application/x-www-form-urlencoded"
	post := func(query, body string, headers ...string) string {
		status, _, text := s.request(http.MethodPost, "/reconfigure/1"+query, body, headers...)
		return strconv.Itoa(status) + " " + text
	}

	for _, headers := range [][]string{nil, {asJSON}, {asForm}, {"Content-Type:text/plain"}} {
		for _, body := range []string{`{"dry_run":true}`, "\uFEFF { \"Dry-Run\": \"TRUE\", \"swap\": false }\r\n", "dry_run=true\n"} {
			rig.Contains(t, post("", body, headers...), "200 ", `"dry_run":true`)
		}
	}
	rig.Contains(t, post("?dry_run", `{"swap":true}`, asJSON), "200 ", `"dry_run":true`)
	for _, c := range []struct{ query, body, says string }{
		{"", `{"dryrun":true}`, "dryrun"},
		{"", `{"dry_run":null}`, "null"},
		{"", `{"dry_run":""}`, "not understood"},
		{"", `{"options":{"dry_run":true}}`, "options"},
		{"", `{"dry_run":true`, "not valid JSON"},
		{"", `{}{"dry_run":true}`, "not valid JSON"},
		{"", `[{"dry_run":true}]`, "not understood"},
		{"", `{"dry_run":true,"dry_run":false}`, "both true and false"},
		{"?dry_run=true", `{"dry_run":false}`, "both true and false"},
		{"?dry_run=true", "dry_run=false", "both true and false"},
		{"?dry_run=false&DRY-RUN=true", "", "both true and false"},
		{"", "--x\r\nContent-Disposition: form-data; name=\"dry_run\"\r\n\r\ntrue\r\n--x--", "takes only"},
		{"", strings.Repeat(" ", 1<<10) + `{"dry_run":true}`, "too large"},
	} {
		rig.Contains(t, post(c.query, c.body, asJSON), "400 ", c.says)
	}
	rig.Equal(t, "the version of the assignment", r.AwaitPartitionCounts(2).Version, version)

	r.Sidecar(sidecar.Config{InstanceIndexes: []int{1}})
	rig.Contains(t, post("", `{"swap":false}`, asJSON), "409 ")
	rig.Contains(t, post("", `{"swap":true}`, asJSON), "200 ", `"indexes":[1]`)
}
