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
	// window is how many publishes the benchmark leaves unanswered.
	window = 4096
	// callers is how many requests it has in flight, where each must be waited for.
	callers = 64
)

// stage is fresh servers with empty stores, for one run of one workload with one peer.
type stage struct {
	*options
	workload
	peerName string
	peer     peer

	dir, url  string
	servers   []*process
	processes []*process
	// profilers has the address of each program's profiles.
	profilers map[string]string
	profiling sync.WaitGroup

	conn    *nats.Conn
	js      natsjs.JetStream
	target  natsjs.Stream
	failed  chan error
	closers []func() error
}

func newStage(o *options, w workload, peerName string) (*stage, error) {
	dir, err := os.MkdirTemp("", "delayer-bench-")
	w.replicas = max(w.replicas, 1)
	return &stage{options: o, workload: w, peerName: peerName, dir: dir, profilers: map[string]string{}, failed: make(chan error, 1)}, err
}

func (s *stage) close() {
	s.profiling.Wait()
	for _, closer := range s.closers {
		_ = closer()
	}
	if s.conn != nil {
		s.conn.Close()
	}
	for _, p := range slices.Backward(s.processes) {
		p.stop(os.Kill)
	}
	_ = os.RemoveAll(s.dir)
}

func (s *stage) spawn(ctx context.Context, path string, args ...string) (*process, error) {
	return s.launch(ctx, &process{path: path, args: args})
}

func (s *stage) launch(ctx context.Context, p *process) (*process, error) {
	if err := p.start(ctx); err != nil {
		return nil, err
	}
	s.processes = append(s.processes, p)
	return p, nil
}

func (s *stage) startServers(ctx context.Context) error {
	ports, err := freePorts(ctx, 3*s.replicas)
	if err != nil {
		return err
	}
	clients, routes, profilers := ports[:s.replicas], ports[s.replicas:2*s.replicas], ports[2*s.replicas:]
	url := func(ports ...string) string {
		return "nats://" + loopback + ":" + strings.Join(ports, ",nats://"+loopback+":")
	}
	for i, port := range clients {
		args := []string{"-js", "-a", loopback, "-p", port, "-n", "n" + port, "-sd", filepath.Join(s.dir, port)}
		if s.replicas > 1 {
			args = append(args, "--cluster_name", "bench", "--cluster", url(routes[i]), "--routes", url(routes...))
		}
		if s.profiles != "" {
			args, s.profilers["nats-server"] = append(args, "--profile", profilers[i]), loopback+":"+profilers[i]
		}
		server, err := s.spawn(ctx, filepath.Join(s.bin, "nats-server"), args...)
		if err != nil {
			return err
		}
		s.servers = append(s.servers, server)
	}
	s.url = url(clients[0])
	return s.connect(ctx)
}

func (s *stage) connect(ctx context.Context) error {
	err := poll(ctx, "nats-server", func() (err error) {
		s.conn, err = nats.Connect(s.url, nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond))
		return err
	})
	if err != nil {
		return err
	}
	s.js, err = natsjs.New(s.conn, natsjs.WithPublishAsyncMaxPending(window),
		natsjs.WithPublishAsyncErrHandler(func(_ natsjs.JetStream, _ *nats.Msg, err error) {
			select {
			case s.failed <- err:
			default:
			}
		}))
	return err
}

// createTarget tries until a cluster has formed.
func (s *stage) createTarget(ctx context.Context, config natsjs.StreamConfig) error {
	config.Name, config.Subjects = targetStream, append(config.Subjects, targetRoot+">")
	config.Storage, config.Replicas = natsjs.FileStorage, s.replicas
	return poll(ctx, "the target stream", func() (err error) {
		ctx, stop := context.WithTimeout(ctx, 2*time.Second)
		defer stop()
		s.target, err = s.js.CreateStream(ctx, config)
		return err
	})
}

// publishAll publishes what a sequence yields without waiting, and then waits for all of it.
func (s *stage) publishAll(ctx context.Context, jobs jobs, message func(job) *nats.Msg) error {
	for j := range jobs {
		if _, err := s.js.PublishMsgAsync(message(j), natsjs.WithStallWait(runTimeout)); err != nil {
			return err
		}
	}
	select {
	case <-s.js.PublishAsyncComplete():
	case <-ctx.Done():
	}
	select {
	case err := <-s.failed:
		return err
	default:
		return ctx.Err()
	}
}
