//go:build unix

package chaos

import (
	"context"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

var orderCount = flag.Int("orders", 10_000, "how many orders the test of sources publishes, besides refunds and cancels")

// roundTime is how long the publishers take for the orders of one step, unless a fault holds them up.
const roundTime = time.Second

// TestSourcesTakeEachMessageOnceThroughFaultsAndChanges publishes to two origins in rounds. In each
// round it takes one step: a fault, a change of a source, or a restore. The seed chooses the order of
// the steps, the moment of each, and the steps before which the log is truncated.
func TestSourcesTakeEachMessageOnceThroughFaultsAndChanges(t *testing.T) {
	t.Parallel()
	t.Logf("to repeat these steps, pass -seed %d -orders %d", *seed, *orderCount)
	s := newSourceScenario(t)
	defer s.shop.stop()

	// The first round is in the origins before they have a source.
	steps := s.shuffledSteps()
	perRound := *orderCount / (len(steps) + 1)
	s.shop.startRound(perRound)
	s.shop.awaitRound()
	s.changeRefunds(europe)

	for _, step := range steps {
		s.take(step, perRound)
	}
	// An order whose publish was not acknowledged may not be in its origin, so another takes its place.
	for s.shop.acknowledged() < *orderCount {
		s.shop.startRound(*orderCount - s.shop.acknowledged())
		s.shop.awaitRound()
	}
	s.shop.awaitCancels()

	s.note("auditing")
	s.awaitTaken(ordersOrigin)
	s.awaitTaken(refundsOrigin)
	auditSources(s.cluster, s.shop.answers, s.refundPeriods)
}

// sourceSetup is the part of the sources that the test changes.
type sourceSetup struct {
	// orderRegions and refundRegions are a token of each filter: europe or everywhere.
	orderRegions, refundRegions string
	// lane is a token of the orders' target.
	lane string
}

// everywhere is the wide value of a filter's region.
const everywhere = "*"

// flags returns the --source flags. The orders have start=first, so a wide filter must catch up on all
// that a narrow one left out. The refunds have start=new, so it must not.
func (s sourceSetup) flags() []string {
	// The two filters for payments cover the same subjects, so the change between them must lose none.
	payments := "ORDERS:orders.paid.*.*.*=target.*.*.*"
	if s.orderRegions == everywhere {
		payments = "ORDERS:orders.paid.>=target.>"
	}
	return []string{
		"--source", fmt.Sprintf("ORDERS:orders.placed.%[1]s.*=target.%[2]s.%[1]s.* delay=%[3]v id-header=Order-Id start=first",
			s.orderRegions, s.lane, sourceDelay),
		"--source", payments + " cancel hold=1h id-field=id start=first",
		"--source", fmt.Sprintf("REFUNDS:refunds.placed.%[1]s.*=target.refund.%[1]s.* delay=%[2]v id-field=id",
			s.refundRegions, sourceDelay),
	}
}

// sourceStep is one fault or change.
type sourceStep struct {
	name string
	take func()
	// afterTruncation makes the step begin on a log that holds no sourced message, so that the server
	// cannot tell from the log how far it has read.
	afterTruncation bool
	// moment is how long after the start of its round the step begins.
	moment time.Duration
}

// sourceScenario takes the steps of the test of sources. It belongs to the test's goroutine.
type sourceScenario struct {
	*cluster
	shop    *shop
	random  *rand.Rand
	started time.Time
	natsCLI string

	setup sourceSetup
	// baseArgs has each sidecar's arguments without the sources.
	baseArgs [clusterSize][]string
	// refundPeriods says which refunds had to be taken, in order of sequence.
	refundPeriods []period
}

func newSourceScenario(t *testing.T) *sourceScenario {
	natsCLI := rig.Tool(t, rig.Must(filepath.Abs("../../../bin/nats"))(t)) // "make test" installs it.
	c := newCluster(t, "--trim-after", "500ms", "--partitions", "4", "--log-level", "debug")
	for _, o := range []origin{ordersOrigin, refundsOrigin} {
		config := natsjs.StreamConfig{Name: o.stream, Subjects: []string{o.root + ".>"}, Replicas: clusterSize}
		c.retry("stream "+o.stream+" is created", func(ctx context.Context) error {
			_, err := c.js.CreateStream(ctx, config)
			return err
		})
	}
	s := &sourceScenario{
		cluster: c,
		shop:    newShop(c, *seed),
		random:  rand.New(rand.NewPCG(*seed, math.MaxUint64)),
		started: time.Now(),
		natsCLI: natsCLI,
		setup:   sourceSetup{orderRegions: europe, lane: lanes[0]},
	}
	for i, sidecar := range c.sidecars {
		s.baseArgs[i] = sidecar.args
	}
	return s
}

func (s *sourceScenario) shuffledSteps() []sourceStep {
	steps := []sourceStep{
		{name: "the log's leader steps down", take: func() { s.stepDown(rig.Log) }},
		{name: "the orders' leader steps down", take: func() { s.stepDown(ordersOrigin.stream) }},
		{name: "the refunds' leader steps down", take: func() { s.stepDown(refundsOrigin.stream) }},
		{name: "the log's leader is killed", take: func() { s.killLeader(rig.Log) }},
		{name: "the orders' leader is killed", take: func() { s.killLeader(ordersOrigin.stream) }},
		{name: "the orders' target changes", take: s.switchLane},
		{name: "the streams are backed up and restored", take: s.backUpAndRestore},
	}
	// Each filter is widened, narrowed and widened again. So the last one covers every order.
	for range 3 {
		steps = append(steps,
			sourceStep{name: "the orders' filter changes", take: s.switchOrderRegions},
			sourceStep{name: "the refunds' filter changes", take: s.switchRefundRegions})
	}

	const truncations = 4
	for _, i := range s.random.Perm(len(steps))[:truncations] {
		steps[i].afterTruncation = true
	}
	for i := range steps {
		steps[i].moment = time.Duration(s.random.Int64N(int64(roundTime)))
	}
	s.random.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
	return steps
}

// take takes a step, and publishes a round of orders.
func (s *sourceScenario) take(step sourceStep, orders int) {
	if step.afterTruncation {
		s.note("the log is truncated")
		s.awaitTruncated()
		s.note(step.name)
		step.take()
		s.shop.startRound(orders)
	} else {
		s.shop.startRound(orders)
		rig.SleepUntil(time.Now().Add(step.moment))
		s.note(step.name)
		step.take()
	}
	s.shop.awaitRound()
}

// note logs what the test does next, with the time of day that the processes' logs have too.
func (s *sourceScenario) note(what string) {
	s.t.Helper()
	s.t.Logf("%s, after %4.1f s: %s", timeOfDay(time.Now().UnixNano()), time.Since(s.started).Seconds(), what)
}

// awaitTruncated waits until the log holds no message of a publisher or a source.
func (s *sourceScenario) awaitTruncated() {
	s.retry("the log is truncated", func(ctx context.Context) error {
		entry, err := follow.Get(ctx, s.js, rig.Log, follow.Query{Seq: 1, NextOn: "_DELAYER.*.in.>"})
		if err != nil || entry.Seq == 0 {
			return err
		}
		// An idle partition keeps its last few messages until the log has grown, so append an entry
		// that has no effect.
		_, _ = s.js.PublishMsg(ctx, nats.NewMsg("_DELAYER.0.all"))
		return fmt.Errorf("entry %d is still there", entry.Seq)
	})
}

// leaderOf waits until a stream is led by a server other than the one named, and returns its name.
func (s *sourceScenario) leaderOf(stream, except string) string {
	var leader string
	s.retry("stream "+stream+" has a new leader", func(ctx context.Context) error {
		ctx, stop := context.WithTimeout(ctx, 500*time.Millisecond)
		defer stop()
		info, err := follow.Info(ctx, s.js, stream)
		if err != nil {
			return err
		}
		leader = info.Cluster.Leader
		if leader == "" || leader == except {
			return fmt.Errorf("its leader is %q", leader)
		}
		return nil
	})
	return leader
}

// stepDown returns once a stream has another leader.
func (s *sourceScenario) stepDown(stream string) {
	before := s.leaderOf(stream, "")
	s.retry("the leader of "+stream+" steps down", func(ctx context.Context) error {
		if _, err := s.conn.RequestWithContext(ctx, "$JS.API.STREAM.LEADER.STEPDOWN."+stream, nil); err != nil {
			return err
		}
		if s.leaderOf(stream, "") == before {
			return fmt.Errorf("%s is still the leader", before)
		}
		return nil
	})
}

// killLeader kills the server that leads a stream, and starts it again once another has taken over.
func (s *sourceScenario) killLeader(stream string) {
	s.awaitReplicas()
	leader := s.leaderOf(stream, "")
	server := s.servers[slices.IndexFunc(s.servers[:], func(p *process) bool { return p.name == leader })]
	server.stop(syscall.SIGKILL)
	s.leaderOf(stream, leader)
	server.start()
}

func (s *sourceScenario) switchLane() {
	s.setup.lane = otherOf(s.setup.lane, lanes[0], lanes[1])
	s.restartWithSetup()
}

func (s *sourceScenario) switchOrderRegions() {
	s.setup.orderRegions = otherOf(s.setup.orderRegions, europe, everywhere)
	s.restartWithSetup()
}

func (s *sourceScenario) switchRefundRegions() {
	s.changeRefunds(otherOf(s.setup.refundRegions, europe, everywhere))
}

func otherOf(value, a, b string) string {
	if value == a {
		return b
	}
	return a
}

// changeRefunds gives the refunds' source a filter. The change takes effect at some moment between
// two sequences of the origin, so it notes those for the audit.
func (s *sourceScenario) changeRefunds(regions string) {
	var before uint64
	if s.setup.refundRegions == everywhere {
		// A refund that the wide filter has not reached by the change need not be taken.
		before = s.awaitTaken(refundsOrigin)
	} else {
		before = s.markSequence(refundsOrigin)
	}
	changing := period{after: before, regions: regions, earlierRegions: s.setup.refundRegions}

	s.setup.refundRegions = regions
	s.restartWithSetup()
	changed := period{after: s.markSequence(refundsOrigin), regions: regions, earlierRegions: regions}
	s.refundPeriods = append(s.refundPeriods, changing, changed)
}

// markSequence stores an unrelated message in an origin, and returns its sequence.
func (s *sourceScenario) markSequence(o origin) uint64 {
	return s.publish("stream "+o.stream+" stores a message", nats.NewMsg(o.unrelatedSubject()))
}

// awaitTaken publishes one more order to an origin, waits for its delivery, and returns its sequence.
// The server copies in order, so by then it has copied all that came before.
func (s *sourceScenario) awaitTaken(o origin) uint64 {
	var marker order
	var seq uint64
	s.retry("stream "+o.stream+" stores a marker", func(ctx context.Context) error {
		// An attempt that fails may be stored all the same, so each has an ID of its own.
		marker = order{ID: s.shop.nextID(), Region: europe, Shard: "marker-" + o.root, Plan: kept}
		msg := marker.placedIn(o)
		msg.Header.Set("Delayer-In", "0s")
		ack, err := s.js.PublishMsg(ctx, msg)
		if err == nil {
			seq = ack.Sequence
		}
		return err
	})
	s.retry("the marker of "+o.stream+" is delivered", func(ctx context.Context) error {
		query := follow.Query{Seq: 1, NextOn: marker.target("*")}
		for {
			msg, err := follow.Get(ctx, s.js, targetStream, query)
			switch {
			case err != nil:
				return err
			case msg.Seq == 0:
				return fmt.Errorf("%+v, at sequence %d, is not in the target", marker, seq)
			case slices.Equal(msg.Data, marker.body()):
				return nil
			}
			query.Seq = msg.Seq + 1
		}
	})
	return seq
}

// restartWithSetup restarts one sidecar with the current setup, and waits until its sources are in
// force. The other sidecars get the same flags whenever they next start.
func (s *sourceScenario) restartWithSetup() {
	for i, sidecar := range s.sidecars {
		sidecar.args = slices.Concat(s.baseArgs[i], s.setup.flags())
	}
	sidecar := s.sidecars[s.random.IntN(clusterSize)]
	sidecar.stop(syscall.SIGTERM)
	sidecar.start()

	wanted := []string{
		"target." + s.setup.lane + "." + s.setup.orderRegions + ".*",
		"target.refund." + s.setup.refundRegions + ".*",
	}
	s.retry("the sources are in force", func(ctx context.Context) error {
		status, err := api.Call[api.StatusReply](ctx, s.conn, "delayer.api.status", struct{}{})
		if err != nil {
			return err
		}
		for _, target := range wanted {
			if !slices.ContainsFunc(status.Sources, func(source api.Source) bool { return source.Target == target }) {
				return fmt.Errorf("none of %+v has the target %s", status.Sources, target)
			}
		}
		return nil
	})
}

// backUpAndRestore follows the manual. It stops the sidecars, backs up delayer's streams, deletes and
// restores them, and starts the sidecars. The origins and the target stay as they are.
func (s *sourceScenario) backUpAndRestore() {
	backup := filepath.Join(s.dir, "backup")

	s.awaitReplicas()
	for _, sidecar := range s.sidecars {
		sidecar.stop(syscall.SIGTERM)
	}
	for _, stream := range rig.OwnStreams {
		rig.Must(0, s.runNatsCLI("stream", "backup", "--no-consumers", stream, filepath.Join(backup, stream)))(s.t)
	}
	for _, stream := range rig.OwnStreams {
		rig.Must(0, s.js.DeleteStream(s.t.Context(), stream))(s.t)
	}
	for _, stream := range slices.Sorted(slices.Values(rig.OwnStreams)) {
		s.restoreStream(stream, filepath.Join(backup, stream))
	}
	for _, sidecar := range s.sidecars {
		sidecar.start()
	}
	// A sidecar that started later than the next change of the sources would undo that change.
	s.retry("every sidecar has joined", func(ctx context.Context) error {
		status, err := api.Call[api.StatusReply](ctx, s.conn, "delayer.api.status", struct{}{})
		if err == nil && len(status.Instances) < clusterSize {
			return fmt.Errorf("the instances are %+v", status.Instances)
		}
		return err
	})
}

// restoreStream restores a stream from a directory. In a cluster, the first chunk can be sent before the
// subscription for it has reached the client's server. The restore then fails, and must be started over.
func (s *sourceScenario) restoreStream(stream, dir string) {
	s.retry("stream "+stream+" is restored", func(context.Context) error {
		err := s.runNatsCLI("stream", "restore", dir)
		if err != nil {
			_ = s.js.DeleteStream(s.t.Context(), stream) // If this fails, so does the next attempt.
		}
		return err
	})
}

func (s *sourceScenario) runNatsCLI(args ...string) error {
	args = append(args, "--no-context", "--server", s.serverAddresses[0], "--timeout", rig.Timeout.String())
	output, err := exec.CommandContext(s.t.Context(), s.natsCLI, args...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("nats %q: %w\n%s", args, err, output)
	}
	return nil
}
