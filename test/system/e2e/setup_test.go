package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// failureOf starts a sidecar that must fail, and returns its error.
func failureOf(r *rig.Rig, config sidecar.Config) string {
	r.T.Helper()
	return r.Launch(r.Connect(r.URL), config).Failure()
}

func TestAConfigThatCannotWorkIsRefusedWithItsFix(t *testing.T) {
	r := bare(t)
	rig.Contains(t, failureOf(r, sidecar.Config{Replicas: 3}), "need a cluster")
	r.Sidecar(sidecar.Config{Partitions: 4}).Stop()
	for says, config := range map[string]sidecar.Config{
		"has 4 partitions, not 8":            {Partitions: 8},
		"--prefix and --subjects ask for":    {Prefix: "later"},
		"another stream already captures":    {Name: "OTHER"},
		"instance-index is 4, but":           {InstanceIndexes: []int{4}},
		"use sticky or modulo":               {Mapping: "range"},
		"only 4 partitions":                  {InstanceCount: 5},
		"overlaps delayer's own subjects":    {Prefix: "delayer"},
		`"$JS.>" is reserved`:                {AllowTargets: []string{"$JS.>"}},
		`"a..b" is not a subject pattern`:    {Subjects: []string{"a..b"}},
		"history is 1ms; use 1s to 8760h0m0": {History: time.Millisecond},
	} {
		rig.Contains(t, failureOf(r, config), says)
	}
}

func TestAStreamWithUnsafeSettingsIsReportedByNameAndSetting(t *testing.T) {
	r, first := running(t)
	r.Edit("DELAYER_LOG", func(c *natsjs.StreamConfig) {
		c.MaxAge = time.Hour
		c.Discard = natsjs.DiscardOld
		c.AllowRollup = true
	})
	first.AwaitLog("unsafe settings")
	awaitProblem(r, "DELAYER_LOG", "max_age")
	first.Stop()
	rig.Contains(t, failureOf(r, sidecar.Config{}), "DELAYER_LOG", "max_age is 1h", "discard", "allow_rollup_hdrs")

	r.Edit("DELAYER_LOG", func(c *natsjs.StreamConfig) {
		c.MaxAge = 0
		c.Discard = natsjs.DiscardNew
		c.AllowRollup = false
	})
	r.Edit("KV_DELAYER_CANCEL", func(c *natsjs.StreamConfig) { c.MaxAge = time.Hour })
	rig.Contains(t, failureOf(r, sidecar.Config{}), "KV_DELAYER_CANCEL", "max_age")
}

func TestANewerFormatIsRefusedByNameAndLeftUntouched(t *testing.T) {
	r, first := running(t)
	first.Stop()
	newer := rig.Must(r.JS.Publish(r.Ctx(), "_DELAYER.3.rec", []byte("DLYR\x63 from the future")))(t)
	rig.Contains(t, failureOf(r, sidecar.Config{}), "DELAYER_LOG", "version 99", "upgrade delayer")
	last := rig.Must(rig.Must(r.JS.Stream(r.Ctx(), "DELAYER_LOG"))(t).GetLastMsgForSubject(r.Ctx(), "_DELAYER.3.rec"))(t)
	rig.Equal(t, "the partition's last record", last.Sequence, newer.Sequence)

	r.Edit("DELAYER_LOG", func(c *natsjs.StreamConfig) { c.Metadata["delayer.format"] = "98" })
	rig.Contains(t, failureOf(r, sidecar.Config{}), "format 98")
}

func TestAStrayMessageAmongTheRecordsDoesNoHarm(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 1})
	inbox := r.Listen("a")
	rig.Must(r.JS.Publish(r.Ctx(), "_DELAYER.0.rec", []byte("hello")))(t)
	r.Publish("a", "flows", now)
	inbox.Expect("flows")
}

func TestABucketMadeByHandBeforeTheFirstStartIsUsed(t *testing.T) {
	r := bare(t)
	bucket := rig.Must(r.JS.CreateKeyValue(r.Ctx(), natsjs.KeyValueConfig{Bucket: "DELAYER_CANCEL"}))(t)
	rig.Must(bucket.Put(r.Ctx(), "block.tag.red", nil))(t)
	r.Sidecar(sidecar.Config{})
	r.Publish("a", "", now, "Delayer-Tags:red", "Delayer-Id:x")
	rig.Equal(t, "the cancel record", awaitRecord(r, "cancelled.x.a").By, "block")
	rig.Equal(t, "revisions kept of a key, which the barrier needs",
		r.Open("KV_DELAYER_CANCEL").CachedInfo().Config.MaxMsgsPerSubject, 8)
}

func TestADeletedLogIsMadeAgainAndItsSequencesAreNotTakenForDuplicates(t *testing.T) {
	r := bare(t)
	s := r.Sidecar(sidecar.Config{Partitions: 1})
	r.Stream(orders)
	inbox := r.Watch("ORDERS")
	first := r.Publish("orders.a", "old log", now)
	inbox.Expect("old log")

	rig.Must(0, r.JS.DeleteStream(r.Ctx(), "DELAYER_LOG"))(t)
	s.AwaitLog("was deleted")
	r.Eventually("the new log is claimed", func() bool { return strings.Count(s.String(), "msg=dispatching") == 2 })
	awaitProblem(r, "DELAYER_LOG was deleted")
	rig.Equal(t, "sequence", r.Publish("orders.a", "new log", now), first)
	inbox.Expect("new log")
}

func TestTwoDeploymentsShareAServerAndAPrefix(t *testing.T) {
	r := bare(t)
	for _, name := range []string{"mail", "orders"} {
		r.Sidecar(sidecar.Config{Name: name, Subjects: []string{name + ".>"}, Partitions: 2})
	}
	for _, name := range []string{"mail", "orders"} {
		c := rig.Must(client.New(r.Conn, client.WithName(name)))(t)
		inbox := r.Listen(name + ".x")
		receipt := rig.Must(c.Schedule(r.Ctx(), name+".x", []byte(name), client.In(time.Hour)))(t)
		rig.Equal(t, "move", rig.Must(c.Move(r.Ctx(), name+".x", receipt.ID, client.In(0)))(t), client.Moved)
		inbox.Expect(name)
	}
}

func TestAServerWithoutJetStreamIsNamed(t *testing.T) {
	t.Parallel()
	r := rig.New(t, func(o *server.Options) { o.JetStream = false })
	s := r.Launch(r.Connect(r.URL), sidecar.Config{})
	rig.Contains(t, s.AwaitLog("start nats-server with -js"), waitingToStart)
}

func TestAClosedConnectionEndsRun(t *testing.T) {
	r := bare(t)
	conn := r.Connect(r.URL)
	s := r.Launch(conn, sidecar.Config{})
	s.AwaitLog("msg=dispatching")
	conn.Close()
	rig.Contains(t, s.Failure(), "connection closed")
}
