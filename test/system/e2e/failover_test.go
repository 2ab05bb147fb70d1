package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/natsx/election"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

var replicatedSidecar = sidecar.Config{Replicas: 3, Partitions: 1}

// dropFirst has a proxy lose the first publish whose subject begins with a text. It returns a channel that is closed
// once that has happened.
func dropFirst(proxy *rig.Proxy, prefix string) <-chan struct{} {
	dropped := make(chan struct{})
	var done atomic.Bool
	proxy.Drop(func(subject string) bool {
		drops := strings.HasPrefix(subject, prefix) && !done.Swap(true)
		if drops {
			close(dropped)
		}
		return drops
	})
	return dropped
}

func TestAnOverdueRequestIsSentAgainOnlyIfItHasMissedTheLeader(t *testing.T) {
	t.Parallel()
	r := newTrio(t)[0]
	proxy := r.Proxy()
	js := rig.Must(natsjs.New(r.Connect(proxy.URL, nats.IgnoreDiscoveredServers())))(t)
	var losesQuestions atomic.Bool
	questions := make(chan struct{}, 1000)
	proxy.Drop(func(string) bool {
		loses := losesQuestions.Load()
		questions <- struct{}{}
		return loses
	})
	awaitQuestions := func(count int) {
		for len(questions) > 0 {
			<-questions
		}
		for range count {
			rig.Receive(t, "a question about the leader", questions)
		}
	}
	tries := make(chan struct{}, 100)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	// The stream's first election must not count.
	r.Eventually("the leader has led for a while", func() bool {
		info, err := follow.Info(r.Ctx(), r.JS, orders.Name)
		return err == nil && info.TimeStamp.Sub(*info.Cluster.LeaderSince) > election.Interval
	})
	go func() {
		_, _ = election.Resend(ctx, js, orders.Name, func(ctx context.Context) (struct{}, error) {
			tries <- struct{}{}
			<-ctx.Done()
			return struct{}{}, ctx.Err()
		})
	}()
	rig.Receive(t, "the first try", tries)
	awaitQuestions(2)
	rig.Equal(t, "the repeats of a request that is only slow", len(tries), 0)

	losesQuestions.Store(true)
	awaitQuestions(2)
	losesQuestions.Store(false)
	rig.Receive(t, "a try after the leader could not be reached", tries)

	changeLeader(r, orders.Name)
	rig.Receive(t, "a try after an election", tries)
}

func TestAMoveAndADeliveryThatAnElectionLosesAreRepeatedAndApplyOnce(t *testing.T) {
	t.Parallel()
	r := newTrio(t)[0]
	proxy := r.Proxy()
	s := r.Launch(r.Connect(proxy.URL, nats.IgnoreDiscoveredServers()), replicatedSidecar)
	s.AwaitLog("msg=dispatching")
	storeOnce(r, rig.Msg("delay.orders.a", "moved", inHour, "Delayer-Id:x"))

	dropped := dropFirst(proxy, "delay.orders.a")
	answer := make(chan string, 1)
	go func() {
		reply, err := api.CallRaw(t.Context(), r.Conn, "delayer.api.move.orders.a", []byte(`{"id":"x","in":"2h"}`))
		answer <- fmt.Sprint(string(reply), err)
	}()
	rig.Receive(t, "the loss of the move", dropped)
	changeLeader(r, rig.Log)
	rig.Contains(t, rig.Receive(t, "the answer", answer), `"result":"moved"`)
	entries := r.Open(rig.Log)
	info := rig.Must(entries.Info(r.Ctx(), natsjs.WithSubjectFilter("_DELAYER.*.*.orders.a")))(t)
	rig.Equal(t, "the entries", fmt.Sprint(slices.Collect(maps.Values(info.State.Subjects))), "[2]")

	dropped = dropFirst(proxy, "orders.a")
	rig.Must(r.Client.Move(r.Ctx(), "orders.a", "x", client.In(0)))(t)
	rig.Receive(t, "the loss of the delivery", dropped)
	changeLeader(r, orders.Name)
	rig.Contains(t, s.AwaitLog("a target refuses"), "leader was away")
	r.AwaitState("orders.a", "x", client.StateDelivered)
	rig.Equal(t, "the deliveries", r.State(orders.Name).Msgs, 1)
}

func TestTheClientRepeatsAGetAndACancelThatAClusterLoses(t *testing.T) {
	t.Parallel()
	r := newTrio(t)[0]
	r.Sidecar(replicatedSidecar)
	storeOnce(r, rig.Msg("delay.orders.a", "", inHour, "Delayer-Id:x"))
	proxy := r.Proxy()
	c := rig.Must(client.New(r.Connect(proxy.URL, nats.IgnoreDiscoveredServers())))(t)

	dropFirst(proxy, "delay.")
	rig.Must(0, c.PublishCancel(context.Background(), "orders.a", "x"))(t)
	dropFirst(proxy, "delayer.api.get.")
	rig.Equal(t, "the state", rig.Must(c.Get(context.Background(), "orders.a", "x"))(t).State, client.StateCancelled)
}

// causes is a log handler that passes on why each of a reader's consumers stopped.
type causes struct {
	slog.Handler
	stopped chan string
}

func (causes) Enabled(context.Context, slog.Level) bool { return true }

func (c causes) Handle(_ context.Context, record slog.Record) error {
	record.Attrs(func(attr slog.Attr) bool {
		if attr.Key == "cause" && len(c.stopped) < cap(c.stopped) {
			c.stopped <- attr.Value.String()
		}
		return true
	})
	return nil
}

func TestAReaderLeavesAConsumerWhoseServerHasStoppedBeforeItMissesAHeartbeat(t *testing.T) {
	t.Parallel()
	c := newTrio(t)
	r := c[0]
	storeOnce(r, rig.Msg("orders.a", "before"))
	proxy := r.Proxy()
	conn := r.Connect(proxy.URL, nats.IgnoreDiscoveredServers())
	stopped := make(chan string, 1)
	read := make(chan string, 10)
	reader := follow.Reader{
		JetStream: rig.Must(natsjs.New(conn))(t),
		Log:       slog.New(causes{Handler: slog.DiscardHandler, stopped: stopped}),
		Stream:    orders.Name,
		Handle:    func(m follow.Message) { read <- string(m.Data) },
	}

	// The cluster chooses the consumer's server, so the reader starts again until that is not its own.
	var host *rig.Rig
	for host == nil {
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		reader.LastSeq = 0
		running.Go(func() { _ = reader.Run(ctx) })
		end := func() {
			stop()
			running.Wait()
		}
		t.Cleanup(end)
		rig.Equal(t, "the first message", rig.Receive(t, "a message", read), "before")
		for info := range r.Open(orders.Name).ListConsumers(r.Ctx()).Info() {
			i := slices.IndexFunc(c, func(node *rig.Rig) bool { return node.Options.ServerName == info.Cluster.Leader })
			if i > 0 && info.PushBound {
				host = c[i]
			}
		}
		if host == nil {
			end()
		}
		for len(stopped) > 0 {
			<-stopped
		}
	}

	// The request for the next consumer is lost too, as if that had been given to the same server.
	dropFirst(proxy, "$JS.API.CONSUMER.CREATE.")
	host.Server.Stop()
	rig.Equal(t, "why the consumer was left", rig.Receive(t, "the consumer's end", stopped), "the consumer is gone")
	storeOnce(r, rig.Msg("orders.a", "after"))
	rig.Equal(t, "the next message", rig.Receive(t, "a message", read), "after")
}

func TestBothConnectionsLeaveALameDuckBeforeItClosesThem(t *testing.T) {
	t.Parallel()
	c := newTrio(t)
	c[0].Serve("--replicas", "3", "--partitions", "1", "--connection-name", "ducky").AwaitLog("dispatching")
	rig.Equal(t, "the sidecar's connections", connectionsNamed(c[0], "ducky"), 2)
	c.awaitCurrent()

	go c[0].Server.LameDuckShutdown()
	c[1].Eventually("both connections are on one other server", func() bool {
		return connectionsNamed(c[1], "ducky") == 2 || connectionsNamed(c[2], "ducky") == 2
	})
	storeOnce(c[1], rig.Msg("delay.orders.a", "after", "Delayer-In:0s"))
	rig.Equal(t, "the deliveries", storedBodies(c[1], 1), "after")
}

func TestTheConnectionForDeliveriesFollowsTheMainOneToItsServer(t *testing.T) {
	t.Parallel()
	c := newTrio(t)
	conn := c[0].Connect(c[0].URL, nats.Name("both"))
	c[0].Launch(conn, replicatedSidecar).AwaitLog("msg=dispatching")
	rig.Must(0, conn.ForceReconnect())(t)
	c[0].Eventually("both connections are on one other server", func() bool {
		return connectionsNamed(c[1], "both") == 2 || connectionsNamed(c[2], "both") == 2
	})
}

func TestASidecarLeavesAServerThatHasGoneSilent(t *testing.T) {
	r := bare(t)
	proxies := []*rig.Proxy{r.Proxy(), r.Proxy()}
	s := rig.Spawn(t, rig.Command(t, nil, "serve", "--no-context", "--http", "", "-s", proxies[0].URL+","+proxies[1].URL))
	s.AwaitLog("dispatching")
	for _, proxy := range proxies {
		if published, _ := proxy.Used(); len(published) > 0 {
			proxy.Hold()
			defer proxy.Release()
			break
		}
	}
	s.AwaitLog("nats-server does not answer; connecting to another")
}

func TestASidecarThatCanOnlySendLosesItsPartitions(t *testing.T) {
	r := bare(t)
	proxy := r.Proxy()
	var deaf atomic.Bool
	proxy.Rewrite(func(line []byte) []byte {
		if deaf.Load() {
			return nil
		}
		return line
	})
	config := sidecar.Config{Partitions: 2}
	r.Launch(r.Connect(proxy.URL), config).AwaitLog("msg=dispatching")
	r.Sidecar(config)
	r.AwaitPartitionCounts(1, 1)

	deaf.Store(true)
	r.AwaitPartitionCounts(2)
	proxy.Sever()
	deaf.Store(false)
	proxy.Release()
}

func TestLongRestartingEachServerCleanlyLeavesNoReaderWaitingForHeartbeats(t *testing.T) {
	t.Parallel()
	c := newTrio(t)
	s := c[0].Sidecar(replicatedSidecar)
	for i, node := range c {
		id := fmt.Sprint(i)
		storeOnce(node, rig.Msg("delay.orders.a", "cancelled "+id, inHour, "Delayer-Id:"+id))
		c.awaitCurrent()
		node.Server.Stop()

		r := c[(i+1)%len(c)]
		rig.Equal(t, "the cancel's result", r.Cancel("orders.a", id), client.Cancelled)
		storeOnce(r, rig.Msg("delay.orders.a", id, "Delayer-In:0s"))
		storedBodies(r, i+1)
		node.StartServer()
	}
	c.awaitCurrent()
	c[0].AwaitEmpty()
	rig.Equal(t, "the deliveries", storedBodies(c[0], 3), "0 1 2")
	rig.Equal(t, "their number", c[0].State(orders.Name).Msgs, 3)
	rig.Equal(t, "the consumers that were given up for missed heartbeats", strings.Count(s.String(), "no heartbeat"), 0)
}

// newClusterWithDoomedLeader returns a cluster in which the server that can be cut off leads the log and the stream
// orders. The sidecar is connected to another server.
func newClusterWithDoomedLeader(t *testing.T) (*splittableCluster, *rig.Sidecar) {
	t.Helper()
	c := newSplittableCluster(t)
	c.majority.SkipsBallast = true
	createReplicatedOrders(c.majority)
	s := c.majority.Sidecar(replicatedSidecar, nats.IgnoreDiscoveredServers())
	c.leadAlone(rig.Log)
	c.leadAlone(orders.Name)
	return c, s
}

// killLeader closes the routes of the server that leads the log, which is all that the others see of a kill.
func (c *splittableCluster) killLeader() {
	for _, link := range c.links {
		link.Sever()
	}
	c.majority.Eventually("the routes are closed", func() bool { return c.majority.Server.NumRemotes() == 1 })
}

func TestLongRequestsWaitThroughTheElectionAfterTheLogsLeaderIsKilled(t *testing.T) {
	t.Parallel()
	c, _ := newClusterWithDoomedLeader(t)
	r := c.majority
	for _, id := range []string{"cancel", "publish", "plain", "move", "get"} {
		storeOnce(r, rig.Msg("delay.orders.a", id, inHour, "Delayer-Id:"+id))
	}
	c.killLeader()

	ctx := r.Ctx()
	var calls sync.WaitGroup
	expect := func(what, want string, call func() (any, error)) {
		calls.Go(func() {
			if got, err := call(); err != nil || fmt.Sprint(got) != want {
				t.Errorf("%s: got %v and the error %v, want %s", what, got, err, want)
			}
		})
	}
	expect("a cancel", "cancelled", func() (any, error) { return r.Client.Cancel(ctx, "orders.a", "cancel") })
	expect("a move", "moved", func() (any, error) { return r.Client.Move(ctx, "orders.a", "move", client.In(0)) })
	expect("a published cancel", "", func() (any, error) { return "", r.Client.PublishCancel(ctx, "orders.a", "publish") })
	expect("a get", "pending", func() (any, error) {
		m, err := r.Client.Get(ctx, "orders.a", "get")
		return m.State, err
	})
	expect("a plain request", "cancelled", func() (any, error) {
		for {
			// The sidecar may give up only at its deadline, which an election can outlast.
			deadline := time.Now().Add(8 * time.Second)
			reply, err := api.Call[api.Reply](ctx, r.Conn, "delayer.api.cancel.orders.a", api.CancelRequest{ID: "plain"})
			if err == nil || ctx.Err() != nil || time.Now().Before(deadline) {
				return reply.Result, err
			}
		}
	})
	calls.Wait()

	r.AwaitState("orders.a", "publish", client.StateCancelled)
	r.AwaitState("orders.a", "move", client.StateDelivered)
	rig.Equal(t, "the deliveries", storedBodies(r, 1), "move")
	rig.Equal(t, "their number", r.State(orders.Name).Msgs, 1)
}

func TestLongACancelIsStoredAfterAnElectionWithNoSidecar(t *testing.T) {
	t.Parallel()
	c, s := newClusterWithDoomedLeader(t)
	s.Stop()
	c.killLeader()
	if _, err := c.majority.Client.Cancel(c.majority.Ctx(), "orders.a", "x"); !errors.Is(err, client.ErrUnconfirmed) {
		t.Fatalf("got the error %v, want that the cancel is stored", err)
	}
}

func TestAReaderLeavesAConsumerWhoseReplicaIsBehind(t *testing.T) {
	t.Parallel()
	r := newTrio(t)[0]
	storeOnce(r, rig.Msg("orders.a", "before"))
	stream := r.Open(orders.Name)
	proxy := r.Proxy()
	follower := stream.CachedInfo().Cluster.Replicas[0].Name
	proxy.Rewrite(func(line []byte) []byte { return asIfBehind(line, "consumer_create_response", follower) })
	stopped := make(chan string, 1)
	read := make(chan string, 10)
	reader := follow.Reader{
		JetStream: rig.Must(natsjs.New(r.Connect(proxy.URL, nats.IgnoreDiscoveredServers())))(t),
		Log:       slog.New(causes{Handler: slog.DiscardHandler, stopped: stopped}),
		Stream:    orders.Name,
		Handle:    func(m follow.Message) { read <- string(m.Data) },
	}
	var running sync.WaitGroup
	running.Go(func() { _ = reader.Run(t.Context()) })
	t.Cleanup(running.Wait)
	rig.Equal(t, "the first message", rig.Receive(t, "a message", read), "before")

	// A paused consumer sends heartbeats and no messages, like one whose replica stores nothing.
	for name := range stream.ConsumerNames(r.Ctx()).Name() {
		rig.Must(stream.PauseConsumer(r.Ctx(), name, time.Now().Add(time.Hour)))(t)
	}
	storeOnce(r, rig.Msg("orders.a", "after"))
	rig.Contains(t, rig.Receive(t, "the consumer's end", stopped), "behind the leader")
	rig.Equal(t, "the next message", rig.Receive(t, "a message", read), "after")
}

func TestTruncationWaitsForAConsumerWhoseReplicaIsBehind(t *testing.T) {
	t.Parallel()
	r := newTrio(t)[0]
	proxy := r.Proxy()
	var follower atomic.Pointer[string]
	proxy.Rewrite(func(line []byte) []byte {
		if follower.Load() == nil {
			return line
		}
		return asIfBehind(line, "consumer_list_response", *follower.Load())
	})
	js := rig.Must(natsjs.New(r.Connect(proxy.URL, nats.IgnoreDiscoveredServers())))(t)
	layout := streams.Layout{Names: rig.Must(names.New("", ""))(t), Subjects: []string{">"}, Replicas: 3}
	log, _, _, err := jetstream.OpenStreams(r.Ctx(), js, layout, slog.New(slog.DiscardHandler))
	rig.Must(0, err)(t)
	// Nothing is pending for this consumer, as for one that has not seen the messages.
	rig.Must(r.JS.CreateConsumer(r.Ctx(), rig.Log, natsjs.ConsumerConfig{
		Description: follow.ConsumerDescription, FilterSubject: "_DELAYER.0.rec", InactiveThreshold: time.Hour,
	}))(t)
	for _, body := range []string{"1", "2", "3"} {
		storeOnce(r, rig.Msg("delay.a", body, inHour))
	}

	follower.Store(&r.Open(rig.Log).CachedInfo().Cluster.Replicas[0].Name)
	if err := log.Truncate(r.Ctx(), 3); !errors.Is(err, streams.ErrReaderBehind) {
		t.Fatalf("got the error %v, want that a reader is behind", err)
	}
}

var leaderField = regexp.MustCompile(`"leader":"n\d"`)

// asIfBehind changes a line from a server. A reply of one type then says that its consumers are on a follower, and any
// other says that no follower is current.
func asIfBehind(line []byte, replyType, follower string) []byte {
	if bytes.Contains(line, []byte(replyType)) {
		return leaderField.ReplaceAll(line, fmt.Appendf(nil, `"leader":%q`, follower))
	}
	return bytes.ReplaceAll(line, []byte(`"current":true`), []byte(`"current":null`))
}
