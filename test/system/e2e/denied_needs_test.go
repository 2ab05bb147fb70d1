package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestADeniedPublishThatNoLoopRetriesIsNamed(t *testing.T) {
	subtests := newConcurrentSubtests(t)
	defer subtests.Wait()
	for denied, use := range map[string]func(*rig.Rig){
		"$JS.API.STREAM.NAMES": func(r *rig.Rig) { r.Publish("a", "body", now) },
		"delayer.dead.>":       func(r *rig.Rig) { r.Publish("a", "body", "Delayer-In:soon") },
		"delay.>": func(r *rig.Rig) {
			request := rig.Msg("delayer.api.schedule.a", `{"in":"1h"}`)
			request.Reply = r.Conn.NewInbox()
			rig.Must(0, r.Conn.PublishMsg(request))(r.T)
		},
	} {
		subtests.run(denied, func(t *testing.T) {
			r := withLoginDenied(t, denied)
			s := r.Sidecar(sidecar.Config{Partitions: 1}, asLimited)
			use(r)
			rig.Contains(t, s.AwaitLog("denied this login a permission"), "level=WARN", denied)
			fix := fmt.Sprintf("allow it to publish to %q", denied)
			awaitProblemWith(r, fix)
			doctorInProcess(r, r.URL).has("fault", "sidecars", fix)
		})
	}
}

func TestADeniedSubscriptionIsNamed(t *testing.T) {
	subtests := newConcurrentSubtests(t)
	defer subtests.Wait()
	for _, denied := range []string{"_DELAYER.>", "delayer.api.>"} {
		subtests.run(denied, func(t *testing.T) {
			r := rig.New(t, func(o *server.Options) {
				limited := &server.Permissions{Subscribe: &server.SubjectPermission{Deny: []string{denied}}}
				o.Users = []*server.User{
					{Username: "admin", Password: "p"}, {Username: "limited", Password: "p", Permissions: limited},
				}
				o.NoAuthUser = "admin"
			})
			s := r.Launch(r.Connect(r.URL, asLimited), sidecar.Config{Partitions: 1})
			rig.Contains(t, s.AwaitLog("denied this login a permission"), "level=WARN", denied)
			s.AwaitLog("dispatching")
			doctorInProcess(r, r.URL).has("fault", "sidecars", fmt.Sprintf("to subscribe to %q", denied))
		})
	}
}

func TestDoctorSaysThatALogWithNoSidecarIsClosed(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 1}).Stop()
	r.Edit(rig.Log, func(c *natsjs.StreamConfig) {
		for i, subject := range c.Subjects {
			c.Subjects[i] = strings.Replace(subject, "delay.", "_DELAYER.*.in.", 1)
		}
	})
	doctorInProcess(r, r.URL).has("fault", "sidecars", "storage is full", "is closed", "start a sidecar")
}

func TestDoctorDoesNotAdviseEditingOneShareOfMaxBytes(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 1, MaxBytes: smallBudget}).Stop()
	for stored := 0; storeLarge(r, stored) == nil; {
		stored++
	}
	finding := doctorInProcess(r, r.URL).has("fault", "limits", "DELAYER_LOG is nearly full", "start one", "--max-bytes")
	rig.Equal(t, "the command", finding.Command, "")
}

func TestAnUnknownShorthandDoesNotShowWhatFollowsIt(t *testing.T) {
	t.Parallel()
	for _, argument := range []string{"-pSEKRET", "-p=SEKRET", "-password=SEKRET"} {
		output := fmt.Sprint(rig.Run(t, rig.Command(t, nil, "provision", "--user", "u", argument)))
		rig.Contains(t, output, "unknown shorthand flag")
		rig.Equal(t, "whether the error shows the value", strings.Contains(output, "SEKRET"), false)
	}
}
