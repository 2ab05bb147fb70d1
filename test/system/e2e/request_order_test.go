package e2e

import (
	"encoding/json"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestAServiceThatRepliesOutOfOrderIsAskedInOrderAndChangesNoOrder(t *testing.T) {
	const count = 200
	r, _ := running(t)
	asked := make(chan string, count)
	replied := make(chan error, count)
	rig.Must(r.Conn.Subscribe("judge", func(msg *nats.Msg) {
		var request api.ProcessRequest
		_ = json.Unmarshal(msg.Data, &request)
		asked <- request.Body
		n, _ := strconv.Atoi(request.Body)
		reply := `{"action":"keep","body":"reply to ` + request.Body + `"}`
		// Of every four messages, the last is answered first.
		time.AfterFunc(time.Duration(3-n%4)*time.Millisecond, func() { replied <- msg.Respond([]byte(reply)) })
	}))(t)
	apply(r, "name: ask, timeout: 5m, request: {subject: judge}")
	r.Stream(natsjs.StreamConfig{Name: "A", Subjects: []string{"a"}})
	stored := r.Watch("A")

	rig.Must(0, r.Client.Pause(t.Context(), "a"))(t)
	for n := range count {
		r.Publish("a", strconv.Itoa(n), now)
	}
	rig.Must(r.Client.Resume(t.Context(), "a"))(t)
	for n := range count {
		rig.Equal(t, "the delivery", string(stored.Next().Data), "reply to "+strconv.Itoa(n))
		rig.Equal(t, "the request", <-asked, strconv.Itoa(n))
		rig.Must(0, <-replied)(t)
	}
}
