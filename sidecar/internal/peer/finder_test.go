package peer

import (
	"net"
	"net/url"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// startServer starts a server, and returns it with its options, which then have the ports that it chose.
func startServer(t *testing.T, options server.Options) (*server.Server, *server.Options) {
	t.Helper()
	options.Host = "127.0.0.1"
	options.Port = server.RANDOM_PORT
	options.NoSigs = true
	s := must(server.NewServer(&options))(t)
	s.Start()
	t.Cleanup(func() {
		s.Shutdown()
		s.WaitForShutdown()
	})
	if !s.ReadyForConnections(time.Minute) {
		t.Fatal("the server did not start")
	}
	return s, &options
}

func connect(t *testing.T, s *server.Server) *nats.Conn {
	t.Helper()
	conn := must(nats.Connect(s.ClientURL(), nats.Timeout(time.Minute)))(t)
	t.Cleanup(conn.Close)
	return conn
}

func TestAnInstanceIsFoundBehindAnotherServerWhoeverElseSubscribes(t *testing.T) {
	const host = "127.0.0.1"
	at := func(port int) []*url.URL {
		return []*url.URL{{Scheme: "nats", Host: net.JoinHostPort(host, strconv.Itoa(port))}}
	}
	for link, start := range map[string]func(*testing.T) (near, far *server.Server){
		"route": func(t *testing.T) (near, far *server.Server) {
			t.Helper()
			cluster := server.ClusterOpts{Name: "c", Host: host, Port: server.RANDOM_PORT}
			near, first := startServer(t, server.Options{Cluster: cluster})
			far, _ = startServer(t, server.Options{Cluster: cluster, Routes: at(first.Cluster.Port)})
			return near, far
		},
		"leaf node": func(t *testing.T) (near, far *server.Server) {
			t.Helper()
			near, hub := startServer(t, server.Options{LeafNode: server.LeafNodeOpts{Host: host, Port: server.RANDOM_PORT}})
			remotes := []*server.RemoteLeafOpts{{URLs: at(hub.LeafNode.Port)}}
			far, _ = startServer(t, server.Options{LeafNode: server.LeafNodeOpts{Remotes: remotes}})
			return near, far
		},
		"gateway": func(t *testing.T) (near, far *server.Server) {
			t.Helper()
			gateway := server.GatewayOpts{Name: "near", Host: host, Port: server.RANDOM_PORT}
			near, first := startServer(t, server.Options{Gateway: gateway})
			gateway.Name = "far"
			gateway.Gateways = []*server.RemoteGatewayOpts{{Name: "near", URLs: at(first.Gateway.Port)}}
			far, _ = startServer(t, server.Options{Gateway: gateway})
			return near, far
		},
	} {
		t.Run(link, func(t *testing.T) {
			t.Parallel()
			near, far := start(t)
			deployment := must(names.New("", ""))(t)
			finder := newFinder(connect(t, near), deployment)
			await := func(want assignment.Finding) {
				t.Helper()
				deadline := time.Now().Add(time.Minute)
				for finder.look(t.Context(), "other").Finding != want {
					if time.Now().After(deadline) {
						t.Fatalf("no look had the finding %d", want)
					}
					wait.Sleep(t.Context(), 10*time.Millisecond)
				}
			}
			for _, s := range []*server.Server{near, far} {
				tap := connect(t, s)
				must(tap.SubscribeSync(">"))(t)
				must(0, tap.Flush())(t)
			}
			other := connect(t, far)
			must(other.SubscribeSync(presenceSubject(deployment, "other")))(t)

			await(assignment.Found)
			for range 20 {
				if finder.look(t.Context(), "other").Finding == assignment.Missing {
					t.Fatal("an instance that is connected was missing")
				}
			}
			other.Close()
			await(assignment.Missing)
		})
	}
}

func TestEachInstanceWatchesTheNextFewThatCanBeFound(t *testing.T) {
	var live []assignment.Heartbeat
	for _, id := range []string{"a", "b", "c", "d", "e", "f", "g", "not.an.id"} {
		live = append(live, assignment.Heartbeat{ID: id, Connection: assignment.Connection{Server: "s"}})
	}
	live[0].Connection = assignment.Connection{}
	if got := toWatch(live, "e"); !slices.Equal(got, []string{"f", "g", "b", "c"}) {
		t.Fatalf("instance e watches %v", got)
	}
}
