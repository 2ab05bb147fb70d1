package e2e

import (
	"slices"
	"strconv"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

const mayReadEvents = "$JS.API.STREAM.MSG.GET.EVENTS"

// withLogin starts a server on which the sidecar has the least permissions of the first release,
// and may also publish to the given subjects.
func withLogin(t *testing.T, more ...string) *sourceRig {
	t.Helper()
	users := rig.Must(server.ProcessConfigFile("testdata/released-permissions.conf"))(t).Users
	permissions := users[0].Permissions.Publish
	permissions.Allow = slices.Concat(permissions.Allow, []string{"due.>", "$JS.API.STREAM.MSG.GET.DUE"}, more)
	s := sourceRigOn(rig.New(t, func(o *server.Options) { o.Users = users }, asAdmin))
	s.login = loginOptions("sidecar")
	return s
}

func TestManyDroppedMessagesBetweenOtherSubjectsAreAllFetched(t *testing.T) {
	cases := newConcurrentSubtests(t)
	defer cases.Wait()
	for name, permissions := range map[string][]string{
		"with the first release's permissions": {mayReadEvents},
		"with a consumer on the origin": {
			mayReadEvents, "$JS.API.CONSUMER.CREATE.EVENTS.>", "$JS.API.CONSUMER.DELETE.EVENTS.*",
		},
	} {
		cases.run(name, func(t *testing.T) {
			const count = 1100
			s := withLogin(t, permissions...)
			s.start(onlyA)
			s.stop()
			msgID := func(i int) string { return "Nats-Msg-Id:" + strconv.Itoa(i) }
			s.PublishAll(count, func(i int) *nats.Msg {
				return rig.Msg("delay.due.unused", "", "Delayer-Cancel:nothing", msgID(i))
			})
			// Each gap between two copied messages has a dropped message, and one on another subject.
			var bodies []string
			s.PublishAll(3*count, func(i int) *nats.Msg {
				body := strconv.Itoa(i)
				if i%3 == 0 {
					return rig.Msg("later.b", body)
				}
				bodies = append(bodies, body)
				if i%3 == 1 {
					return rig.Msg("later.a", body, msgID(i/3))
				}
				return rig.Msg("later.a", body)
			})
			s.start()
			s.expect(bodies...)
			s.expectNoMore("later.a")
			s.awaitCounts(0, count+1, *s.site)
			s.requireClean()
		})
	}
}

func TestTheFirstReleasesPermissionsAreEnoughToTakeEachMessageOnce(t *testing.T) {
	t.Parallel()
	s := withLogin(t, mayReadEvents)
	s.takeAndTruncate(allOfEvents)
	s.backUpAndRestore()
	s.start(onlyA + startFirst)
	emit(s.Rig, "later.a", tooLargeBody)
	s.expectNoMore("later.a")
	rig.Equal(t, "the number of dead letters", s.State(deadStream).Msgs, 1)

	s.Restore(s.Backup(events.Name))
	s.expectNoMore("later.a")
}

func TestALoginThatMayNotReadTheOriginTakesEachCopyOnceAndNamesADrop(t *testing.T) {
	t.Parallel()
	s := withLogin(t)
	s.takeAndTruncate(allOfEvents)
	s.backUpAndRestore()
	s.start()
	emit(s.Rig, "later.a", "dropped", s.usedMsgID())
	emit(s.Rig, "later.a", "behind")
	s.expect("behind")
	awaitProblem(s.Rig, mayReadEvents)
	s.awaitCounts(1, 0, *s.site)
	// A message that cannot be fetched must not keep the log from being truncated.
	s.AwaitTruncated()
	s.requireAllReceived()
}
