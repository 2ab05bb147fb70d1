package e2e

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// splittableCluster is three servers, of which one can be cut off from the other two.
type splittableCluster struct {
	alone, majority *rig.Rig
	links           []*rig.Proxy
}

func newSplittableCluster(t *testing.T) *splittableCluster {
	t.Helper()
	ports := []int{rig.FreePort(t), rig.FreePort(t), rig.FreePort(t)}
	route := func(port int) string { return fmt.Sprint("nats://127.0.0.1:", port) }
	c := &splittableCluster{}
	var links []string
	for _, port := range ports[:2] {
		link := (&rig.Rig{T: t}).ProxyTo(fmt.Sprint("127.0.0.1:", port))
		c.links = append(c.links, link)
		links = append(links, link.URL)
	}
	// Each server announces a port that hangs up, so the routes below are the only ones.
	deadEnd := (&rig.Rig{T: t}).ProxyTo(fmt.Sprint("127.0.0.1:", ports[0]))
	deadEnd.Sever()
	closed := strings.TrimPrefix(deadEnd.URL, "nats://")
	start := func(name string, port int, routes ...string) *rig.Rig {
		return rig.New(t, func(o *server.Options) {
			o.ServerName = name
			o.Cluster = server.ClusterOpts{Name: "c", Host: "127.0.0.1", Port: port, Advertise: closed, PoolSize: -1}
			o.Cluster.Compression.Mode = server.CompressionOff
			o.Routes = server.RoutesFromStr(strings.Join(routes, ","))
		}, nats.IgnoreDiscoveredServers())
	}
	c.majority = start("a", ports[0], route(ports[1]))
	start("b", ports[1], route(ports[0]))
	c.alone = start("alone", ports[2], links...)
	return c
}

// leadAlone makes the server that can be cut off the leader of a stream.
func (c *splittableCluster) leadAlone(stream string) {
	r := c.alone
	r.Eventually("the server leads "+stream, func() bool {
		if r.Server.JetStreamIsStreamLeader(server.DEFAULT_GLOBAL_ACCOUNT, stream) {
			return true
		}
		placement := []byte(`{"placement":{"preferred":"alone"}}`)
		_, _ = r.Conn.Request("$JS.API.STREAM.LEADER.STEPDOWN."+stream, placement, time.Second) // It is tried again.
		rig.SleepUntil(time.Now().Add(100 * time.Millisecond))
		return false
	})
}

// storeOnMajority publishes until the two servers have elected a leader, which has stored the message.
func (c *splittableCluster) storeOnMajority(msg *nats.Msg) {
	c.majority.Eventually("the majority has stored "+msg.Subject, func() bool {
		ctx, stop := context.WithTimeout(c.majority.Ctx(), 200*time.Millisecond)
		defer stop()
		_, err := c.majority.JS.PublishMsg(ctx, msg)
		return err == nil
	})
}

func TestALeaderThatIsCutOffGivesNoOutdatedAnswer(t *testing.T) {
	t.Parallel()
	c := newSplittableCluster(t)
	r := c.alone
	r.Sidecar(sidecar.Config{Replicas: 3, Partitions: 1}, nats.IgnoreDiscoveredServers())
	c.leadAlone(rig.Log)
	c.leadAlone("KV_DELAYER_CANCEL")
	c.storeOnMajority(rig.Msg("delay.a", "", inHour, "Delayer-Id:old"))
	r.AwaitState("a", "old", client.StatePending)

	for _, link := range c.links {
		link.Hold()
	}
	// The other two elect a leader after 4 to 9 s, and the old leader answers for 10 s or more. Every read
	// from now on could be outdated, as far as the old leader can know.
	var reads sync.WaitGroup
	for _, read := range [][2]string{
		{"get.a", `{"id":"old"}`},
		{"get.a", `{"id":"new"}`},
		{"list", ""},
		{"list-blocks", ""},
		{"cancel-matching", `{"subject":">","dry_run":true}`},
		{"export", `{}`},
		{"export", `{"part":"holds"}`},
		{"export", `{"part":"blocks"}`},
	} {
		reads.Go(func() {
			_, err := api.CallRaw(t.Context(), r.Conn, "delayer.api."+read[0], []byte(read[1]))
			if refusal, _ := errors.AsType[*api.Error](err); refusal == nil || refusal.Status != api.Unavailable {
				t.Errorf("%s: got the error %v, want a 503", read, err)
			}
		})
	}
	reads.Go(func() {
		if _, err := r.Client.BlocksPage(t.Context(), api.ListBlocksRequest{}); !errors.Is(err, client.ErrUnavailable) {
			t.Errorf("the client's list of blocks: got the error %v", err)
		}
	})
	c.storeOnMajority(rig.Msg("delay.a", "", "Delayer-Cancel:old"))
	if m, err := r.Client.Get(shortly(t), "a", "old"); err == nil {
		t.Errorf("after the majority stored its cancel, the message is %s", m.State)
	}
	reads.Wait()

	for _, link := range c.links {
		link.Release()
	}
	r.AwaitState("a", "old", client.StateCancelled)
}

// shortly returns a context for a call that is expected to get no answer.
func shortly(t *testing.T) context.Context {
	ctx, stop := context.WithTimeout(t.Context(), 500*time.Millisecond)
	t.Cleanup(stop)
	return ctx
}

func TestReadsOfAReplicatedDeploymentNeedNoRoom(t *testing.T) {
	t.Parallel()
	r := newGrowingCluster(t, 3).nodes[0]
	r.Sidecar(sidecar.Config{Replicas: 3, Partitions: 1})
	r.Publish("a", "", inHour, "Delayer-Id:x")
	rig.Must(r.Client.Block(r.Ctx(), "a", "x"))(t)
	for stream, subject := range map[string]string{rig.Log: "delay.b", "KV_DELAYER_CANCEL": "$KV.DELAYER_CANCEL."} {
		r.Edit(stream, func(c *natsjs.StreamConfig) { c.MaxMsgs = int64(r.State(stream).Msgs) + 20 })
		r.Eventually(stream+" is full", func() bool {
			_, err := r.JS.PublishMsg(r.Ctx(), rig.Msg(subject+rand.Text(), "", inHour))
			return api.IsFull(err)
		})
	}

	rig.Equal(t, "the block", r.Get("a", "x").BlockedBy, "block.id.x.a")
	rig.Contains(t, request(r, "delayer.api.list-blocks", ""), "block.id.x.a")
}

func TestAReadOnOneServerConfirmsNoLeader(t *testing.T) {
	r := bare(t)
	proxy := r.Proxy()
	r.Launch(r.Connect(proxy.URL), sidecar.Config{Partitions: 1}).AwaitLog("msg=dispatching")
	r.Publish("a", "", inHour, "Delayer-Id:x")
	r.Get("a", "x")
	published, _ := proxy.Used()
	for _, subject := range published {
		if subject == "$JS.API.STREAM.PURGE."+rig.Log || strings.HasSuffix(subject, "-read") {
			t.Errorf("the sidecar published to %s", subject)
		}
	}
}
