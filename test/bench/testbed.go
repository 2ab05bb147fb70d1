package main

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

const (
	loopback   = "127.0.0.1"
	runTimeout = 15 * time.Minute
	// publishesInFlight is how many publishes may be waiting for their acknowledgement.
	publishesInFlight = 4096
	// callsInFlight is how many requests are made at once, where each caller waits for its answer.
	callsInFlight = 64
)

// testbed is a set of new servers with empty stores, for one measurement of one peer.
//
// Call newTestbed, then startServers, then the peer's starter and the measurement, then close.
type testbed struct {
	options  *options
	workload workload
	peerName string
	peer     peer

	dir string
	// servers are the nats-servers. processes has those, and every other process that was started.
	servers   []*process
	processes []*process
	// closers are the peer's clients.
	closers []func() error

	// profilers has the address of each program's profiler, by the program's name.
	profilers map[string]string
	profiling sync.WaitGroup

	// link is nil unless the workload puts the sidecar at a distance.
	link *link

	url    string
	conn   *nats.Conn
	js     natsjs.JetStream
	target natsjs.Stream
	// publishFailed holds the first error of an asynchronous publish.
	publishFailed chan error
}

func newTestbed(o *options, w workload, peerName string) (*testbed, error) {
	dir, err := os.MkdirTemp("", "delayer-bench-")
	if err != nil {
		return nil, err
	}
	w.replicas = max(w.replicas, 1)
	return &testbed{
		options:       o,
		workload:      w,
		peerName:      peerName,
		dir:           dir,
		profilers:     map[string]string{},
		publishFailed: make(chan error, 1),
	}, nil
}

// close kills the testbed's processes and removes their stores.
func (bed *testbed) close() {
	bed.profiling.Wait()
	for _, closer := range bed.closers {
		_ = closer()
	}
	if bed.conn != nil {
		bed.conn.Close()
	}
	for _, p := range slices.Backward(bed.processes) {
		p.stop(os.Kill)
	}
	_ = os.RemoveAll(bed.dir)
}

// launch starts a process, which close will kill.
func (bed *testbed) launch(ctx context.Context, p *process) error {
	if err := p.start(ctx); err != nil {
		return err
	}
	bed.processes = append(bed.processes, p)
	return nil
}

// startServers starts one nats-server, or a cluster if the workload has replicas, and connects.
func (bed *testbed) startServers(ctx context.Context) error {
	count := bed.workload.replicas
	ports, err := freePorts(ctx, 3*count)
	if err != nil {
		return err
	}
	clientPorts, routePorts, profilerPorts := ports[:count], ports[count:2*count], ports[2*count:]
	for i, port := range clientPorts {
		args := []string{"-js", "-a", loopback, "-p", port, "-n", "n" + port, "-sd", filepath.Join(bed.dir, port)}
		if count > 1 {
			args = append(args, "--cluster_name", "bench", "--cluster", natsURLs(routePorts[i]))
			args = append(args, "--routes", natsURLs(routePorts...))
		}
		if bed.options.profileDir != "" {
			args = append(args, "--profile", profilerPorts[i])
			bed.profilers["nats-server"] = loopback + ":" + profilerPorts[i]
		}
		server := &process{path: filepath.Join(bed.options.binDir, "nats-server"), args: args}
		if err := bed.launch(ctx, server); err != nil {
			return err
		}
		bed.servers = append(bed.servers, server)
	}
	bed.url = natsURLs(clientPorts[0])
	if bed.workload.roundTrip > 0 {
		bed.link, err = startLink(ctx, bed.url, bed.workload.roundTrip)
		if err != nil {
			return err
		}
		bed.closers = append(bed.closers, bed.link.listener.Close)
	}
	return bed.connect(ctx)
}

// natsURLs returns the loopback URL of each port, separated by commas.
func natsURLs(ports ...string) string {
	const prefix = "nats://" + loopback + ":"
	return prefix + strings.Join(ports, ","+prefix)
}

func (bed *testbed) connect(ctx context.Context) error {
	err := poll(ctx, "nats-server", func() (err error) {
		bed.conn, err = nats.Connect(bed.url, nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond))
		return err
	})
	if err != nil {
		return err
	}
	bed.js, err = natsjs.New(bed.conn,
		natsjs.WithPublishAsyncMaxPending(publishesInFlight),
		natsjs.WithPublishAsyncErrHandler(func(_ natsjs.JetStream, _ *nats.Msg, err error) {
			select {
			case bed.publishFailed <- err:
			default:
			}
		}),
	)
	return err
}

// createTarget creates the target stream, with the peer's additions to its config. It keeps trying
// until the cluster has formed.
func (bed *testbed) createTarget(ctx context.Context, config natsjs.StreamConfig) error {
	config.Name = targetStream
	config.Subjects = append(config.Subjects, targetRoot+">")
	config.Storage = natsjs.FileStorage
	config.Replicas = bed.workload.replicas
	return poll(ctx, "the target stream", func() (err error) {
		ctx, stop := context.WithTimeout(ctx, 2*time.Second)
		defer stop()
		bed.target, err = bed.js.CreateStream(ctx, config)
		return err
	})
}

// publishAll publishes a message for each job without waiting, and then waits for all the
// acknowledgements.
func (bed *testbed) publishAll(ctx context.Context, jobs jobs, message func(job) *nats.Msg) error {
	for j := range jobs {
		if _, err := bed.js.PublishMsgAsync(message(j), natsjs.WithStallWait(runTimeout)); err != nil {
			return err
		}
	}
	select {
	case <-bed.js.PublishAsyncComplete():
	case <-ctx.Done():
	}
	select {
	case err := <-bed.publishFailed:
		return err
	default:
		return ctx.Err()
	}
}
