package e2e

import (
	"fmt"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// withAccount starts a server whose clients are in an account with these settings.
func withAccount(t *testing.T, settings string) *rig.Rig {
	t.Helper()
	return rig.New(t, func(o *server.Options) {
		rig.Must(0, o.ProcessConfigString("no_auth_user: u\naccounts {A: {users: [{user: u, password: p}]\n"+settings+"\n}}"))(t)
	})
}

func TestDoctorFindsTheAccountsLimitsBeforeTheFirstStart(t *testing.T) {
	t.Parallel()
	for limits, says := range map[string]string{
		"max_streams: 5":   "max_streams to 6",
		"max_consumers: 2": "max_consumers to 4",
		"max_file: 0":      "no file storage",
	} {
		r := withAccount(t, "jetstream: {"+limits+"}")
		doctorInProcess(r, r.URL).faults(1).has("fault", "limits", says)
	}

	r := withAccount(t, "jetstream: {max_file: 1MB}")
	r.Stream(natsjs.StreamConfig{Name: "BIG", Subjects: []string{"big"}, MaxBytes: 1 << 20})
	doctorInProcess(r, r.URL).faults(1).has("fault", "limits", "reserve all")
	rig.Must(r.JS.Publish(r.Ctx(), "big", make([]byte, 900<<10)))(t)
	doctorInProcess(r, r.URL).faults(1).has("fault", "limits", "nearly full", "max_file")

	r = withAccount(t, "jetstream: {max_streams: 6, max_consumers: 3, max_mem: 0, max_file: 10MB}")
	doctorInProcess(r, r.URL).faults(0).has("ok", "limits", "of 10 MiB")
	r.Sidecar(sidecar.Config{})
	doctorInProcess(r, r.URL).faults(0).has("warning", "limits", "KV_DELAYER_CONTROL may have 3 consumers and has 2")
}

func TestDoctorFindsAStreamNearItsOwnLimits(t *testing.T) {
	r, s := running(t)
	s.Stop()
	for range 4 {
		rig.Must(r.JS.Publish(r.Ctx(), "delayer.dead.a", nil))(t)
	}
	r.Edit("DELAYER_DEAD", func(c *natsjs.StreamConfig) { c.MaxMsgs = 5 })
	r.Edit(rig.Index, func(c *natsjs.StreamConfig) { c.MaxBytes = int64(r.State(rig.Index).Bytes) + 1 })
	r.Edit(rig.Log, func(c *natsjs.StreamConfig) { c.MaxConsumers = 1 })
	d := doctorInProcess(r, r.URL).faults(4)
	ran := runFix(t, d.has("fault", "limits", "nats stream edit DELAYER_DEAD --max-msgs=10").Command)
	runFix(t, d.has("fault", "limits", "nats stream edit DELAYER_INDEX --max-bytes=").Command)
	runFix(t, d.has("fault", "limits", "nats stream edit DELAYER_LOG --max-consumers=").Command)
	if ran {
		doctorInProcess(r, r.URL).has("ok", "limits")
	}
}

func TestDoctorReadsTheLimitsOfTheTierThatTheReplicasFallIn(t *testing.T) {
	t.Parallel()
	r, token, seed := underOperator(t, func(limits *jwt.OperatorLimits) {
		limits.JetStreamTieredLimits = jwt.JetStreamTieredLimits{"R1": {DiskStorage: 1 << 30, Streams: 4}}
	})
	login := []string{"--jwt", token, "--seed", string(seed)}
	doctorCommand(r, login...).faults(1).has("fault", "limits", "max_streams to 6")
	doctorCommand(r, append(login, "--replicas", "3")...).faults(1).has("fault", "replicas", "tier R3")
}

func TestDoctorFindsReplicasThatAreUnavailableOrAreTooFew(t *testing.T) {
	r := bare(t)
	doctorCommand(r, "--replicas", "3").faults(1).has("fault", "replicas", "need a cluster")

	// Clustered JetStream needs a route from the start. So the two servers are given a route to a
	// third, which has no JetStream.
	seed := rig.New(t, func(o *server.Options) {
		o.JetStream = false
		o.Cluster = server.ClusterOpts{Name: "c", Host: "127.0.0.1", Port: server.RANDOM_PORT}
	})
	for i := range 2 {
		r = rig.New(t, func(o *server.Options) {
			o.ServerName = fmt.Sprint("n", i)
			o.Cluster = server.ClusterOpts{Name: "c", Host: "127.0.0.1", Port: server.RANDOM_PORT}
			o.Routes = server.RoutesFromStr("nats://" + seed.Server.ClusterAddr().String())
		})
	}
	r.Eventually("the cluster has a leader", r.Server.JetStreamIsCurrent)
	r.Sidecar(sidecar.Config{Replicas: 2, Partitions: 1})
	doctorInProcess(r, r.URL).faults(0).has("ok", "replicas", "the log has 2")
	doctorCommand(r, "--replicas", "5").has("warning", "replicas", "shows 3 servers")

	for _, name := range []string{rig.Pages, "DELAYER_DEAD"} {
		r.Edit(name, func(c *natsjs.StreamConfig) { c.Replicas = 1 })
	}
	d := doctorInProcess(r, r.URL).faults(1)
	d.has("fault", "streams", "nats stream edit DELAYER_PAGES --replicas=2")
	d.has("warning", "streams", "nats stream edit DELAYER_DEAD --replicas=2")
}
