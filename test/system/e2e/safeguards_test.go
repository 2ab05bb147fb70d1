package e2e

import (
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// The test publishes each record again, as an owner would that was frozen while writing it. The
// proxy drops the first record, which is published without an ack, so that the retry with an ack is
// tested too.
func TestARecordThatIsWrittenAgainIsStoredOnce(t *testing.T) {
	const subject = "_DELAYER.0.rec"
	r := bare(t)
	proxy := r.Proxy()
	records := r.Listen(subject)
	inbox := r.Listen("a")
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
	proxy := r.Proxy()
	stored := r.Watch(orders.Name)
	attempts := r.Listen("orders.a")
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
