package upgrade

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const instanceCount = 3

// Each phase of the upgrade lasts until it has had this much work, so a phase cannot pass idle.
const (
	minMessages = 500
	// minRaces applies to the races that a cancel won, and also to those that it lost.
	minRaces = 25
)

// TestARollingUpgradeKeepsThePromises follows "Upgrade" in docs/operations/operating.md, with three
// instances under load. Afterwards an instance of the released version starts, with the load still on.
func TestARollingUpgradeKeepsThePromises(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	r.Stream(orders)
	var fleet [instanceCount]instance
	for index := range fleet {
		fleet[index] = serveAt(r, released, index)
	}
	awaitFleet(r, 0)
	users := startLoad(r)
	awaitWork(r, users, "before the upgrade")

	for index := range fleet {
		fleet[index].stop()
		fleet[index] = serveAt(r, current, index)
		fleet[index].awaitReady()
		upgraded := index + 1
		awaitFleet(r, upgraded)
		useCommands(r, released, upgraded)
		useCommands(r, current, upgraded)
		awaitWork(r, users, fmt.Sprintf("with %d of %d instances upgraded", upgraded, instanceCount))
		if upgraded < instanceCount {
			requireLevelOne(r)
			rig.Contains(t, current.run(r, "status", "--json"), `"format_level": 1`, "instances of an older version")
		}
	}
	rig.Equal(t, "the format level", r.Status().FormatLevel, 2)

	requireStopsByName(serveAt(r, released, 0))
	awaitWork(r, users, "after a late start of the released version")
	awaitFleet(r, instanceCount)

	messages := users.stop()
	r.AwaitEmpty()
	deliveries := readDeliveries(r)
	if breaches := audit(messages, deliveries); len(breaches) > 0 {
		shown := breaches[:min(len(breaches), 20)]
		t.Fatalf("%d broken promises, among them:\n%s", len(breaches), strings.Join(shown, "\n"))
	}
	// The audit cannot tell a cancel by header that won from a message that was lost, so ask.
	for _, m := range messages {
		if m.answer == "" && deliveries[m.id] == nil {
			rig.Equal(t, "the final state of "+m.id, r.Get(m.subject, m.id).State, client.StateCancelled)
		}
	}
	rig.Equal(t, "the number of dead letters", r.State("DELAYER_DEAD").Msgs, 0)
	t.Logf("audited %d messages, of which %d were delivered", len(messages), len(deliveries))
}

func serveAt(r *rig.Rig, v version, index int) instance {
	return v.serve(r, "--instance-index", strconv.Itoa(index), "--instance-count", strconv.Itoa(instanceCount))
}

// awaitFleet waits until so many instances run the current version, and the rest run the released one. The
// released instances must own every partition while there are any. After that, each instance owns its share.
func awaitFleet(r *rig.Rig, upgraded int) {
	r.T.Helper()
	mixed := upgraded > 0 && upgraded < instanceCount
	waiting := 0
	if mixed {
		waiting = upgraded
	}
	what := fmt.Sprintf("%d upgraded and %d released instances run", upgraded, instanceCount-upgraded)
	r.AwaitStatus(what, func(status api.StatusReply) bool {
		share := len(status.Partitions) / instanceCount
		var seen, owned int
		for _, in := range status.Instances {
			isUpgraded := in.Version != releasedStamp
			if isUpgraded {
				seen++
			}
			if isUpgraded && mixed {
				rig.Equal(r.T, "the number of partitions of a waiting instance", len(in.Partitions), 0)
			} else if len(in.Partitions) < share {
				return false
			}
			owned += len(in.Partitions)
		}
		// Each waiting instance says why it owns nothing.
		allAnswer := len(status.Instances) == instanceCount && len(status.Problems) == waiting
		return allAnswer && seen == upgraded && owned == len(status.Partitions)
	})
}

// awaitWork waits until enough messages have come due since the call, and cancels have both won
// and lost enough races against them.
func awaitWork(r *rig.Rig, users *load, phase string) {
	r.T.Helper()
	start := time.Now()
	var messages, won, lost int
	defer func() { r.T.Logf("%s: %d messages; racing cancels won %d and lost %d", phase, messages, won, lost) }()
	r.Eventually("there has been enough work "+phase, func() bool {
		messages, won, lost = 0, 0, 0
		for _, m := range users.finished() {
			if m.due.Before(start) || m.due.After(time.Now()) {
				continue
			}
			messages++
			switch {
			case m.raced() && m.answer == client.Cancelled:
				won++
			case m.raced() && m.answer == client.TooLate:
				lost++
			}
		}
		return messages >= minMessages && won >= minRaces && lost >= minRaces
	})
}

// useCommands runs one version's commands that need every instance, or every partition.
func useCommands(r *rig.Rig, v version, upgraded int) {
	t := r.T
	t.Helper()
	// This message is due after the test has ended, so the commands below must find it.
	r.Publish("orders.marker", "", "Delayer-In:1h", "Delayer-Id:marker", "Delayer-Tags:marker")
	rig.Contains(t, v.run(r, "ls", "--tag", "marker"), "orders.marker")
	rig.Contains(t, v.run(r, "export"), `"orders.marker"`)
	rig.Contains(t, v.run(r, "cancel", "orders.marker", "marker"), "cancelled")

	// An apply succeeds only if every instance builds the file and then confirms that it runs it.
	rules := fmt.Sprintf(`processors: [{name: keep, filter: 'subject != "%s-%d"'}]`, v, upgraded)
	var applied struct{ Instances []string }
	rig.Must(0, json.Unmarshal([]byte(v.run(r, "processors", "apply", writeFile(t, rules), "--json")), &applied))(t)
	rig.Equal(t, "the number of instances that run the new processors", len(applied.Instances), instanceCount)
}
