package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

var asLimited = nats.UserInfo("limited", "p")

// withLoginDenied starts a server on which the login "limited" may publish to all but these subjects. A client
// with no login may do anything.
func withLoginDenied(t *testing.T, subjects ...string) *rig.Rig {
	t.Helper()
	return rig.New(t, func(o *server.Options) {
		limited := &server.Permissions{Publish: &server.SubjectPermission{Deny: subjects}}
		o.Users = []*server.User{{Username: "admin", Password: "p"}, {Username: "limited", Password: "p", Permissions: limited}}
		o.NoAuthUser = "admin"
	})
}

// awaitProblemWith waits until the status has a problem that contains all the parts.
func awaitProblemWith(r *rig.Rig, parts ...string) {
	r.T.Helper()
	hasAll := func(problem string) bool {
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(problem, part) })
	}
	r.AwaitStatus(fmt.Sprint("there is a problem with ", parts), func(status api.StatusReply) bool {
		return slices.ContainsFunc(status.Problems, hasAll)
	})
}

func awaitNoProblems(r *rig.Rig) {
	r.T.Helper()
	r.AwaitStatus("there is no problem", func(status api.StatusReply) bool { return len(status.Problems) == 0 })
}

func requireDelivery(r *rig.Rig) {
	r.T.Helper()
	inbox := r.Listen("flowing")
	r.Publish("flowing", "flows", now)
	inbox.Expect("flows")
}

func TestTooFewConsumersAreNamedInTheLogTheStatusTheDoctorAndReadyz(t *testing.T) {
	t.Parallel()
	r := withAccount(t, "jetstream: {max_consumers: 1}")
	p := r.Serve("--partitions", "1", "--http", "127.0.0.1:0")
	const failure, fix = "cannot read stream KV_DELAYER_CONTROL", "raise max_consumers"
	rig.Contains(t, p.AwaitLog(failure), "level=WARN", fix)
	awaitProblemWith(r, failure, fix)
	rig.Contains(t, r.CLI(0, "status"), fix)
	doctorInProcess(r, r.URL).has("fault", "sidecars", failure, fix)
	rig.Contains(t, fetch(t, urlIn(p, "health checks")), failure, fix)
	rig.Equal(t, "the warnings", strings.Count(p.String(), failure), 1)
}

func TestAStallEndsWhenItsCauseIsFixed(t *testing.T) {
	r, s := running(t)
	s.Stop()
	r.Edit(rig.Log, func(c *natsjs.StreamConfig) { c.MaxConsumers = 1 })
	rig.Must(r.JS.CreateConsumer(r.Ctx(), rig.Log, natsjs.ConsumerConfig{Durable: "greedy"}))(t)
	r.Launch(r.Connect(r.URL), sidecar.Config{}).AwaitLog("cannot read stream DELAYER_LOG")

	r.Edit(rig.Log, func(c *natsjs.StreamConfig) { c.MaxConsumers = -1 })
	requireDelivery(r)
	awaitNoProblems(r)
}

func TestEachPermissionThatWorkLacksIsNamedInTheStatus(t *testing.T) {
	subtests := newConcurrentSubtests(t)
	defer subtests.Wait()
	for _, each := range []struct{ denied, failure, permission string }{
		{"$KV.DELAYER_CONTROL.member.*", "cannot renew the lease", "$KV.DELAYER_CONTROL.>"},
		{"$KV.DELAYER_CONTROL.assignment", "the assignment cannot be", "$KV.DELAYER_CONTROL.>"},
		{"$JS.API.CONSUMER.CREATE.DELAYER_LOG.>", "cannot read stream DELAYER_LOG", "$JS.API.CONSUMER.CREATE.DELAYER_LOG.>"},
		{"$KV.DELAYER_CANCEL.barrier.*", "deliveries are paused", "$KV.DELAYER_CANCEL.>"},
		{"_DELAYER.*.rec", "deliveries are paused", "_DELAYER.>"},
		{"_DELAYER.*.body.>", "cannot write or read a checkpoint", "_DELAYER.>"},
		{"$JS.API.STREAM.PURGE.DELAYER_LOG", "cannot truncate the log", "$JS.API.STREAM.PURGE.DELAYER_LOG"},
		{"$JS.API.STREAM.PURGE.DELAYER_INDEX", "cannot delete old checkpoints", "$JS.API.STREAM.PURGE.DELAYER_INDEX"},
	} {
		subtests.run(each.denied, func(t *testing.T) {
			r := withLoginDenied(t, each.denied)
			s := r.Launch(r.Connect(r.URL, asLimited), sidecar.Config{Partitions: 1, TrimAfter: 100 * time.Millisecond})
			r.Eventually("the log exists", func() bool {
				_, err := r.JS.PublishMsg(r.Ctx(), rig.Msg("delay.a", "body", inHour))
				return err == nil
			})
			rig.Contains(t, s.AwaitLog(each.failure), "level=WARN")
			awaitProblemWith(r, each.failure, `allow it to publish to "`+each.permission+`"`)
		})
	}
}

func TestAReaderThatMayNotAnswerFlowControlNamesThePermission(t *testing.T) {
	t.Parallel()
	r := withLoginDenied(t, "$JS.FC.>")
	s := r.Sidecar(sidecar.Config{Partitions: 1}, asLimited)
	r.PublishAll(20, func(int) *nats.Msg { return rig.Msg("delay.a", strings.Repeat("x", 500<<10), inHour) })
	rig.Contains(t, s.AwaitLog("cannot read stream DELAYER_LOG"), "$JS.FC.>")
}

func TestAGroupThatMayNotPullNamesThePermission(t *testing.T) {
	t.Parallel()
	r := withLoginDenied(t, "$JS.API.CONSUMER.MSG.NEXT.>")
	r.Stream(jobs)
	consume := rig.Command(t, nil, "consume", "JOBS", "--group", "g", "-s", r.URL, "--user", "limited", "--password", "p")
	rig.Contains(t, rig.Spawn(t, consume).AwaitLog("cannot pull messages"), "$JS.API.CONSUMER.MSG.NEXT.JOBS.>")
}

func TestAnInstanceThatCannotJoinIsNamedByTheOthersAndTakesNoRequests(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 1})
	r.Publish("a", "body", inHour)
	r.AwaitStatus("the message is pending", func(status api.StatusReply) bool { return status.Pending == 1 })
	// This instance looks for the streams in a JetStream that is not there.
	r.Launch(r.Connect(r.URL), sidecar.Config{JSDomain: "nowhere"})
	awaitProblemWith(r, "cannot start", "check --js-domain")
	rig.Equal(t, "the pending messages", r.Status().Pending, 1)
}
