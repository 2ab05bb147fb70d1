package e2e

import (
	"testing"
	"time"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestRequestsAndCommandsReadWhatDatabasesPrint(t *testing.T) {
	r, _ := running(t)
	due := time.Date(2090, 3, 4, 15, 0, 0, 0, time.UTC)

	request(r, "delayer.api.schedule.a", `{"id":"zone","at":"2090-03-04 16:00:00 Europe/Berlin"}`)
	request(r, "delayer.api.schedule.a", `{"id":"series","at":3792322800,"cron":"@every 1 day, 0:00:00","count":3.0}`)
	r.CLI(0, "pub", "a", "--id", "command", "--at", "20900304T150000Z", "--expires", "2.03:00:00")
	for _, id := range []string{"zone", "series", "command"} {
		rig.Equal(t, "the due time of "+id, r.Get("a", id).Due, due)
	}
	rig.Equal(t, "the runs left", r.Get("a", "series").Series.Left, 3)

	rig.Contains(t, request(r, "delayer.api.schedule.a", `{"in":"15:00"}`), "bad_duration", "0:15:00")
	rig.Contains(t, request(r, "delayer.api.schedule.a", `{"at":"2090-03-04 16:00","time_zone":"W. Europe Standard Time"}`),
		"bad_zone", "an IANA name is needed")
	rig.Contains(t, request(r, "delayer.api.list", `{"due_before":"15:00:00"}`), "a time of day or a delay")
}
