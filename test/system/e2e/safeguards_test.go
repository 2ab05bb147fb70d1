package e2e

import (
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// Each record comes again, as from an owner that was frozen while writing it. The first offer is lost,
// so that both ways of writing one are tried.
func TestARecordThatIsWrittenAgainIsStoredOnce(t *testing.T) {
	const subject = "_DELAYER.0.rec"
	r := bare(t)
	proxy, records, inbox := r.Proxy(), r.Listen(subject), r.Listen("a")
	var lostOne atomic.Bool
	proxy.Drop(func(published string) bool { return published == subject && !lostOne.Swap(true) })
	r.Launch(r.Connect(proxy.URL), sidecar.Config{Partitions: 1}).AwaitLog("msg=dispatching")
	r.Publish("a", "once", now, "Delayer-Id:x")
	inbox.Expect("once")
	r.AwaitEmpty()

	for _, kind := range []string{"claim", "release", "settle"} {
		record := records.Next()
		_, err := r.JS.PublishMsg(r.Ctx(), &nats.Msg{Subject: subject, Header: record.Header, Data: record.Data})
		rig.Equal(t, "the late "+kind+" is refused", provision.IsWriteConflict(err), true)
	}
}

func TestAMessageThatIsSentAgainIsStoredOnce(t *testing.T) {
	r := bare(t)
	r.Stream(orders)
	proxy, stored, attempts := r.Proxy(), r.Watch(orders.Name), r.Listen("orders.a")
	r.Launch(r.Connect(proxy.URL), sidecar.Config{Partitions: 1}).AwaitLog("msg=dispatching")
	proxy.SeverAfter(func(subject string) bool { return subject == "orders.a" })
	r.Publish("orders.a", "unacknowledged", now)
	stored.Expect("unacknowledged")

	proxy.SeverAfter(nil)
	proxy.Release()
	attempts.Expect("unacknowledged", "unacknowledged")
	r.Publish("orders.a", "last", now)
	stored.Expect("last")
}
