package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const oneMiB = 1 << 20

var ownStreamNames = []string{rig.Log, rig.Pages, rig.Index, "DELAYER_DEAD", "KV_DELAYER_CANCEL", "KV_DELAYER_CONTROL"}

// requireLimitsFill requires that each stream has a limit, and that together they take nearly all of size.
func requireLimitsFill(r *rig.Rig, size int64, more ...string) {
	r.T.Helper()
	var sum int64
	for _, name := range append(more, ownStreamNames...) {
		limit := r.Open(name).CachedInfo().Config.MaxBytes
		rig.Equal(r.T, "whether "+name+" has a limit", limit > 0, true)
		sum += limit
	}
	if sum > size || sum < size/100*98 {
		r.T.Fatalf("the limits add up to %d, and --max-bytes is %d", sum, size)
	}
}

// requireGroupConsumes requires that "delayer consume" gets a message of the stream JOBS.
func requireGroupConsumes(r *rig.Rig, login ...string) {
	r.T.Helper()
	publishJob(r, "a job")
	args := append([]string{"consume", "JOBS", "--group", "g", "--count", "1"}, login...)
	rig.Contains(r.T, r.CLI(0, args...), "a job")
}

func TestAnAccountThatRequiresMaxBytesRunsWithTheFlag(t *testing.T) {
	t.Parallel()
	r := withAccount(t, "jetstream: {max_file: 120MB, max_mem: 0, max_bytes_required: true, max_ack_pending: 1}")
	rig.Contains(t, failureOf(r, sidecar.Config{}), "give --max-bytes")
	doctorInProcess(r, r.URL).faults(1).has("fault", "limits", "requires max_bytes", "delayer serve --max-bytes=60MiB")
	doctorCommand(r, "--max-bytes", "60MiB").faults(0)

	r.Serve("--max-bytes", "60 mib").AwaitLog("msg=dispatching")
	requireDelivery(r)
	doctorInProcess(r, r.URL).faults(0)

	limited := jobs
	limited.MaxBytes = oneMiB
	r.Stream(limited)
	requireGroupConsumes(r)
	requireLimitsFill(r, 60*oneMiB, "KV_DELAYER_GROUPS")
}

func TestAMaxBytesThatTheAccountRefusesIsNamedAndALowerOneThenRuns(t *testing.T) {
	t.Parallel()
	for limits, fix := range map[string]string{
		"max_file: 100MB":             "the account's max_file",
		"disk_max_stream_bytes: 30MB": "disk_max_stream_bytes",
	} {
		r := withAccount(t, "jetstream: {"+limits+"}")
		doctorCommand(r, "--max-bytes", "200MiB").faults(1).has("fault", "limits", "delayer serve --max-bytes=")
		rig.Contains(t, failureOf(r, sidecar.Config{MaxBytes: 200 * oneMiB}), "lower --max-bytes", fix)

		// The streams that the first try has left behind are too large.
		r.Sidecar(sidecar.Config{MaxBytes: 50 * oneMiB})
		requireLimitsFill(r, 50*oneMiB)
	}
}

func TestMaxBytesIsAppliedToADeploymentThatExists(t *testing.T) {
	r := bare(t)
	r.SkipsBallast = false
	s := r.Sidecar(sidecar.Config{})
	r.Publish("a", "kept", inHour, "Delayer-Id:a")
	r.AwaitState("a", "a", "pending")

	r.Eventually("there is ballast", func() bool { return r.State("KV_DELAYER_CONTROL").Bytes > oneMiB })

	// While another instance may write, no limit is lowered.
	second := r.Sidecar(sidecar.Config{MaxBytes: 32 * oneMiB})
	second.AwaitLog("--max-bytes is not in force")
	awaitProblemWith(r, "DELAYER_LOG has no limit in place of", "stop every sidecar")
	doctorCommand(r, "--max-bytes", "32MiB").faults(1).has("fault", "limits", "provision --apply")
	rig.Equal(t, "the limit of the pages", r.Open(rig.Pages).CachedInfo().Config.MaxBytes, -1)
	second.Stop()
	s.Stop()
	r.Eventually("the consumers are gone", func() bool { return r.State("KV_DELAYER_CONTROL").Consumers == 0 })

	r.Sidecar(sidecar.Config{MaxBytes: 32 * oneMiB})
	requireLimitsFill(r, 32*oneMiB)
	rig.Equal(t, "what full dead letters discard", r.Open("DELAYER_DEAD").CachedInfo().Config.Discard, natsjs.DiscardOld)
	requireDelivery(r)
	r.AwaitState("a", "a", "pending")

	r.Sidecar(sidecar.Config{MaxBytes: 64 * oneMiB})
	requireLimitsFill(r, 64*oneMiB)
}

func TestNoLimitIsLoweredNearWhatAStreamHolds(t *testing.T) {
	r := bare(t)
	r.CLI(0, "provision", "--apply")
	const count = 30
	r.PublishAll(count, func(int) *nats.Msg { return rig.Msg("delay.a", strings.Repeat("x", 100<<10), inHour) })
	rig.Contains(t, r.CLI(1, "provision", "--apply", "--max-bytes", "16MiB"), "the share of DELAYER_LOG is twice what it holds")
	rig.Equal(t, "the messages in the log", r.State(rig.Log).Msgs, count)
}

func TestALoginThatMayNotRaiseTheLimitsRunsAndNamesTheCommand(t *testing.T) {
	t.Parallel()
	r := withLoginDenied(t, "$JS.API.STREAM.UPDATE.>")
	r.CLI(0, "provision", "--apply", "--max-bytes", "16MiB")
	r.Sidecar(sidecar.Config{MaxBytes: 32 * oneMiB}, asLimited)
	awaitProblemWith(r, "do not match --max-bytes 32 MiB", "delayer provision --apply")

	rig.Contains(t, r.CLI(0, "provision", "--apply", "--max-bytes", "32MiB"), "updated")
	awaitNoProblems(r)
}

func TestAnAdministratorsOwnDivisionOfMaxBytesIsKept(t *testing.T) {
	r := bare(t)
	r.CLI(0, "provision", "--apply", "--max-bytes", "32MiB")
	r.Edit(rig.Pages, func(c *natsjs.StreamConfig) { c.MaxBytes -= oneMiB })
	r.Edit(rig.Log, func(c *natsjs.StreamConfig) { c.MaxBytes += oneMiB })
	before := r.Open(rig.Log).CachedInfo().Config.MaxBytes
	r.Sidecar(sidecar.Config{MaxBytes: 32 * oneMiB})
	rig.Equal(t, "the limit of the log", r.Open(rig.Log).CachedInfo().Config.MaxBytes, before)
	awaitNoProblems(r)
}

func TestALogsLimitOnUnacknowledgedMessagesDoesNotStopItsReaders(t *testing.T) {
	r := bare(t)
	r.CLI(0, "provision", "--apply")
	r.Edit(rig.Log, func(c *natsjs.StreamConfig) { c.ConsumerLimits.MaxAckPending = 1 })
	r.Sidecar(sidecar.Config{})
	requireDelivery(r)
}

func TestAGroupWithTooFewConsumersNamesTheLimit(t *testing.T) {
	t.Parallel()
	r := withAccount(t, "jetstream: {max_consumers: 1}")
	r.Stream(jobs)
	rig.Contains(t, r.CLI(1, "consume", "JOBS", "--group", "g"), "raise max_consumers")
}

// clusterUnderOperator starts three servers whose one account has these limits, and returns one of them.
func clusterUnderOperator(t *testing.T, limit func(*jwt.OperatorLimits)) (_ *rig.Rig, token, seed string) {
	t.Helper()
	template, token, seedBytes := underOperator(t, limit)
	start := func(configure func(*server.Options)) *rig.Rig {
		return rig.New(t, func(o *server.Options) {
			o.TrustedKeys = template.Options.TrustedKeys
			o.AccountResolver = template.Options.AccountResolver
			o.SystemAccount = template.Options.SystemAccount
			o.Cluster = server.ClusterOpts{Name: "c", Host: "127.0.0.1", Port: server.RANDOM_PORT}
			configure(o)
		}, nats.UserJWTAndSeed(token, string(seedBytes)))
	}
	cluster := &growingCluster{t: t, seed: start(func(o *server.Options) { o.JetStream = false })}
	for i := range 3 {
		cluster.nodes = append(cluster.nodes, start(func(o *server.Options) {
			o.ServerName = fmt.Sprint("n", i)
			o.Routes = server.RoutesFromStr("nats://" + cluster.seed.Server.ClusterAddr().String())
		}))
	}
	cluster.awaitPeers()
	return cluster.nodes[0], token, string(seedBytes)
}

func TestAnAccountWithOnlyAnR3TierRunsWithSourcesAndGroups(t *testing.T) {
	t.Parallel()
	r, token, seed := clusterUnderOperator(t, func(limits *jwt.OperatorLimits) {
		limits.JetStreamTieredLimits = jwt.JetStreamTieredLimits{
			"R3": {DiskStorage: 100 * oneMiB, Streams: -1, Consumer: -1, MaxBytesRequired: true},
		}
	})
	login := nats.UserJWTAndSeed(token, seed)
	for _, config := range []natsjs.StreamConfig{events, jobs} {
		config.Replicas = 3
		config.MaxBytes = oneMiB
		r.Stream(config)
	}
	config := sidecar.Config{Partitions: 2, MaxBytes: 64 * oneMiB}
	if hasSources {
		config.Sources = []sidecar.Source{{Stream: "EVENTS", Filter: "later.>", Target: "due.>", Delay: time.Millisecond}}
	}
	r.Sidecar(config, login)
	requireReplicas(r, "DELAYER", 3)
	requireDelivery(r)
	if hasSources {
		inbox := r.Listen("due.a")
		// The server cannot copy in such an account, so the sidecar fetches every message.
		const count = 2000
		r.PublishAll(count, func(i int) *nats.Msg { return rig.Msg("later.a", fmt.Sprint(i)) })
		for i := range count {
			inbox.Expect(fmt.Sprint(i))
		}
	}
	requireGroupConsumes(r, "--jwt", token, "--seed", seed)
	awaitNoProblems(r)
	doctorInProcess(r, r.URL, login).faults(0)
}

func TestAnAccountWithoutTiersCountsEachReplicaAndTheErrorSaysSo(t *testing.T) {
	t.Parallel()
	r, token, seed := clusterUnderOperator(t, func(limits *jwt.OperatorLimits) {
		limits.JetStreamLimits = jwt.JetStreamLimits{DiskStorage: 100 * oneMiB, Streams: -1, Consumer: -1}
	})
	flags := []string{"--jwt", token, "--seed", seed, "--max-bytes"}
	doctorCommand(r, append(flags, "64MiB")...).has("fault", "limits", "33 MiB left for streams with 3 replicas")
	rig.Contains(t, r.CLI(1, append(append([]string{"provision", "--apply"}, flags...), "64MiB")...), "once for each replica")
	r.CLI(0, append(append([]string{"provision", "--apply"}, flags...), "32MiB")...)
	requireReplicas(r, "DELAYER", 3)
}
