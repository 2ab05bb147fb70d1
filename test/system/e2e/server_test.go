package e2e

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// These tests check what delayer assumes about nats-server. "make test-servers" runs them on other
// versions of the server.

func TestOnlyALimitCountsAsAFullStream(t *testing.T) {
	r := bare(t)
	for name, config := range map[string]natsjs.StreamConfig{
		"bytes": {MaxBytes: 1}, "messages": {MaxMsgs: 1}, "subject": {MaxMsgsPerSubject: 1, DiscardNewPerSubject: true},
	} {
		config.Name = name
		config.Discard = natsjs.DiscardNew
		r.Stream(config)
		_, _ = r.JS.Publish(r.Ctx(), name, nil) // fills it, unless it is full already
		if _, err := r.JS.Publish(r.Ctx(), name, nil); !api.IsFull(err) {
			t.Errorf("past the limit on %s: %v does not count as full", name, err)
		}
	}
	// A leader that is stopping returns this error for a message that its followers do store.
	closed := server.NewJSStreamStoreFailedError(server.ErrStoreClosed)
	refusal := &natsjs.APIError{ErrorCode: natsjs.ErrorCode(closed.ErrCode), Description: closed.Description}
	rig.Equal(t, "whether a closed store is full", api.IsFull(refusal), false)
}

func TestHeadersThatNoStreamTakesAreInvalid(t *testing.T) {
	r, _ := running(t)
	_, err := r.Client.ScheduleMsg(r.Ctx(), rig.Msg("a", "", "Mine:"+strings.Repeat("x", 1<<16)), client.In(time.Hour))
	if !errors.Is(err, client.ErrInvalid) {
		t.Fatalf("got %v", err)
	}
}

var elections = flag.Bool("elections", false, "run the tests that wait 20 s for a cluster to miss its leader")

func TestAReplicaWithNoLeaderIsNotBelievedOnWhereTheLogEndsOrWhichPagesThereAre(t *testing.T) {
	if !*elections {
		t.Skip(`"make test-servers" runs it`)
	}
	t.Parallel()
	addresses := []string{rig.FreeAddress(t), rig.FreeAddress(t), rig.FreeAddress(t)}
	var nodes []*rig.Rig
	for i, address := range addresses {
		nodes = append(nodes, rig.New(t, func(o *server.Options) {
			host, port, _ := net.SplitHostPort(address)
			o.ServerName = "n" + strconv.Itoa(i)
			o.Routes = server.RoutesFromStr("nats://" + strings.Join(addresses, ",nats://"))
			o.Cluster = server.ClusterOpts{Name: "three", Host: host, Port: rig.Must(strconv.Atoi(port))(t)}
		}, nats.IgnoreDiscoveredServers()))
	}
	r := nodes[0]
	briefly := func(try func(context.Context) error) error {
		ctx, stop := context.WithTimeout(r.Ctx(), time.Second)
		defer stop()
		return try(ctx)
	}
	var log *jetstream.Log
	var pages *jetstream.PageStore
	layout := streams.Layout{Names: rig.Must(names.New("", ""))(t), Subjects: []string{">"}, Replicas: 3}
	r.Eventually("the streams are made", func() bool {
		return briefly(func(ctx context.Context) (err error) {
			log, pages, _, err = jetstream.OpenStreams(ctx, r.JS, layout, slog.New(slog.DiscardHandler))
			return err
		}) == nil
	})
	reads := []func(context.Context) error{
		func(ctx context.Context) error { _, err := log.End(ctx); return err },
		func(ctx context.Context) error { _, err := log.State(ctx); return err },
		func(ctx context.Context) error { _, err := pages.Bodies(0).List(ctx); return err },
	}
	for _, read := range reads {
		r.Eventually("the leader answers", func() bool { return briefly(read) == nil })
	}
	nodes[1].Server.Stop()
	nodes[2].Server.Stop()
	for _, read := range reads {
		r.Eventually("the replica's own answer is refused", func() bool {
			err := briefly(read)
			return err != nil && strings.Contains(err.Error(), "has no leader")
		})
	}
}
