//go:build unix

package chaos

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const (
	// plainSubject is in the target stream, and no user schedules for it.
	plainSubject = "target.plain"
	// plainInterval is the time between two publishes of a plain publisher.
	plainInterval = 100 * time.Millisecond
)

// plainMessages has a message for each stream that a delivery writes to, in the order of those writes.
var plainMessages = [...]func() *nats.Msg{
	func() *nats.Msg { return rig.Msg("$KV.DELAYER_CANCEL.plain", "") },
	func() *nats.Msg { return rig.Msg("delay."+plainSubject, "", "Delayer-Cancel:nothing") },
	func() *nats.Msg { return rig.Msg(plainSubject, "") },
}

// plainPublishers shows for how long the servers themselves stall a client. On a connection to each server, it
// publishes to each stream of plainMessages, and no publish waits for the one before it. Call run once, and report
// after it has returned.
type plainPublishers struct {
	connections [clusterSize]natsjs.JetStream
	started     time.Time

	mu sync.Mutex
	// stored has the times of the acknowledgements in order, by connection and stream.
	stored [clusterSize][len(plainMessages)][]time.Time
}

// run publishes until the context ends.
func (p *plainPublishers) run(ctx context.Context) {
	p.started = time.Now()
	var publishes sync.WaitGroup
	for wait.Sleep(ctx, plainInterval) {
		for connection := range p.connections {
			for stream := range plainMessages {
				publishes.Go(func() { p.publish(ctx, connection, stream) })
			}
		}
	}
	publishes.Wait()
}

func (p *plainPublishers) publish(ctx context.Context, connection, stream int) {
	ctx, stop := context.WithTimeout(ctx, callTimeout)
	defer stop()
	_, err := p.connections[connection].PublishMsg(ctx, plainMessages[stream](), natsjs.WithRetryAttempts(0))
	if err != nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stored[connection][stream] = append(p.stored[connection][stream], time.Now())
}

// stallAt returns how long a publisher that starts at a time on a connection waits until each stream has stored
// something. It reports false if the run ended first.
func (p *plainPublishers) stallAt(connection int, start time.Time) (stall time.Duration, known bool) {
	for _, stored := range p.stored[connection] {
		next, _ := slices.BinarySearchFunc(stored, start, time.Time.Compare)
		if next == len(stored) {
			return 0, false
		}
		stall = max(stall, stored[next].Sub(start))
	}
	return stall, true
}

// report logs the stalls of publishers that start at even intervals, which compare with the lateness of deliveries.
func (p *plainPublishers) report(t *testing.T) {
	var stalls []time.Duration
	for connection := range p.connections {
		for start := p.started; ; start = start.Add(plainInterval) {
			stall, known := p.stallAt(connection, start)
			if !known {
				break
			}
			stalls = append(stalls, stall)
		}
	}
	rig.Equal(t, "whether the plain publishers have stored anything", len(stalls) > 0, true)
	slices.Sort(stalls)
	inTime, _ := slices.BinarySearch(stalls, serviceTimeout)
	t.Logf("stall of plain publishers: median %v, p99 %v, worst %v; longer than a request's %v: %.1f%%",
		quantile(stalls, 0.5), quantile(stalls, 0.99), quantile(stalls, 1),
		serviceTimeout, 100*float64(len(stalls)-inTime)/float64(len(stalls)))
}

// worstStall returns the longest stall of a publisher that starts between two times.
func (p *plainPublishers) worstStall(from, to time.Time) (worst time.Duration) {
	for connection := range p.connections {
		for start := from; start.Before(to); start = start.Add(plainInterval) {
			stall, _ := p.stallAt(connection, start)
			worst = max(worst, stall)
		}
	}
	return worst
}
