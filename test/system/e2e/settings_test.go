package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// everyPartition is enough subjects to reach each of the 16 partitions.
const everyPartition = 96

// awaitOneProblem waits until the status has exactly one problem, which has the text.
func awaitOneProblem(r *rig.Rig, text string) {
	r.T.Helper()
	r.AwaitStatus("the only problem has "+text, func(status api.StatusReply) bool {
		return len(status.Problems) == 1 && strings.Contains(status.Problems[0], text)
	})
}

func TestAnInstanceWithOtherFlagsGoesByTheDeploymentsSettings(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	r.Sidecar(sidecar.Config{})
	r.Sidecar(sidecar.Config{
		AllowTargets: []string{"mail.>"},
		RetryFor:     time.Millisecond,
		History:      time.Second,
		IndexLimit:   1000,
	})
	r.AwaitPartitionCounts(8, 8)
	awaitOneProblem(r, `it was started with --allow-targets "mail.>", --retry-for 1ms, --history 1s, --index-limit 1000, `+
		`but the deployment runs with no --allow-targets, --retry-for 24h0m0s, --history 1h0m0s, --index-limit 2147483648`)

	// Each of the second instance's flags would dead-letter or forget some of these messages.
	for i := range everyPartition {
		subject := fmt.Sprint("orders.", i)
		r.Publish(subject, "", "Delayer-In:1h", "Delayer-Id:cancelled")
		rig.Equal(t, "a cancel", r.Cancel(subject, "cancelled"), client.Cancelled)
		rig.Must(r.Client.Schedule(r.Ctx(), subject, nil, client.In(0), client.ID("refused")))(t)
	}
	r.AwaitStatus("every target refuses", func(status api.StatusReply) bool { return status.Refusing == everyPartition })
	rig.SleepUntil(time.Now().Add(time.Second)) // The short history would be over by now.
	r.Listen("orders.>")
	r.AwaitStatus("nothing is pending", func(status api.StatusReply) bool { return status.Pending == 0 })
	rig.Equal(t, "the number delivered", r.Status().Ended["delivered"], everyPartition)
	for i := range everyPartition {
		rig.Equal(t, "a repeated cancel", r.Cancel(fmt.Sprint("orders.", i), "cancelled"), client.Cancelled)
	}
}

func TestAFlagThatIsChangedOneInstanceAtATimeAppliesWithTheLast(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	narrow := sidecar.Config{AllowTargets: []string{"mail.>"}}
	wide := sidecar.Config{AllowTargets: []string{"orders.>", "mail.>"}}
	first, second := r.Sidecar(narrow), r.Sidecar(narrow)
	requireEach := func(id string, state client.State) {
		t.Helper()
		for i := range everyPartition {
			r.Publish(fmt.Sprint("orders.", i), "", "Delayer-In:1h", "Delayer-Id:"+id)
			rig.Equal(t, "the state of "+id, r.Get(fmt.Sprint("orders.", i), id).State, state)
		}
	}

	first.Stop()
	r.Sidecar(wide)
	r.AwaitPartitionCounts(8, 8)
	awaitOneProblem(r, "disagree")
	requireEach("before", client.StateDead)

	// The partitions that stay with their owner get the new settings too, and with no new epoch.
	before := r.Status()
	second.Stop()
	r.AwaitPartitionCounts(16)
	r.AwaitStatus("there is no problem", func(status api.StatusReply) bool { return len(status.Problems) == 0 })
	for i := range everyPartition {
		subject := fmt.Sprint("orders.", i)
		r.Eventually(subject+" is allowed", func() bool {
			r.Publish(subject, "", "Delayer-In:1h", "Delayer-Id:after")
			return r.Get(subject, "after").State == client.StatePending
		})
	}
	for number, partition := range r.Status().Partitions {
		if was := before.Partitions[number]; was.Owner == partition.Owner {
			rig.Equal(t, "the epoch of a partition that did not move", partition.Epoch, was.Epoch)
		}
	}

	// An instance that comes back with the old flags does not bring the old settings back.
	r.Sidecar(narrow)
	r.AwaitPartitionCounts(8, 8)
	awaitOneProblem(r, `it was started with --allow-targets "mail.>", but`)
	requireEach("later", client.StatePending)
}

func TestTheOnlyInstanceNeverDeliversByTheSettingsOfItsPredecessor(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	crashed := r.Serve()
	crashed.AwaitLog("msg=dispatching")
	r.Publish("orders.a", "", "Delayer-In:0s", "Delayer-Id:x")
	r.AwaitRefused("orders.a", "x")
	crashed.Signal(os.Kill)
	crashed.Exit()

	r.Listen("orders.a")
	r.Sidecar(sidecar.Config{AllowTargets: []string{"mail.>"}})
	r.AwaitState("orders.a", "x", client.StateDead)
}

func TestSettingsOfANewerFormatAreRefusedByName(t *testing.T) {
	t.Parallel()
	for key, want := range map[string]string{"settings": "have format 9", "level": "format level 9"} {
		r := rig.New(t, nil)
		r.Sidecar(sidecar.Config{}).Stop()
		const newer = `{"format":9,"level":9}`
		rig.Must(r.JS.Publish(r.Ctx(), "$KV.DELAYER_CONTROL."+key, []byte(newer)))(t)
		rig.Contains(t, r.Launch(r.Connect(r.URL), sidecar.Config{}).Failure(), want, "upgrade delayer")
		rig.Equal(t, "the stored value", string(r.Last("KV_DELAYER_CONTROL", "$KV.DELAYER_CONTROL."+key).Data), newer)
	}
}
