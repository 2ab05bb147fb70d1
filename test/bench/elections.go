package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
)

const (
	// faultRate is how many messages come due each second during a fault.
	faultRate = 200
	// A cancel is requested every cancelInterval, and its user waits for cancelDeadline.
	cancelInterval = 50 * time.Millisecond
	cancelDeadline = 10 * time.Second
	// witnessInterval is the time between two tries of a plain client.
	witnessInterval = 25 * time.Millisecond
)

var electionWorkloads = []workload{
	{
		name: "leader-killed", peers: onlyDelayer, long: true, replicas: 3,
		measurements: []measurement{serverFault{
			lasts: 18 * time.Second, inject: killLogLeader,
			worst: killWorst, outage: killOutage, excess: killExcess, leaderless: killLeaderless, failed: killFailed,
		}.measure},
	},
	{
		name: "servers-restarted", peers: onlyDelayer, long: true, replicas: 3,
		measurements: []measurement{serverFault{
			lasts: 24 * time.Second, inject: restartInTurn,
			worst: rollWorst, outage: rollOutage, excess: rollExcess, leaderless: rollLeaderless, failed: rollFailed,
		}.measure},
	},
}

// serverFault measures a steady load, and cancels by request, while something happens to the servers. Plain clients
// run beside them, and show for how long the cluster itself was out.
type serverFault struct {
	lasts time.Duration
	// inject causes the fault. It leaves every server running, and returns by end.
	inject func(ctx context.Context, bed *testbed, end time.Time) error

	worst, outage, excess, leaderless, failed metric
}

func (s serverFault) measure(ctx context.Context, bed *testbed) (figures, error) {
	d, _ := bed.peer.(delayer)
	doomed := dueTomorrow(int(s.lasts / cancelInterval))
	if err := scheduleAll(ctx, d, doomed); err != nil {
		return nil, err
	}
	load := &batch{
		name:     "load",
		count:    int(s.lasts.Seconds()) * faultRate,
		start:    time.Now().Add(4 * time.Second),
		interval: time.Second / faultRate,
	}
	if err := scheduleBurst(ctx, d, load); err != nil {
		return nil, err
	}

	end := load.start.Add(s.lasts)
	var outage, leaderless time.Duration
	var failed int
	var all errgroup.Group
	all.Go(func() error {
		outage = longestSilence(ctx, end, witnessInterval, plainPublishers(bed))
		return nil
	})
	all.Go(func() error {
		leaderless = longestSilence(ctx, end, 4*witnessInterval, plainReaders(bed))
		return nil
	})
	all.Go(func() error {
		failed = d.cancelSteadily(ctx, doomed)
		return nil
	})
	all.Go(func() error {
		if err := sleepUntil(ctx, load.start.Add(2*time.Second)); err != nil {
			return err
		}
		return s.inject(ctx, bed, end)
	})
	if err := all.Wait(); err != nil {
		return nil, err
	}
	if err := awaitReplicas(ctx, bed); err != nil {
		return nil, err
	}

	late, err := audit(ctx, bed.target, load)
	return figures{
		s.worst:      late.most().Seconds(),
		s.outage:     outage.Seconds(),
		s.excess:     max(late.most()-outage, 0).Seconds(),
		s.leaderless: leaderless.Seconds(),
		s.failed:     float64(failed),
	}, err
}

// cancelSteadily cancels a batch by one request at each cancelInterval, and counts those that fail.
func (d delayer) cancelSteadily(ctx context.Context, b *batch) int {
	var failed atomic.Int64
	var requests sync.WaitGroup
	started := time.Now()
	for j := range b.jobs {
		if sleepUntil(ctx, started.Add(time.Duration(j.number)*cancelInterval)) != nil {
			break
		}
		requests.Go(func() {
			ctx, stop := context.WithTimeout(ctx, cancelDeadline)
			defer stop()
			if err := d.cancel(ctx, j); err != nil && failed.Add(1) == 1 {
				fmt.Fprintln(os.Stderr, "the first cancel that failed:", err)
			}
		})
	}
	requests.Wait()
	return int(failed.Load())
}

// witness is one try of a plain client at the cluster.
type witness func(context.Context) error

// plainPublishers returns a publish to each stream that a delivery has to write to. Each elects its own leader.
func plainPublishers(bed *testbed) []witness {
	publish := func(subject, headerName, value string) witness {
		return func(ctx context.Context) error {
			msg := &nats.Msg{Subject: subject, Header: nats.Header{headerName: {value}}}
			_, err := bed.js.PublishMsg(ctx, msg, natsjs.WithRetryAttempts(0))
			return err
		}
	}
	return []witness{
		publish(targetRoot+"witness.0", "From", "witness"),
		publish("delay."+targetRoot+"witness.0", "Delayer-Cancel", "nothing"),
		publish("$KV.DELAYER_CANCEL.witness", "From", "witness"),
	}
}

// plainReaders returns a request to each further leader that a sidecar needs for a new consumer: the cluster's, and
// that of the stream with the manifests.
func plainReaders(bed *testbed) []witness {
	ask := func(subject string) witness {
		return func(ctx context.Context) error {
			_, err := bed.conn.RequestWithContext(ctx, subject, nil)
			return err
		}
	}
	return []witness{ask("$JS.API.STREAM.NAMES"), ask("$JS.API.STREAM.INFO.DELAYER_INDEX")}
}

// longestSilence tries each witness at an interval until a time, and returns the longest that any of them went
// without a success. No try waits for the one before it.
func longestSilence(ctx context.Context, end time.Time, interval time.Duration, witnesses []witness) time.Duration {
	var mu sync.Mutex
	var longest time.Duration
	lastSuccess := slices.Repeat([]time.Time{time.Now()}, len(witnesses))
	var tries sync.WaitGroup
	for time.Now().Before(end) && sleepUntil(ctx, time.Now().Add(interval)) == nil {
		for i, try := range witnesses {
			tries.Go(func() {
				ctx, stop := context.WithTimeout(ctx, time.Second)
				defer stop()
				if try(ctx) != nil {
					return
				}
				mu.Lock()
				defer mu.Unlock()
				longest = max(longest, time.Since(lastSuccess[i]))
				lastSuccess[i] = time.Now()
			})
		}
	}
	tries.Wait()
	return max(longest, end.Sub(slices.MinFunc(lastSuccess, time.Time.Compare)))
}

// killLogLeader kills the server that leads the log, and starts it again at the end.
func killLogLeader(ctx context.Context, bed *testbed, end time.Time) error {
	log, err := bed.js.Stream(ctx, logStream)
	if err != nil {
		return err
	}
	name := log.CachedInfo().Cluster.Leader
	i := slices.IndexFunc(bed.servers, func(p *process) bool { return slices.Contains(p.args, name) })
	if i < 0 {
		return fmt.Errorf("the log's leader %q is none of the servers", name)
	}
	bed.servers[i].stop(os.Kill)
	if err := sleepUntil(ctx, end); err != nil {
		return err
	}
	return bed.servers[i].start(ctx)
}

// restartInTurn stops each server cleanly for 3 s. It goes on to the next once every replica is current.
func restartInTurn(ctx context.Context, bed *testbed, end time.Time) error {
	for _, server := range bed.servers {
		if err := awaitReplicas(ctx, bed); err != nil {
			return err
		}
		if time.Until(end) < 3*time.Second {
			return fmt.Errorf("the replicas took too long to catch up (%w)", errLeadTooShort)
		}
		server.stop(syscall.SIGTERM)
		if err := sleepUntil(ctx, time.Now().Add(3*time.Second)); err != nil {
			return err
		}
		if err := server.start(ctx); err != nil {
			return err
		}
		// Until the others have heard from the server again, they may still report it as current.
		if err := sleepUntil(ctx, time.Now().Add(2*time.Second)); err != nil {
			return err
		}
	}
	return nil
}

// awaitReplicas waits until every stream has a leader, and only current replicas.
func awaitReplicas(ctx context.Context, bed *testbed) error {
	isBehind := func(replica *natsjs.PeerInfo) bool { return !replica.Current || replica.Offline }
	return poll(ctx, "the replicas", func() error {
		ctx, stop := context.WithTimeout(ctx, time.Second)
		defer stop()
		streams := bed.js.ListStreams(ctx)
		var behind error
		for info := range streams.Info() {
			if info.Cluster.Leader == "" || slices.ContainsFunc(info.Cluster.Replicas, isBehind) {
				behind = fmt.Errorf("stream %s has no leader, or a replica that is behind", info.Config.Name)
			}
		}
		return cmp.Or(streams.Err(), behind)
	})
}
