package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestAChangeStaysInTheDeploymentThatTheClientNames(t *testing.T) {
	subtests := newConcurrentSubtests(t)
	defer subtests.Wait()

	subtests.run("the other deployment has the client's prefix", func(t *testing.T) {
		r := rig.New(t, nil)
		r.Sidecar(sidecar.Config{Partitions: 1, Prefix: "later"})
		r.Sidecar(sidecar.Config{Partitions: 1, Name: "OTHER"})
		own := rig.Must(client.New(r.Conn, client.WithPrefix("later")))(t)
		other := rig.Must(client.New(r.Conn, client.WithName("OTHER")))(t)
		for _, c := range []*client.Client{own, other} {
			rig.Must(c.Schedule(r.Ctx(), "a", nil, client.In(time.Hour), client.ID("x")))(t)
		}

		rig.Equal(t, "the result", r.Cancel("a", "x"), client.Cancelled)
		rig.Equal(t, "its own message", r.Get("a", "x").State, client.StateCancelled)
		rig.Equal(t, "the other's message", rig.Must(other.Get(r.Ctx(), "a", "x"))(t).State, client.StatePending)
	})

	subtests.run("the other deployment has the subject", func(t *testing.T) {
		r := rig.New(t, nil)
		r.Sidecar(sidecar.Config{Partitions: 1, Subjects: []string{"a"}})
		r.Sidecar(sidecar.Config{Partitions: 1, Subjects: []string{"b"}, Name: "OTHER"})
		other := rig.Must(client.New(r.Conn, client.WithName("OTHER")))(t)
		r.Publish("b", "", inHour, "Delayer-Id:x")
		rig.Equal(t, "a first cancel", r.Cancel("a", "x"), client.NotFound)

		_, err := r.Client.Cancel(r.Ctx(), "b", "x")
		rig.Equal(t, fmt.Sprint("ErrInvalid is in ", err), errors.Is(err, client.ErrInvalid), true)
		rig.Equal(t, "the other's message", rig.Must(other.Get(r.Ctx(), "b", "x"))(t).State, client.StatePending)
	})
}

func TestAChangeGetsItsResultOverALinkThatIsSlowerThanItsFirstTry(t *testing.T) {
	r, _ := running(t)
	r.Publish("a", "", inHour, "Delayer-Id:x")
	proxy := r.Proxy()
	through := rig.Must(client.New(r.Connect(proxy.URL)))(t)
	rig.Must(through.Cancel(r.Ctx(), "a", "other"))(t)
	proxy.Drop(func(string) bool {
		time.Sleep(1100 * time.Millisecond)
		return false
	})
	rig.Equal(t, "the result", rig.Must(through.Cancel(r.Ctx(), "a", "x"))(t), client.Cancelled)
}

func TestATokensResultIsGivenOnlyOnTheSubjectOfItsChange(t *testing.T) {
	r, _ := running(t)
	inbox := r.Listen("theirs")
	r.Publish("theirs", "", now, "Delayer-Id:delivered")
	inbox.Next()
	r.AwaitState("theirs", "delivered", client.StateDelivered)
	r.Publish("theirs", "", inHour, "Delayer-Id:pending")
	r.Publish("theirs", "", inHour, "Delayer-Tags:t")
	r.Publish("mine", "", inHour, "Delayer-Id:pending")

	for i, change := range []struct{ header, fields, result string }{
		{"Delayer-Cancel:delivered", `"id":"delivered"`, "too_late"},
		{"Delayer-Cancel:pending", `"id":"pending"`, "cancelled"},
		{"Delayer-Cancel-Tag:t", `"tag":"t"`, "cancelled"},
	} {
		token := fmt.Sprint(strings.Repeat("t", 16), i)
		r.Publish("theirs", "", change.header, "Delayer-Ask:token-"+token, "Nats-Msg-Id:token-"+token)
		fields := change.fields + `,"token":"` + token + `"`
		rig.Contains(t, request(r, "delayer.api.cancel.theirs", `{`+fields+`,"step":"result"}`), `"result":"`+change.result)
		rig.Contains(t, request(r, "delayer.api.cancel.mine", `{`+fields+`,"step":"result"}`), `"result":"not_found"`)
		// The log drops this one for its token, so it cancels nothing.
		rig.Contains(t, request(r, "delayer.api.cancel.mine", `{`+fields+`}`), `"result":"not_found"`)
	}
}

func TestALoginThatIsDeniedEveryWayIsToldSo(t *testing.T) {
	t.Parallel()
	r := rig.New(t, func(o *server.Options) {
		denied := &server.Permissions{Publish: &server.SubjectPermission{Allow: []string{"other"}}}
		o.Users = []*server.User{{Username: "admin", Password: "p"}, {Username: "none", Password: "p", Permissions: denied}}
	}, asAdmin)
	none := rig.Must(client.New(r.Connect(r.URL, nats.UserInfo("none", "p"))))(t)
	_, blockErr := none.BlockTag(r.Ctx(), "t")
	_, cancelErr := none.Cancel(r.Ctx(), "a", "x")
	for _, err := range []error{blockErr, cancelErr} {
		isPlain := errors.Is(err, nats.ErrPermissionViolation) && !errors.Is(err, client.ErrUnavailable)
		rig.Equal(t, fmt.Sprint("a plain denial in ", err), isPlain, true)
	}
}

func TestACancelOnAllSubjectsSaysThatItNeedsASidecar(t *testing.T) {
	r := bare(t)
	r.Listen("delayer.>")
	rig.Contains(t, r.CLI(1, "cancel", "--tag", "t", "--timeout", "1s"), "may not be stored", "delayer block --tag")
}
