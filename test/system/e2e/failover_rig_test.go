package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// trio is a cluster of three servers, each of which can be restarted. It has the stream orders, with three replicas.
// Each rig's own connection stays with its server.
type trio []*rig.Rig

func newTrio(t *testing.T) trio {
	t.Helper()
	ports := []int{rig.FreePort(t), rig.FreePort(t), rig.FreePort(t)}
	var routes []string
	for _, port := range ports {
		routes = append(routes, fmt.Sprint("nats://127.0.0.1:", port))
	}
	var c trio
	for i, port := range ports {
		r := rig.New(t, func(o *server.Options) {
			o.ServerName = fmt.Sprint("n", i)
			o.Cluster = server.ClusterOpts{Name: "trio", Host: "127.0.0.1", Port: port}
			o.Routes = server.RoutesFromStr(strings.Join(routes, ","))
			// A lame duck closes no connection before the test ends.
			o.LameDuckGracePeriod = time.Hour
			o.LameDuckDuration = 2 * time.Hour
		}, nats.IgnoreDiscoveredServers())
		r.SkipsBallast = true
		c = append(c, r)
	}
	createReplicatedOrders(c[0])
	return c
}

// createReplicatedOrders creates the stream orders with three replicas, once the cluster has formed.
func createReplicatedOrders(r *rig.Rig) {
	config := orders
	config.Replicas = 3
	untilAnswered(r, "the stream is created", func(ctx context.Context) error {
		_, err := r.JS.CreateStream(ctx, config)
		return err
	})
}

// untilAnswered repeats a request, which a cluster may lose or refuse, until it succeeds.
func untilAnswered(r *rig.Rig, what string, request func(context.Context) error) {
	r.T.Helper()
	r.Eventually(what, func() bool {
		ctx, stop := context.WithTimeout(r.T.Context(), 500*time.Millisecond)
		defer stop()
		return request(ctx) == nil
	})
}

// storeOnce publishes a message until it is acknowledged. Its subject and body must be unique.
func storeOnce(r *rig.Rig, msg *nats.Msg) {
	r.T.Helper()
	id := natsjs.WithMsgID(msg.Subject + " " + string(msg.Data))
	untilAnswered(r, "the message is stored", func(ctx context.Context) error {
		_, err := r.JS.PublishMsg(ctx, msg, id)
		return err
	})
}

// changeLeader has a stream's leader step down.
func changeLeader(r *rig.Rig, stream string) {
	r.T.Helper()
	r.Eventually("the leader steps down", func() bool {
		reply, err := r.Conn.Request("$JS.API.STREAM.LEADER.STEPDOWN."+stream, nil, time.Second)
		return err == nil && strings.Contains(string(reply.Data), `"success":true`)
	})
}

// awaitCurrent waits until every server has caught up with every stream.
func (c trio) awaitCurrent() {
	isBehind := func(replica *natsjs.PeerInfo) bool { return !replica.Current || replica.Offline }
	for _, r := range c {
		r.Eventually("the server is current", r.Server.JetStreamIsCurrent)
	}
	untilAnswered(c[0], "the replicas are current", func(ctx context.Context) error {
		streams := c[0].JS.ListStreams(ctx)
		var behind error
		for info := range streams.Info() {
			if info.Cluster.Leader == "" || slices.ContainsFunc(info.Cluster.Replicas, isBehind) {
				behind = fmt.Errorf("stream %s is not current", info.Config.Name)
			}
		}
		return errors.Join(behind, streams.Err())
	})
}

// connectionsNamed counts a server's connections whose names begin with a text.
func connectionsNamed(r *rig.Rig, prefix string) int {
	count := 0
	for _, conn := range rig.Must(r.Server.Connz(nil))(r.T).Conns {
		if strings.HasPrefix(conn.Name, prefix) {
			count++
		}
	}
	return count
}

// storedBodies waits until the stream orders has a number of messages, and returns their bodies in order.
func storedBodies(r *rig.Rig, count int) string {
	r.T.Helper()
	var bodies []string
	for seq := range uint64(count) {
		untilAnswered(r, "the next message is delivered", func(ctx context.Context) error {
			msg, err := follow.Get(ctx, r.JS, orders.Name, follow.Query{Seq: seq + 1})
			if msg.Seq == 0 {
				return errors.Join(err, natsjs.ErrMsgNotFound)
			}
			bodies = append(bodies, string(msg.Data))
			return nil
		})
	}
	return strings.Join(bodies, " ")
}
