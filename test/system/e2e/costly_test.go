package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestOf200ListsAtOnceMostAreToldBusyAndNoOtherRequestIs(t *testing.T) {
	const lists, allowed = 200, 64
	r := bare(t)
	proxy := r.Proxy()
	config := sidecar.Config{Partitions: 1}
	config.HTTP = rig.Must((&net.ListenConfig{}).Listen(r.Ctx(), "tcp", "127.0.0.1:0"))(t)
	s := site{r.Launch(r.Connect(proxy.URL), config), t, "http://" + config.HTTP.Addr().String()}
	s.AwaitLog("msg=dispatching")
	r.Publish("a", "", inHour, "Delayer-Id:x")
	r.Publish("a", "", inHour, "Delayer-Id:y")
	deliveries := r.Listen("a")

	// A list first asks where the log ends. With no answer to that, it keeps its turn.
	proxy.Drop(func(subject string) bool { return strings.HasSuffix(subject, ".MSG.GET."+rig.Log) })
	replies := r.Listen("replies")
	for range lists {
		rig.Must(0, r.Conn.PublishRequest("delayer.api.list", "replies", nil))(t)
	}
	for range lists - allowed {
		reply := replies.Next()
		rig.Equal(t, "status", reply.Header.Get("Nats-Service-Error-Code"), api.Unavailable)
		rig.Contains(t, string(reply.Data), `"code":"busy"`, "too many listings")
	}

	// The dashboard shares the limit. After 4 s the lists that wait give up, so keep their places filled.
	r.Eventually("the dashboard's search is refused", func() bool {
		for range allowed {
			rig.Must(0, r.Conn.PublishRequest("delayer.api.list", "replies", nil))(t)
		}
		_, _, text := s.request(http.MethodPost, "/ui/ask/search", "{}", asJSON)
		return strings.Contains(text, "too many listings")
	})

	// The questions that were dropped stay unanswered, so the lists are still at their limit. These
	// requests go without the client, which would hide a refusal by asking again.
	proxy.Drop(nil)
	for _, request := range [][2]string{
		{"schedule.a", `{"in":"1h"}`},
		{"get.a", `{"id":"x"}`},
		{"move.a", `{"id":"x","in":"0s"}`},
		{"cancel.a", `{"id":"y"}`},
		{"status", ""},
		{"cancel-matching", `{"tag":"none"}`},
	} {
		rig.Must(api.CallRaw(r.Ctx(), r.Conn, "delayer.api."+request[0], []byte(request[1])))(t)
	}
	deliveries.Next()
	askPage[api.Reply](s, "cancel?subject=a", `{"id":"y"}`)
}

func TestTheClientGetsEachOf200ListsAtOnce(t *testing.T) {
	const pending = 20
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 2})
	r.PublishAll(pending, func(i int) *nats.Msg { return numbered(i, time.Now().Add(time.Hour)) })
	var group errgroup.Group
	ctx := r.Ctx()
	for range 200 {
		group.Go(func() error {
			listed := 0
			for _, err := range r.Client.List(ctx) {
				if err != nil {
					return err
				}
				listed++
			}
			if listed != pending {
				return fmt.Errorf("%d of %d messages were listed", listed, pending)
			}
			return nil
		})
	}
	rig.Must(0, group.Wait())(t)
}

// busyFor answers a subject with "busy" for a time from the first request, and then with a reply.
func busyFor(r *rig.Rig, subject string, span time.Duration, reply string) {
	busy := &api.Error{Status: api.Unavailable, Code: api.Busy, Text: "too many listings"}
	var first time.Time
	rig.Must(r.Conn.Subscribe(subject, func(m *nats.Msg) {
		if first.IsZero() {
			first = time.Now()
		}
		if time.Since(first) < span {
			_ = m.RespondMsg(busy.Msg())
			return
		}
		_ = m.Respond([]byte(reply))
	}))(r.T)
	rig.Must(0, r.Conn.Flush())(r.T)
}

func TestTheClientAsksABusySidecarAgainUntilItsDeadline(t *testing.T) {
	r := bare(t)
	// This is longer than the client waits for a sidecar that is absent.
	busyFor(r, "delayer.api.cancel-matching", 2200*time.Millisecond, `{"matched":7}`)
	rig.Equal(t, "count", rig.Must(r.Client.CountMatching(r.Ctx()))(t), 7)

	busyFor(r, "delayer.api.move-matching", time.Hour, "")
	ctx, stop := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer stop()
	_, err := r.Client.MoveMatching(ctx, client.In(0), client.WithTag("a"))
	// On a loaded machine the deadline can pass during a request.
	if !errors.Is(err, client.ErrUnavailable) && !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want ErrUnavailable", err)
	}
}

func TestTheClientDoesNotListTheBlocksItselfBecauseASidecarIsBusy(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 1}).Stop()
	busyFor(r, "delayer.api.list-blocks", 100*time.Millisecond, `{"blocks":[{"key":"block.tag.a"}]}`)
	rig.Equal(t, "blocks", len(rig.Must(r.Client.BlocksPage(r.Ctx(), api.ListBlocksRequest{}))(t).Blocks), 1)
}

func TestACommandAsksABusySidecarAgain(t *testing.T) {
	r := bare(t)
	busyFor(r, "delayer.api.status", 100*time.Millisecond, `{"pending":7}`)
	rig.Contains(t, r.CLI(0, "status", "--json"), "7")
}

func TestAReplyOverMaxPayloadBecomesAnError(t *testing.T) {
	t.Parallel()
	const maxPayload = 16 << 10
	r := rig.New(t, func(o *server.Options) { o.MaxPayload = maxPayload })
	r.Sidecar(sidecar.Config{Partitions: 1})
	_, err := api.CallRaw(r.Ctx(), r.Conn, "delayer.api.cron-next", []byte(`{"cron":"@hourly","count":1000}`))
	var failure *api.Error
	if !errors.As(err, &failure) {
		t.Fatalf("got %v, want the sidecar's error", err)
	}
	rig.Equal(t, "status", failure.Status, api.Failed)
	rig.Equal(t, "code", failure.Code, api.ReplyTooLarge)
	rig.Contains(t, failure.Text, "max_payload is 16384")
}
