package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func requireInvalid(t *testing.T, err error, says string) {
	t.Helper()
	if !errors.Is(err, client.ErrInvalid) || !strings.Contains(err.Error(), says) {
		t.Errorf("got %v, want ErrInvalid with %q", err, says)
	}
}

func importLine(r *rig.Rig, exit int, line string) string {
	r.T.Helper()
	file := filepath.Join(r.T.TempDir(), "line.jsonl")
	rig.Must(0, os.WriteFile(file, []byte(line), 0o600))(r.T)
	return r.CLI(exit, "import", file)
}

func TestAChosenIDThatLooksLikeADefaultOneIsRefused(t *testing.T) {
	r, _ := running(t)
	const says = "begins with #"
	rig.Contains(t, r.CLI(1, "pub", "a", "--in", "1h", "--id", "#3"), says)
	rig.Contains(t, request(r, "delayer.api.schedule.a", `{"in":"1h","id":" #3"}`), "400 ", "bad_id", says)
	rig.Contains(t, importLine(r, 1, `{"subject":"a","in":"1h","id":"#3"}`), says)
	_, err := r.Client.Schedule(r.Ctx(), "a", nil, client.In(time.Hour), client.ID("#3"))
	requireInvalid(t, err, says)
	_, err = r.Client.ScheduleMsgAsync(rig.Msg("a", "", "delayer-id:#3"), client.In(time.Hour))
	requireInvalid(t, err, says)
	rig.Equal(t, "pending", r.Status().Pending, 0)

	// A delivery comes with its default ID, and can be published again as it is.
	inbox := r.Listen("a")
	r.Publish("a", "body", "Delayer-In:0s")
	delivery := inbox.Next()
	id := delivery.Header.Get("Delayer-Id")
	again := rig.Must(r.Client.ScheduleMsg(r.Ctx(), delivery, client.In(0), client.ID(id)))(t)
	rig.Equal(t, "the next delivery's ID", inbox.Next().Header.Get("Delayer-Id"), again.ID)
	_, err = r.Client.ScheduleMsg(r.Ctx(), delivery, client.In(0), client.ID("#999"))
	requireInvalid(t, err, says)

	// So can the dead letter of such a publish, but a repair cannot choose such an ID.
	r.Publish("a", "repaired", "Delayer-In:900", "Delayer-Id:"+id)
	r.Eventually("the dead letter", func() bool { return r.State("DELAYER_DEAD").Msgs == 1 })
	rig.Contains(t, request(r, "delayer.api.dead-retry", `{"subject":">","in":"0s","headers":{"Delayer-Id":"#3"}}`), says)
	r.CLI(0, "dead", "retry", "1", "--in", "0s")
	inbox.Expect("repaired")
}

// printedTime returns a time as the command prints it in the rig, whose zone is UTC.
func printedTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func TestPubSaysWhatBecameOfItsMessage(t *testing.T) {
	r, _ := running(t)
	keep := []string{"pub", "a", "--id", "x", "--if-exists", "keep", "--in"}
	rig.Contains(t, r.CLI(0, append(keep, "1h")...), "scheduled x on a")
	earlier := r.Get("a", "x")
	rig.Contains(t, r.CLI(0, append(keep, "5h")...), "not scheduled: kept the earlier x on a", printedTime(earlier.Due))
	rig.Contains(t, r.CLI(0, append(keep, "5h", "--json")...), `"id": "x"`, `"state": "replaced"`, `"kept": {`)
	rig.Contains(t, request(r, "delayer.api.schedule.a", `{"id":"x","in":"5h","if_exists":"keep"}`),
		`"state":"replaced"`, `"kept":{"seq":`, earlier.Due.Format(time.RFC3339Nano))
	receipt := rig.Must(r.Client.Schedule(r.Ctx(), "a", nil, client.ID("x"), client.In(0), client.KeepExisting()))(t)
	outcome := rig.Must(r.Client.Outcome(r.Ctx(), receipt))(t)
	rig.Equal(t, "kept", *outcome.Kept, client.Kept{Seq: earlier.Seq, State: client.StatePending, Due: earlier.Due})

	r.Publish("a", "", inHour, "Delayer-Id:x")
	replaced := rig.Must(r.Client.Outcome(r.Ctx(), client.Receipt{Subject: "a", Seq: earlier.Seq}))(t)
	rig.Equal(t, "what a message gave way to that a later one replaced", replaced.Kept, nil)

	r.Cancel("a", "held", client.Hold(time.Hour))
	rig.Contains(t, r.CLI(0, "pub", "a", "--id", "held", "--if-exists", "keep", "--in", "1h"), "not scheduled: a hold")
	putKey(r, "block.tag.eu")
	said := r.CLI(0, "pub", "a", "--id", "y", "--tag", "eu", "--in", "1h", "--max-wait", "2h")
	rig.Contains(t, said, "the block block.tag.eu will cancel it")
}

func TestAPlainPubWaitsForNoSidecar(t *testing.T) {
	r, only := running(t)
	only.Stop()
	asked := rig.Must(r.Conn.SubscribeSync("delayer.api.get.>"))(t)
	rig.Must(0, r.Conn.Flush())(t)
	rig.Contains(t, r.CLI(0, "pub", "a", "--id", "x", "--in", "1h", "--jitter", "1m"), "scheduled x on a for ", "up to 1m")
	rig.Contains(t, r.CLI(0, "pub", "a", "--at", "Mon, 04 Mar 2077 15:00:00 GMT"), "scheduled #", "warning: ", "weekday")
	rig.Must(0, r.Conn.Flush())(t)
	requests, _, _ := asked.Pending()
	rig.Equal(t, "requests", requests, 0)
}

func TestPubClaimsOnlyWhatALoginThatMayOnlyPublishCanKnow(t *testing.T) {
	t.Parallel()
	r := rig.New(t, func(o *server.Options) {
		onlyDelay := &server.Permissions{Publish: &server.SubjectPermission{Allow: []string{"delay.>"}}}
		o.Users = []*server.User{{Username: "admin", Password: "p"}, {Username: "shop", Password: "p", Permissions: onlyDelay}}
	}, nats.UserInfo("admin", "p"))
	r.SkipsBallast = true
	r.Sidecar(sidecar.Config{}, nats.UserInfo("admin", "p"))
	said := r.CLI(0, append(loginFlags("shop"), "pub", "a", "--id", "x", "--if-exists", "keep", "--in", "1h")...)
	rig.Contains(t, said, "stored x on a", "unless a message with that ID is pending; no sidecar has confirmed it")
	rig.Equal(t, "state", r.Get("a", "x").State, client.StatePending)
}
