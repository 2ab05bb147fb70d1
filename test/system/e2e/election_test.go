package e2e

import (
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestAReadThatIsLostInAnElectionIsSentAgain(t *testing.T) {
	r := bare(t)
	r.Stream(orders)
	rig.Must(r.JS.Publish(r.Ctx(), "orders.a", []byte("there")))(t)
	proxy := r.Proxy()
	asked := 0
	js := rig.Must(natsjs.New(r.Connect(proxy.URL)))(t)
	proxy.Drop(func(string) bool {
		asked++
		return asked == 1
	})
	rig.Equal(t, "the message", string(rig.Must(follow.Get(r.Ctx(), js, orders.Name, follow.Query{Seq: 1}))(t).Data), "there")
}
