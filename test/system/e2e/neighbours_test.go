package e2e

import (
	"os"
	"strings"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestTheManualsDeploymentsShareAServerAndNothingElse(t *testing.T) {
	r := bare(t)
	started := 0
	for line := range strings.Lines(string(rig.Must(os.ReadFile("../../../docs/operations/deploying.md"))(t))) {
		if flags, found := strings.CutPrefix(line, "    delayer serve --name "); found {
			flags, _, _ = strings.Cut(strings.ReplaceAll(flags, "'", ""), " --http")
			r.Serve(strings.Fields("--partitions 2 --trim-after 0s --name " + flags)...).AwaitLog("msg=dispatching")
			started++
		}
	}
	rig.Equal(t, "deployments", started, 3)
	cli := func(exit int, line string) string { return r.CLI(exit, strings.Fields(line)...) }
	const mailer = " --name MAILER"
	const biller = " --name biller"
	const trial = " --name TRIAL --prefix later"
	mail := r.Listen("mail.a")
	r.Stream(orders)
	stored := r.Watch("ORDERS")

	// The same ID and target in two deployments are two different messages.
	r.Publish("orders.a", "of the biller", inHour, "Delayer-Id:x", "Delayer-Tags:t")
	cli(0, "pub orders.a of-the-trial --in 1h --id x --tag t"+trial)
	r.Publish("mail.a", "cancelled", inHour, "Delayer-Id:x", "Delayer-Tags:t")
	rig.Contains(t, cli(0, "cancel --tag t"+mailer), "cancelled 1 message")
	rig.Contains(t, cli(1, "cancel orders.a x"+mailer), "orders.a")

	cli(0, "pause >"+mailer)
	rig.Must(rig.Must(r.JS.KeyValue(r.Ctx(), "MAILER_CANCEL"))(t).Put(r.Ctx(), "block.tag.t", nil))(t)
	dropAll := processorsFile("name: none, subjects: [orders.a], filter: 'false'")
	cli(0, "processors apply "+tempFile(t, "none.yaml", []byte(dropAll))+mailer)
	r.Publish("mail.a", "resumed", now)
	cli(0, "move orders.a x --in 0s"+biller)
	stored.Expect("of the biller")
	cli(0, "move orders.a x --in 0s"+trial)
	stored.Expect("of-the-trial")
	rig.Contains(t, cli(0, "ls"+mailer), "pending")
	cli(0, "resume >"+mailer)
	mail.Expect("resumed")

	r.Publish("mail.a", "no schedule")
	r.Eventually("the message is dead-lettered", func() bool { return r.State("MAILER_DEAD").Msgs == 1 })
	for _, deployment := range []string{biller, trial} {
		rig.Contains(t, cli(0, "dead ls"+deployment), "no dead letters")
	}
	for _, deployment := range []string{mailer, biller, trial} {
		requireHealthy(r, strings.Fields(deployment)...).has("ok", "sidecars", "1 running")
	}
}

func TestACommandThatNamesADeploymentButNotItsPrefixDoesNotReachAnother(t *testing.T) {
	r, _ := running(t)
	r.Sidecar(sidecar.Config{Name: "TRIAL", Prefix: "later", Partitions: 1})
	rig.Must(r.JS.PublishMsg(r.Ctx(), rig.Msg("later.a", "no schedule"), natsjs.WithExpectStream("TRIAL_LOG")))(t)
	r.Eventually("the message is dead-lettered", func() bool { return r.State("TRIAL_DEAD").Msgs == 1 })
	for _, args := range [][]string{{"pub", "a"}, {"dead", "retry", "1"}} {
		rig.Contains(t, r.CLI(1, append(args, "--in", "1h", "--name", "TRIAL")...), "delay.a", "not TRIAL_LOG", "prefix")
	}
	rig.Contains(t, r.CLI(1, "doctor", "--name", "TRIAL"), "give --prefix later")
	rig.Equal(t, "pending in the default deployment", r.Status().Pending, 0)

	inbox := r.Listen("a")
	r.CLI(0, "dead", "retry", "1", "--in", "0s", "--name", "TRIAL", "--prefix", "later")
	rig.Equal(t, "the delivery's Nats-Expected-Stream", inbox.Next().Header.Get(natsjs.ExpectedStreamHeader), "")
}
