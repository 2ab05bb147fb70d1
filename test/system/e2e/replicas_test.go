package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const fewReplicas = "fewer than 3 replicas"

// growingCluster is a cluster in the domain "hub", to which a test adds servers.
type growingCluster struct {
	t *testing.T
	// seed has no JetStream. It is there because clustered JetStream needs a route from the start.
	seed  *rig.Rig
	nodes []*rig.Rig
}

func newGrowingCluster(t *testing.T, size int) *growingCluster {
	t.Helper()
	c := &growingCluster{t: t}
	c.seed = rig.New(t, func(o *server.Options) {
		o.JetStream = false
		o.Cluster = server.ClusterOpts{Name: "c", Host: "127.0.0.1", Port: server.RANDOM_PORT}
	})
	for range size {
		c.add()
	}
	c.awaitPeers()
	return c
}

func (c *growingCluster) add() {
	c.nodes = append(c.nodes, rig.New(c.t, func(o *server.Options) {
		o.ServerName = fmt.Sprint("n", len(c.nodes))
		o.JetStreamDomain = "hub"
		o.LeafNode = server.LeafNodeOpts{Host: "127.0.0.1", Port: rig.FreePort(c.t)}
		o.Cluster = server.ClusterOpts{Name: "c", Host: "127.0.0.1", Port: server.RANDOM_PORT}
		o.Routes = server.RoutesFromStr("nats://" + c.seed.Server.ClusterAddr().String())
	}))
}

func (c *growingCluster) awaitPeers() {
	c.seed.Eventually("the cluster's leader knows every server", func() bool {
		for _, node := range c.nodes {
			if len(node.Server.JetStreamClusterPeers()) == len(c.nodes) {
				return true
			}
		}
		return false
	})
}

// requireReplicas requires that each of a deployment's streams and buckets has this many replicas.
func requireReplicas(r *rig.Rig, name string, want int) {
	r.T.Helper()
	for _, format := range []string{"%s_LOG", "%s_PAGES", "%s_INDEX", "%s_DEAD", "KV_%s_CANCEL", "KV_%s_CONTROL"} {
		stream := fmt.Sprintf(format, name)
		rig.Equal(r.T, "the replicas of "+stream, r.Open(stream).CachedInfo().Config.Replicas, want)
	}
}

func TestANewDeploymentOnAClusterGetsThreeReplicasAndAnOldOneKeepsItsOwn(t *testing.T) {
	t.Parallel()
	r := newGrowingCluster(t, 3).nodes[0]
	doctorInProcess(r, r.URL).has("ok", "replicas", "enough servers for 3")

	// The sidecar is on a leaf node, which shows nothing of the cluster.
	leaf := rig.New(t, func(o *server.Options) {
		o.JetStream = false
		hub := server.RoutesFromStr(fmt.Sprint("nats://127.0.0.1:", r.Options.LeafNode.Port))
		o.LeafNode.Remotes = []*server.RemoteLeafOpts{{URLs: hub}}
	})
	awaitLink(r, leaf)
	fresh := leaf.Sidecar(sidecar.Config{Name: "NEW", Prefix: "later", Partitions: 1, JSDomain: "hub"})
	requireReplicas(r, "NEW", 3)
	rig.Equal(t, "whether it warns", strings.Contains(fresh.String(), fewReplicas), false)
	fresh.Stop()

	r.Sidecar(sidecar.Config{Partitions: 1, Replicas: 1}).Stop()
	rig.Must(0, r.JS.DeleteStream(r.Ctx(), "DELAYER_DEAD"))(t)
	r.Sidecar(sidecar.Config{}).AwaitLog(fewReplicas)
	requireReplicas(r, "DELAYER", 1)
	doctorInProcess(r, r.URL).has("warning", "replicas", "1 replica on a cluster", "DELAYER_LOG --replicas=3")

	single := jobs
	single.Replicas = 1
	r.Stream(single)
	rig.Spawn(t, rig.Command(t, nil, "consume", "JOBS", "--group", "g", "-s", r.URL)).AwaitLog("msg=consuming")
	rig.Equal(t, "the replicas of the groups' bucket", r.Open("KV_DELAYER_GROUPS").CachedInfo().Config.Replicas, 3)
}

func TestASmallClusterIsWaitedForAndThenGivesWhatItCan(t *testing.T) {
	t.Parallel()
	cluster := newGrowingCluster(t, 2)
	r := cluster.nodes[0]
	config := natsjs.StreamConfig{Name: "IMPATIENT"}
	var stream natsjs.Stream
	r.Eventually("the stream is created", func() bool {
		ctx, stop := context.WithTimeout(r.Ctx(), 10*time.Second)
		defer stop()
		stream, _ = provision.OpenReplicated(ctx, r.JS, config, time.Second, slog.New(slog.DiscardHandler))
		return stream != nil
	})
	rig.Equal(t, "replicas on two servers", stream.CachedInfo().Config.Replicas, 2)

	// A bucket that was made by hand does not decide the deployment's number.
	rig.Must(r.JS.CreateKeyValue(r.Ctx(), natsjs.KeyValueConfig{Bucket: "DELAYER_CANCEL"}))(t)
	s := r.Launch(r.Connect(r.URL), sidecar.Config{Partitions: 1})
	s.AwaitLog("waiting for the cluster to have enough servers")
	cluster.add()
	rig.Contains(t, s.AwaitLog("less durable"), "[KV_DELAYER_CANCEL]")
	rig.Equal(t, "replicas with a late third server", r.Open(rig.Log).CachedInfo().Config.Replicas, 3)
}

func TestAnAccountThatAllowsOnlyOneReplicaGetsOne(t *testing.T) {
	t.Parallel()
	r, token, seed := underOperator(t, func(limits *jwt.OperatorLimits) {
		limits.JetStreamTieredLimits = jwt.JetStreamTieredLimits{"R1": {DiskStorage: 1 << 30, Streams: -1, Consumer: -1}}
	})
	s := r.Sidecar(sidecar.Config{Partitions: 1}, nats.UserJWTAndSeed(token, string(seed)))
	rig.Contains(t, s.AwaitLog("asking for fewer replicas"), "tiered limit")
	requireReplicas(r, "DELAYER", 1)
}

func TestASingleServerGetsOneReplicaWithoutAWarning(t *testing.T) {
	hub, leaf := hubAndLeaf(t, asPrinted, nil)
	for i, r := range []*rig.Rig{hub, leaf} {
		name := fmt.Sprint("D", i)
		s := r.Sidecar(sidecar.Config{Name: name, Prefix: fmt.Sprint("p", i), Partitions: 1})
		requireReplicas(r, name, 1)
		rig.Equal(t, "whether the log mentions replicas", strings.Contains(s.String(), "replicas"), false)
	}
}
