package upgrade

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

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

// peerSubjects are the subjects on which a released instance sends to another instance. Each is
// followed by the ID of the receiver.
var peerSubjects = []string{
	"_DELAYER.answer.to.",
	"_DELAYER.errand.for.",
	"_DELAYER.export.for.",
	"_DELAYER.query.for.",
}

// TestARollingUpgradeKeepsThePromises follows "Upgrade" in docs/operations/operating.md, with three
// instances under load. In the two mixed phases, one instance is alone with its version, so every
// message that it gets from a peer comes from the other version.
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
		ids := awaitFleet(r, upgraded)
		switch upgraded {
		case 1:
			usePeerRequests(r, current, ids[0])
		case instanceCount - 1:
			usePeerRequests(r, released, ids[instanceCount-1])
		}
		awaitWork(r, users, fmt.Sprintf("with %d of %d instances upgraded", upgraded, instanceCount))
	}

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

// awaitFleet waits until the first so many instances run the current version, the rest run the
// released one, and each owns its share of the partitions. It returns their IDs by instance index.
func awaitFleet(r *rig.Rig, upgraded int) (ids [instanceCount]string) {
	r.T.Helper()
	what := fmt.Sprintf("%d upgraded and %d released instances share the partitions", upgraded, instanceCount-upgraded)
	r.AwaitStatus(what, func(status api.StatusReply) bool {
		share := len(status.Partitions) / instanceCount
		for _, in := range status.Instances {
			if len(in.Indexes) != 1 || len(in.Partitions) < share {
				return false
			}
			index := in.Indexes[0]
			isUpgraded := in.Version != releasedStamp
			if isUpgraded != (index < upgraded) {
				return false
			}
			ids[index] = in.ID
		}
		unowned := slices.ContainsFunc(status.Partitions, func(p api.PartitionStatus) bool { return p.Owner == "" })
		return len(status.Instances) == instanceCount && !unowned && len(status.Problems) == 0
	})
	return ids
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

// usePeerRequests runs commands that make the instances ask each other, until the instance with the
// given ID has received a message on each of the peerSubjects. Any instance
// may take a command, so this can need several tries. The commands come from the given version.
func usePeerRequests(r *rig.Rig, v version, id string) {
	t := r.T
	t.Helper()
	before := peerMessageCounts(r, id)
	// This message is due after the test has ended, so the commands below must always find it.
	r.Publish("orders.marker", "", "Delayer-In:1h", "Delayer-Id:marker", "Delayer-Tags:marker")
	file := filepath.Join(t.TempDir(), "rules.yaml")
	tries := 0
	defer func() { t.Logf("messages from peers to %s: first %v, then %v", id, before, peerMessageCounts(r, id)) }()
	r.Eventually("instance "+id+" has had every kind of message from its peers", func() bool {
		tries++
		rig.Contains(t, v.run(r, "ls", "--tag", "marker"), "orders.marker")
		rig.Contains(t, v.run(r, "export"), `"orders.marker"`)
		// An apply succeeds only if every instance builds the file and then confirms that it runs it.
		rules := fmt.Sprintf(`processors: [{name: keep, filter: 'subject != "%s-%d"'}]`, v, tries)
		rig.Must(0, os.WriteFile(file, []byte(rules), 0o600))(t)
		v.run(r, "processors", "apply", file)

		now := peerMessageCounts(r, id)
		return !slices.ContainsFunc(peerSubjects, func(subject string) bool { return now[subject] == before[subject] })
	})
	rig.Equal(t, "the marker's cancel", r.Cancel("orders.marker", "marker"), client.Cancelled)
}

// peerMessageCounts asks the server how many messages an instance has received on each of the
// peerSubjects. It is keyed by their prefixes.
func peerMessageCounts(r *rig.Rig, id string) map[string]int64 {
	counts := map[string]int64{}
	for _, sub := range rig.Must(r.Server.Subsz(&server.SubszOptions{Subscriptions: true}))(r.T).Subs {
		if prefix, isItsOwn := strings.CutSuffix(sub.Subject, id); isItsOwn {
			counts[prefix] += sub.Msgs
		}
	}
	return counts
}
