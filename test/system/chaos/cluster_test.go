//go:build unix

package chaos

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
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
	serverPath  = flag.String("server", "", "a nats-server to run in place of the module's")
	sidecarPath = flag.String("sidecar", "", "a delayer to run in place of this checkout's")
	keep        = flag.Bool("keep", false, "keep the logs and the stores of a run that passes")
)

const (
	size   = 3
	target = "TARGET"
)

// cluster has a link on each route, and one from each sidecar to each server. Its rig's connection has none.
type cluster struct {
	*rig.Rig
	dir               string
	servers, sidecars [size]*process
	addresses, sites  [size]string
	// routes[i] joins server i to the next.
	routes [size]*link
	doors  [size][]*link
}

func newCluster(t *testing.T, flags ...string) *cluster {
	c := &cluster{Rig: &rig.Rig{T: t}, dir: rig.Must(os.MkdirTemp("", "delayer-chaos-"))(t)}
	t.Cleanup(func() {
		if t.Failed() || *keep {
			t.Logf("the logs and the stores are in %s", c.dir)
		} else {
			_ = os.RemoveAll(c.dir)
		}
	})
	c.startServers()
	c.Conn = c.connect(0)
	c.JS = rig.Must(natsjs.New(c.Conn))(t)
	c.persist("the target is created", func(ctx context.Context) error {
		_, err := c.JS.CreateStream(ctx, natsjs.StreamConfig{Name: target, Subjects: []string{"target.>"}, Replicas: size})
		return err
	})
	path := c.program(*sidecarPath, "github.com/nats-delayer/delayer/cmd/delayer")
	for i := range size {
		var urls []string
		for _, address := range c.addresses {
			c.doors[i] = append(c.doors[i], newLink(t, address))
			urls = append(urls, c.doors[i][len(urls)].address)
		}
		c.sites[i] = rig.FreeAddress(t)
		c.sidecars[i] = c.launch(fmt.Sprint("sidecar-", i), path, append([]string{
			"serve", "--no-context", "-s", strings.Join(urls, ","), "--http", c.sites[i], "--replicas", fmt.Sprint(size),
		}, flags...)...)
	}
	c.awaitStatus("the sidecars share the partitions", func(s *api.StatusReply) bool { return len(s.Instances) == size })
	return c
}

func (c *cluster) startServers() {
	var clustering [size]string
	for i := range size {
		c.addresses[i], clustering[i] = rig.FreeAddress(c.T), rig.FreeAddress(c.T)
	}
	// What the servers tell each other of their addresses leads nowhere, so no route goes round its link.
	path, nowhere := c.program(*serverPath, "github.com/nats-io/nats-server/v2"), rig.FreeAddress(c.T)
	for i := range size {
		name := fmt.Sprint("server-", i)
		c.routes[i] = newLink(c.T, clustering[(i+1)%size])
		config := filepath.Join(c.dir, name+".conf")
		rig.Must(0, os.WriteFile(config, fmt.Appendf(nil, `
			server_name: %s, listen: %q, jetstream: {store_dir: %q}
			cluster: {name: chaos, listen: %q, advertise: %q, no_advertise: true, routes: ["nats://%s"]}
		`, name, c.addresses[i], filepath.Join(c.dir, name), clustering[i], nowhere, c.routes[i].address), 0o600))(c.T)
		c.servers[i] = c.launch(name, path, "-c", config)
	}
}

func (c *cluster) program(given, module string) string {
	if given != "" {
		return given
	}
	path := filepath.Join(c.dir, filepath.Base(module))
	if output, err := exec.CommandContext(c.T.Context(), "go", "build", "-o", path, module).CombinedOutput(); err != nil {
		c.T.Fatalf("building %s: %v\n%s", module, err, output)
	}
	return path
}

func (c *cluster) launch(name, path string, args ...string) *process {
	p := &process{t: c.T, name: name, path: path, args: args, log: filepath.Join(c.dir, name+".log")}
	if p.start(); p.cmd == nil {
		c.T.FailNow()
	}
	c.T.Cleanup(func() { p.stop(syscall.SIGKILL) })
	return p
}

// connect prefers one server, and soon leaves one that is frozen.
func (c *cluster) connect(first int) (conn *nats.Conn) {
	urls := strings.Join(append(c.addresses[first:], c.addresses[:first]...), ",")
	c.persist("a server takes a connection", func(context.Context) (err error) {
		conn, err = nats.Connect(urls, nats.DontRandomize(), nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond),
			nats.PingInterval(time.Second), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
		return err
	})
	c.T.Cleanup(conn.Close)
	return conn
}

// persist tries until there is no error, since a cluster takes seconds to elect a leader.
func (c *cluster) persist(what string, try func(context.Context) error) {
	c.T.Helper()
	var err error
	defer func() {
		if err != nil {
			c.T.Log("the last try:", err)
		}
	}()
	c.Eventually(what, func() bool {
		ctx, stop := context.WithTimeout(c.T.Context(), 3*time.Second)
		defer stop()
		err = try(ctx)
		return err == nil
	})
}

// awaitStatus returns once there is no problem and no lag, and the rest is as wanted.
func (c *cluster) awaitStatus(what string, wanted func(*api.StatusReply) bool) {
	c.T.Helper()
	c.persist(what, func(ctx context.Context) error {
		status, err := api.Call[api.StatusReply](ctx, c.Conn, "delayer.api.status", struct{}{})
		if err == nil && (len(status.Problems) > 0 || status.Lag > 0 || !wanted(&status)) {
			rig.Until(time.Now().Add(200 * time.Millisecond))
			return fmt.Errorf("the status is %+v", status)
		}
		return err
	})
}

// awaitReplicas returns once each server has all of each stream.
func (c *cluster) awaitReplicas() {
	c.T.Helper()
	c.persist("the replicas are current", func(ctx context.Context) error {
		streams, count := c.JS.ListStreams(ctx), 0
		for info := range streams.Info() {
			current := 1
			for _, replica := range info.Cluster.Replicas {
				if replica.Current && !replica.Offline {
					current++
				}
			}
			if info.Cluster.Leader != "" && current == size {
				count++
			}
		}
		if count < len(streamNames) {
			return fmt.Errorf("%d streams are current (%w)", count, streams.Err())
		}
		return nil
	})
}

var streamNames = []string{rig.Log, rig.Index, rig.Pages, "DELAYER_DEAD", "KV_DELAYER_CANCEL", "KV_DELAYER_CONTROL", target}
