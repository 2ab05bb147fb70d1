//go:build unix

package chaos

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

var (
	serverPath  = flag.String("server", "", "a nats-server binary to run instead of the version in go.mod")
	sidecarPath = flag.String("sidecar", "", "a delayer binary to run instead of building this checkout")
	keepFiles   = flag.Bool("keep", false, "keep the logs and the servers' stores even if the test passes")
)

const (
	// clusterSize is the number of servers, of sidecars, and of each stream's replicas.
	clusterSize = 3

	targetStream     = "TARGET"
	deadLetterStream = "DELAYER_DEAD"
)

// streamNames lists the streams that every cluster has.
var streamNames = []string{
	rig.Log, rig.Index, rig.Pages, deadLetterStream, "KV_DELAYER_CANCEL", "KV_DELAYER_CONTROL", targetStream,
}

// cluster is the servers and the sidecars under test. Each route between two servers goes through a
// link, and so does each connection from a sidecar to a server. The test's own connections are direct.
//
// The fields do not change after newCluster. The methods may end the test, so only the test's
// goroutine calls them.
type cluster struct {
	t *testing.T
	// dir holds the binaries, the logs and the servers' stores.
	dir  string
	conn *nats.Conn
	js   natsjs.JetStream

	servers [clusterSize]*process
	// serverAddresses[i] is where server i listens for clients.
	serverAddresses [clusterSize]string
	// routeLinks[i] carries the route from server i to the next server.
	routeLinks [clusterSize]*link

	sidecars [clusterSize]*process
	// httpAddresses[i] is where sidecar i serves its metrics.
	httpAddresses [clusterSize]string
	// sidecarLinks[i] carries the connections of sidecar i, with one link for each server.
	sidecarLinks [clusterSize][]*link
}

// newCluster starts the servers, creates the target stream, and starts the sidecars with the given
// flags. It returns when every sidecar has joined.
func newCluster(t *testing.T, sidecarFlags ...string) *cluster {
	c := &cluster{t: t, dir: rig.Must(os.MkdirTemp("", "delayer-chaos-"))(t)}
	t.Cleanup(func() {
		if t.Failed() || *keepFiles {
			t.Logf("the logs and the stores are in %s", c.dir)
			return
		}
		_ = os.RemoveAll(c.dir)
	})

	c.startServers()
	c.conn = c.connect(0)
	c.js = rig.Must(natsjs.New(c.conn))(t)
	config := natsjs.StreamConfig{Name: targetStream, Subjects: []string{"target.>"}, Replicas: clusterSize}
	c.retry("the target stream is created", func(ctx context.Context) error {
		_, err := c.js.CreateStream(ctx, config)
		return err
	})

	c.startSidecars(sidecarFlags)
	c.awaitStatus("every sidecar has joined", func(s *api.StatusReply) bool { return len(s.Instances) == clusterSize })
	return c
}

// serverConfig takes the server's name, client address, store directory, cluster address, advertised
// cluster address, and the address of its route.
const serverConfig = `
server_name: %s
listen: %q
jetstream: {store_dir: %q}
cluster: {name: chaos, listen: %q, advertise: %q, no_advertise: true, routes: ["nats://%s"]}
`

// startServers starts the servers in a ring, in which each server opens a route to the next.
func (c *cluster) startServers() {
	var clusterAddresses [clusterSize]string
	for i := range clusterSize {
		c.serverAddresses[i] = rig.FreeAddress(c.t)
		clusterAddresses[i] = rig.FreeAddress(c.t)
	}
	binary := c.binary(*serverPath, "github.com/nats-io/nats-server/v2")
	// The servers advertise a reserved address on which nothing listens. If they learned each other's
	// real addresses, they could open routes that bypass the links.
	unusedAddress := rig.FreeAddress(c.t)

	for i := range clusterSize {
		name := fmt.Sprint("server-", i)
		c.routeLinks[i] = newLink(c.t, clusterAddresses[(i+1)%clusterSize])
		storeDir := filepath.Join(c.dir, name)
		config := fmt.Appendf(nil, serverConfig,
			name, c.serverAddresses[i], storeDir, clusterAddresses[i], unusedAddress, c.routeLinks[i].address)
		configPath := filepath.Join(c.dir, name+".conf")
		rig.Must(0, os.WriteFile(configPath, config, 0o600))(c.t)
		c.servers[i] = c.launch(name, binary, "-c", configPath)
	}
}

func (c *cluster) startSidecars(flags []string) {
	binary := c.binary(*sidecarPath, "github.com/nats-delayer/delayer/cmd/delayer")
	for i := range clusterSize {
		var urls []string
		for _, serverAddress := range c.serverAddresses {
			l := newLink(c.t, serverAddress)
			c.sidecarLinks[i] = append(c.sidecarLinks[i], l)
			urls = append(urls, l.address)
		}
		c.httpAddresses[i] = rig.FreeAddress(c.t)
		args := []string{
			"serve", "--no-context",
			"-s", strings.Join(urls, ","),
			"--http", c.httpAddresses[i],
			"--replicas", fmt.Sprint(clusterSize),
		}
		c.sidecars[i] = c.launch(fmt.Sprint("sidecar-", i), binary, append(args, flags...)...)
	}
}

// binary returns the path that a flag gave. If the flag is empty, it builds the package instead.
func (c *cluster) binary(flagValue, pkg string) string {
	if flagValue != "" {
		return flagValue
	}
	path := filepath.Join(c.dir, filepath.Base(pkg))
	output, err := exec.CommandContext(c.t.Context(), "go", "build", "-o", path, pkg).CombinedOutput()
	if err != nil {
		c.t.Fatalf("building %s: %v\n%s", pkg, err, output)
	}
	return path
}

// launch starts a process that is killed when the test ends.
func (c *cluster) launch(name, binary string, args ...string) *process {
	p := &process{
		t:       c.t,
		name:    name,
		binary:  binary,
		args:    args,
		logPath: filepath.Join(c.dir, name+".log"),
	}
	p.start()
	if p.cmd == nil {
		c.t.FailNow() // start has reported the error.
	}
	c.t.Cleanup(func() { p.stop(syscall.SIGKILL) })
	return p
}

// connect opens a direct connection that tries the preferred server first. The connection pings
// often, so it soon moves away from a frozen server.
func (c *cluster) connect(preferred int) *nats.Conn {
	addresses := slices.Concat(c.serverAddresses[preferred:], c.serverAddresses[:preferred])
	var conn *nats.Conn
	c.retry("a server accepts a connection", func(context.Context) error {
		var err error
		conn, err = nats.Connect(strings.Join(addresses, ","),
			nats.DontRandomize(),
			nats.MaxReconnects(-1),
			nats.ReconnectWait(100*time.Millisecond),
			nats.PingInterval(time.Second),
			nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
		)
		return err
	})
	c.t.Cleanup(conn.Close)
	return conn
}

// retry calls attempt until it succeeds, and ends the test if that takes too long. Any request may
// fail for a few seconds while the cluster elects a leader.
func (c *cluster) retry(what string, attempt func(context.Context) error) {
	c.t.Helper()
	var err error
	// This is deferred because Eventually does not return when it fails the test.
	defer func() {
		if err != nil {
			c.t.Log("the last attempt failed:", err)
		}
	}()
	(&rig.Rig{T: c.t}).Eventually(what, func() bool {
		ctx, stop := context.WithTimeout(c.t.Context(), 3*time.Second)
		defer stop()
		err = attempt(ctx)
		return err == nil
	})
}

// publish publishes a message again and again until it is acknowledged, and returns its sequence.
func (c *cluster) publish(what string, msg *nats.Msg) uint64 {
	c.t.Helper()
	var ack *natsjs.PubAck
	c.retry(what, func(ctx context.Context) (err error) {
		ack, err = c.js.PublishMsg(ctx, msg)
		return err
	})
	return ack.Sequence
}

// lastSeq returns the sequence of the last message that a stream has stored, or 0 if there was none.
func (c *cluster) lastSeq(streamName string) uint64 {
	c.t.Helper()
	var seq uint64
	c.retry("stream "+streamName+" answers", func(ctx context.Context) error {
		stream, err := c.js.Stream(ctx, streamName)
		if err != nil {
			return err
		}
		seq = stream.CachedInfo().State.LastSeq
		return nil
	})
	return seq
}

// awaitStatus waits for a status that has no problems and no lag, and that wanted accepts.
func (c *cluster) awaitStatus(what string, wanted func(*api.StatusReply) bool) {
	c.t.Helper()
	c.retry(what, func(ctx context.Context) error {
		status, err := api.Call[api.StatusReply](ctx, c.conn, "delayer.api.status", struct{}{})
		if err != nil {
			return err
		}
		healthy := len(status.Problems) == 0 && status.Lag == 0
		if healthy && wanted(&status) {
			return nil
		}
		rig.SleepUntil(time.Now().Add(200 * time.Millisecond))
		return fmt.Errorf("the status is %+v", status)
	})
}

func (c *cluster) awaitNothingPending() {
	c.t.Helper()
	c.awaitStatus("nothing is pending", func(s *api.StatusReply) bool { return s.Pending == 0 })
}

// awaitReplicas waits until every server has a current replica of every stream.
func (c *cluster) awaitReplicas() {
	c.t.Helper()
	c.retry("the replicas are current", func(ctx context.Context) error {
		streams := c.js.ListStreams(ctx)
		listed, replicated := 0, 0
		for info := range streams.Info() {
			listed++
			if isFullyReplicated(info.Cluster) {
				replicated++
			}
		}
		// A test may have made streams of its own.
		wanted := max(listed, len(streamNames))
		if replicated < wanted {
			return fmt.Errorf("%d of %d streams are current (error from listing them: %w)",
				replicated, wanted, streams.Err())
		}
		return nil
	})
}

func isFullyReplicated(info *natsjs.ClusterInfo) bool {
	current := 1 // The leader is not listed among the replicas.
	for _, replica := range info.Replicas {
		if replica.Current && !replica.Offline {
			current++
		}
	}
	return info.Leader != "" && current == clusterSize
}
