package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const (
	quartzWeekdays = "0 0 10 ? * 2-6"
	namedBack      = "Tuesday to Saturday here, but Monday to Friday in Quartz"
	awsNoon        = "0 12 * * ? *"

	// releasedAWSNoon is an export in which the first release wrote a series with awsNoon.
	releasedAWSNoon = `{"delayer_export":1,"name":"DELAYER","time":"2026-01-01T00:00:00Z"}
{"subject":"reports","id":"aws","due":"2090-01-01T00:12:00Z","cron":"0 12 * * ? *","missed":"once",` +
		`"run":"2090-01-01T00:12:00Z","scheduled":"2026-01-01T00:00:00Z"}
{"delayer_export_end":1}
`
)

// importText imports the given lines, and returns the command's result.
func importText(r *rig.Rig, lines string) rig.Result {
	cmd := rig.Command(r.T, []string{"NATS_URL=" + r.URL}, "import")
	cmd.Stdin = strings.NewReader(lines)
	return rig.Run(r.T, cmd)
}

func TestACronsWarningOrSpellingReachesItsWriter(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	r.Sidecar(sidecar.Config{})

	receipt := rig.Must(r.Client.Schedule(r.Ctx(), "a", nil, client.ID("go"), client.Cron(quartzWeekdays)))(t)
	rig.Contains(t, receipt.Warning, namedBack)
	rig.Contains(t, r.Get("a", "go").Series.Warning, namedBack)
	rig.Contains(t, r.CLI(0, "pub", "a", "--id", "cli", "--cron", quartzWeekdays), "warning: ", namedBack)
	rig.Contains(t, r.CLI(0, "get", "a", "cli"), "Warning", namedBack)
	rig.Contains(t, request(r, "delayer.api.schedule.a", `{"id":"api","cron":"`+quartzWeekdays+`"}`), namedBack)
	preview := rig.Run(t, rig.Command(t, nil, "cron", "next", quartzWeekdays, "--from=2027-01-03T00:00:00Z", "-n=1"))
	rig.Equal(t, "the preview", preview.Out, "2027-01-05T10:00:00Z\n")
	rig.Contains(t, preview.Err, namedBack)

	receipt = rig.Must(r.Client.Schedule(r.Ctx(), "a", nil, client.ID("go"), client.Cron("0 0 10 ? * mon-fri")))(t)
	rig.Equal(t, "the warnings about names", receipt.Warning+r.Get("a", "go").Series.Warning, "")

	const spelling = `write "0 12 * * *"`
	_, err := r.Client.Schedule(r.Ctx(), "a", nil, client.ID("aws"), client.Cron(awsNoon))
	rig.Equal(t, "whether the client refuses", err != nil, true)
	rig.Contains(t, err.Error(), spelling)
	r.Publish("a", "", "Delayer-Id:aws", "Delayer-Cron:"+awsNoon)
	rig.Contains(t, r.AwaitState("a", "aws", client.StateDead).Error, spelling)
	imported := importText(r, `{"subject":"a","id":"zoned","cron":"TZ=Asia/Tokyo `+awsNoon+`"}`)
	rig.Contains(t, imported.Out+imported.Err, spelling+`, with time_zone "Asia/Tokyo"`)
}

func TestASeriesOfTheFirstReleaseKeepsItsMeaningThroughExports(t *testing.T) {
	t.Parallel()
	export := releasedAWSNoon
	for _, want := range []string{"aws@2090-01-01T01:12:00Z", "aws@2090-01-01T02:12:00Z"} {
		r := rig.New(t, nil)
		r.Sidecar(sidecar.Config{})
		rig.Contains(t, importText(r, export).Out, "imported 1 message")
		r.Cancel("reports", r.Get("reports", "aws").Series.NextID)
		series := r.Get("reports", "aws").Series
		rig.Equal(t, "the next run", series.NextID, want)
		rig.Contains(t, series.Warning, "AWS", `"0 12 * * *"`)

		preview := api.CronRequest{Cron: series.Cron, Stored: true, From: "2090-01-01T00:00:00Z"}
		rig.Contains(t, request(r, "delayer.api.cron-next", string(rig.Must(json.Marshal(preview))(t))), "T01:12:00Z")
		export = rig.Run(t, rig.Command(t, []string{"NATS_URL=" + r.URL}, "export")).Out
	}
}
