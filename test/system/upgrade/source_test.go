package upgrade

import (
	"strconv"
	"testing"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// eventsSource delivers each message of the stream EVENTS to the stream ORDERS at once.
const eventsSource = "EVENTS:later.>=orders.> delay=1ms id-header=Order"

// sourced is a rig with the two streams of eventsSource. Its messages are numbered, and all have one
// subject, so a message that is delivered again or left out shows in the order of the deliveries.
type sourced struct {
	*rig.Rig
	deliveries *rig.Inbox
	// published and expected count the numbered messages that were published, and read from deliveries.
	published, expected int
}

func newSourced(t *testing.T) *sourced {
	t.Helper()
	t.Parallel()
	r := rig.New(t, nil)
	r.Stream(orders)
	r.Stream(natsjs.StreamConfig{Name: "EVENTS", Subjects: []string{"later.>"}})
	return &sourced{Rig: r, deliveries: r.Watch(orders.Name)}
}

func (s *sourced) publish(count int) {
	s.T.Helper()
	s.PublishAll(count, func(i int) *nats.Msg { return rig.Msg("later.a", strconv.Itoa(s.published+i)) })
	s.published += count
}

// requireEachOnce publishes a few more messages, and requires that every message so far is delivered once.
func (s *sourced) requireEachOnce() {
	s.T.Helper()
	s.publish(5)
	for ; s.expected < s.published; s.expected++ {
		s.deliveries.Expect(strconv.Itoa(s.expected))
	}
	s.AwaitEmpty()
	rig.Equal(s.T, "the number of deliveries", int(s.State(orders.Name).Msgs), s.published)
}

// runReleased has the released version deliver some messages of the source, and cancel one. It
// returns the instance, which still runs.
func (s *sourced) runReleased(args ...string) instance {
	s.T.Helper()
	old := released.serve(s.Rig, args...)
	old.awaitReady()
	rig.Must(0, s.Client.Pause(s.Ctx(), "orders.a"))(s.T)
	rig.Must(s.JS.PublishMsg(s.Ctx(), rig.Msg("later.a", "cancelled", "Order:cancelled")))(s.T)
	s.AwaitState("orders.a", "cancelled", client.StatePending)
	rig.Equal(s.T, "the cancel", s.Cancel("orders.a", "cancelled"), client.Cancelled)
	rig.Must(s.Client.Resume(s.Ctx(), "orders.a"))(s.T)
	s.publish(50)
	s.requireEachOnce()
	return old
}

// restoreAndRequireEachOnce stops the instance, restores the deployment from a backup of it, and
// requires that the source goes on from where it was.
func (s *sourced) restoreAndRequireEachOnce(running instance) {
	s.T.Helper()
	running.stop()
	s.Restore(s.Backup(rig.OwnStreams...))
	current.serve(s.Rig).awaitReady()
	s.requireEachOnce()
	rig.Equal(s.T, "the number of missed messages", s.Status().Sources[0].Missed, 0)
}

func TestASourceOfTheReleasedVersionGoesOnFromWhereItIs(t *testing.T) {
	s := newSourced(t)
	old := s.runReleased("--source", eventsSource)
	s.AwaitTruncated()
	old.stop()
	s.publish(10)

	upgraded := current.serve(s.Rig, "--source", eventsSource)
	awaitLevelTwo(s.Rig)
	s.requireEachOnce()
	s.AwaitTruncated()
	s.restoreAndRequireEachOnce(upgraded)
}

// The current version finds no message of the source in the log, and reads none before the restore.
func TestASourceThatIsIdleSinceTheUpgradeTakesNothingAgainAfterARestore(t *testing.T) {
	s := newSourced(t)
	old := s.runReleased("--source", eventsSource+" start=first")
	s.AwaitTruncated()
	upgraded := current.serve(s.Rig)
	upgraded.awaitReady()
	old.stop()
	awaitLevelTwo(s.Rig)
	s.restoreAndRequireEachOnce(upgraded)
}

func TestASourceThatIsChangedWithTheUpgradeTakesNothingAgain(t *testing.T) {
	s := newSourced(t)
	old := s.runReleased("--source", eventsSource)
	s.AwaitTruncated()
	old.stop()
	s.publish(10)

	current.serve(s.Rig, "--source", "EVENTS:later.*=orders.* delay=1ms start=first")
	awaitLevelTwo(s.Rig)
	s.requireEachOnce()
}

// The log still has the copies that the released version read, so the current version replays them.
func TestASourceKeepsItsPositionThroughAnUpgradeWithNoCheckpoint(t *testing.T) {
	s := newSourced(t)
	s.runReleased("--source", eventsSource, "--trim-after", "1h").stop()
	upgraded := current.serve(s.Rig)
	awaitLevelTwo(s.Rig)
	s.requireEachOnce()
	s.AwaitTruncated()
	s.restoreAndRequireEachOnce(upgraded)
}

// If the sidecar's login may not mark the streams, a released instance that starts after the upgrade
// sets the log's sources before it stops.
func TestAReleasedInstanceThatRewritesTheSourcesChangesNoOutcome(t *testing.T) {
	for name, flag := range map[string]string{
		"removes them":       "none",
		"changes the filter": "EVENTS:later.*=orders.* delay=1ms start=first",
		"changes the target": "EVENTS:later.>=orders.wrong.> delay=1ms start=first",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSourced(t)
			upgraded := upgradeOne(s.Rig, "--source", eventsSource)
			s.requireEachOnce()
			upgraded.stop()
			for _, name := range ownStreams {
				s.Edit(name, func(config *natsjs.StreamConfig) { config.Metadata["delayer.format"] = "1" })
			}

			before := s.Open(rig.Log).CachedInfo().Config.Metadata["delayer.sources"]
			requireStopsByName(released.serve(s.Rig, "--source", flag))
			after := s.Open(rig.Log).CachedInfo().Config.Metadata["delayer.sources"]
			rig.Equal(t, "whether it wrote its sources", after != before, true)
			s.publish(10)

			current.serve(s.Rig).awaitReady()
			s.requireEachOnce()
			source := s.Status().Sources[0]
			rig.Equal(t, "the source", source.Filter+"="+source.Target, "later.>=orders.>")
		})
	}
}

func TestASourceKeepsItsPositionIfTheServerRestartsDuringTheUpgrade(t *testing.T) {
	s := newSourced(t)
	old := s.runReleased("--source", eventsSource)
	s.AwaitTruncated()
	old.stop()
	s.Server.Stop()
	s.StartServer()
	upgraded := current.serve(s.Rig)
	awaitLevelTwo(s.Rig)
	s.requireEachOnce()
	s.restoreAndRequireEachOnce(upgraded)
}
