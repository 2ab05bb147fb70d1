package e2e

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

var (
	everyFullCase = flag.Bool("full", false, "run every case of the tests of full storage")
	fullStall     = flag.Duration("full.stall", rig.Timeout, "how long a test of full storage may make no progress")
)

// storageBytes is the storage that a deployment has in these tests, for each replica.
const storageBytes = 32 << 20

// storageLimit says what limits a deployment's storage.
type storageLimit string

const (
	serverLimit  storageLimit = "server"    // max_file_store
	accountLimit storageLimit = "account"   // the account's max_file
	ownLimit     storageLimit = "max-bytes" // serve --max-bytes
	clusterLimit storageLimit = "cluster"   // the account's max_file, on three servers
)

var storageLimits = []storageLimit{serverLimit, accountLimit, ownLimit, clusterLimit}

// fullRig is a rig with little storage, whose sidecars are processes with the default --trim-after.
type fullRig struct {
	*rig.Rig
	limit storageLimit
	// flags are those of "delayer serve".
	flags []string
}

// newFullRig starts the servers, and no sidecar. Unless inCI is set, it skips the test without -full.
func newFullRig(t *testing.T, limit storageLimit, inCI bool) *fullRig {
	t.Helper()
	if !inCI && !*everyFullCase {
		t.Skip(`"make test-full" runs this case`)
	}
	t.Parallel()
	f := &fullRig{limit: limit, flags: []string{"--core-rate=50000", "--core-byte-rate=24MiB"}}
	switch limit {
	case serverLimit:
		f.Rig = rig.New(t, func(o *server.Options) { o.JetStreamMaxStore = storageBytes })
	case accountLimit:
		f.Rig = rig.New(t, func(o *server.Options) { limitAccountStorage(t, o, storageBytes) })
	case ownLimit:
		f.Rig = rig.New(t, nil)
		f.flags = append(f.flags, fmt.Sprint("--max-bytes=", storageBytes))
	case clusterLimit:
		f.Rig = clusterWithLittleStorage(t)
	}
	return f
}

func limitAccountStorage(t *testing.T, o *server.Options, bytes int) {
	rig.Must(0, o.ProcessConfigString(fmt.Sprintf(`no_auth_user: u
		accounts {A: {jetstream: {max_file: %d, max_mem: 1GB}, users: [{user: u, password: p}]}}`, bytes)))(t)
}

// clusterWithLittleStorage starts three servers, and returns the first.
func clusterWithLittleStorage(t *testing.T) *rig.Rig {
	ports := []int{rig.FreePort(t), rig.FreePort(t), rig.FreePort(t)}
	cluster := &growingCluster{t: t}
	for i, port := range ports {
		cluster.nodes = append(cluster.nodes, rig.New(t, func(o *server.Options) {
			limitAccountStorage(t, o, len(ports)*storageBytes)
			o.ServerName = fmt.Sprint("n", i)
			o.Cluster = server.ClusterOpts{Name: "c", Host: "127.0.0.1", Port: port}
			o.Routes = server.RoutesFromStr(fmt.Sprint("nats://127.0.0.1:", ports[(i+1)%len(ports)]))
		}))
	}
	cluster.seed = cluster.nodes[0]
	cluster.awaitPeers()
	return cluster.seed
}

// serve starts a sidecar, and waits until it is dispatching.
func (f *fullRig) serve() *rig.Process {
	f.T.Helper()
	p := f.Serve(f.flags...)
	p.AwaitLog("msg=dispatching")
	return p
}

// end sends a sidecar a signal, and waits for it to exit.
func (f *fullRig) end(p *rig.Process, signal os.Signal) {
	f.T.Helper()
	p.Signal(signal)
	status := p.Exit()
	if signal == syscall.SIGTERM {
		rig.Equal(f.T, "the exit status", status, 0)
	}
}

// floodShape describes the messages of a flood.
type floodShape struct {
	bodyBytes, subjects int
}

var (
	largeOnOne  = floodShape{bodyBytes: 8 << 10, subjects: 1}
	largeOnMany = floodShape{bodyBytes: 8 << 10, subjects: 200}
	tinyOnOne   = floodShape{bodyBytes: 16, subjects: 1}
	tinyOnMany  = floodShape{bodyBytes: 16, subjects: 200}
)

func (s floodShape) String() string { return fmt.Sprintf("%dB_on_%d", s.bodyBytes, s.subjects) }

// filling returns about how many of the messages take up the whole storage.
func (s floodShape) filling() int {
	const overheadBytes = 110
	return storageBytes / (s.bodyBytes + overheadBytes)
}

// flood is a publisher that never backs off, and a core subscriber to what it schedules. Its messages
// have random bodies, a number as their ID, and the targets due.0, due.1 and so on.
type flood struct {
	t       *testing.T
	shape   floodShape
	prefix  string
	headers []string

	stopPublishing context.CancelFunc
	publishers     sync.WaitGroup

	mu       sync.Mutex
	attempts int
	// acked has the IDs that were acknowledged. unclear has those that were not refused either.
	acked   []string
	unclear map[string]bool
	// refusals counts the refused publishes, and failures counts every error by its text.
	refusals int
	failures map[string]int
	// received counts the deliveries of each ID.
	received map[string]int
}

// flood starts to publish to <prefix>.<number> on four connections, two of them asynchronous.
func (f *fullRig) flood(prefix string, shape floodShape, headers ...string) *flood {
	ctx, stop := context.WithCancel(context.Background())
	fl := &flood{
		t: f.T, shape: shape, prefix: prefix, headers: headers, stopPublishing: stop,
		unclear: map[string]bool{}, failures: map[string]int{}, received: map[string]int{},
	}
	subscriber := f.Connect(f.URL)
	sub := rig.Must(subscriber.Subscribe("due.*", fl.onDelivery))(f.T)
	rig.Must(0, sub.SetPendingLimits(-1, -1))(f.T)
	rig.Must(0, subscriber.Flush())(f.T)

	for _, window := range []int{1, 1, 32, 256} {
		js := rig.Must(natsjs.New(f.Connect(f.URL), natsjs.WithPublishAsyncTimeout(5*time.Second)))(f.T)
		fl.publishers.Go(func() {
			defer js.CleanupPublisher()
			for ctx.Err() == nil {
				fl.publish(js, window)
			}
		})
	}
	f.T.Cleanup(func() {
		fl.stop()
		f.T.Log(fl)
	})
	return fl
}

// publish sends count messages, and then waits for their answers.
func (fl *flood) publish(js natsjs.JetStream, count int) {
	fl.mu.Lock()
	first := fl.attempts
	fl.attempts += count
	fl.mu.Unlock()

	futures := map[string]natsjs.PubAckFuture{}
	for number := first; number < first+count; number++ {
		id := strconv.Itoa(number)
		msg := rig.Msg(fmt.Sprint(fl.prefix, ".", number%fl.shape.subjects), "", fl.headers...)
		msg.Header.Set("Delayer-Id", id)
		msg.Header.Set("Number", id)
		msg.Data = randomBytes(fl.shape.bodyBytes)
		future, err := js.PublishMsgAsync(msg, natsjs.WithRetryAttempts(0))
		if err != nil {
			fl.onAnswer(id, err)
			continue
		}
		futures[id] = future
	}
	for id, future := range futures {
		select {
		case <-future.Ok():
			fl.onAnswer(id, nil)
		case err := <-future.Err():
			fl.onAnswer(id, err)
		}
	}
}

func randomBytes(count int) []byte {
	data := make([]byte, count)
	_, _ = rand.Read(data) // It never fails.
	return data
}

func (fl *flood) onAnswer(id string, err error) {
	fl.mu.Lock()
	defer fl.mu.Unlock()
	if err == nil {
		fl.acked = append(fl.acked, id)
		return
	}
	fl.failures[err.Error()]++
	if api.IsFull(err) || errors.Is(err, natsjs.ErrNoStreamResponse) {
		fl.refusals++
	} else {
		fl.unclear[id] = true
	}
}

func (fl *flood) onDelivery(msg *nats.Msg) {
	fl.mu.Lock()
	defer fl.mu.Unlock()
	fl.received[msg.Header.Get("Number")]++
}

func (fl *flood) String() string {
	fl.mu.Lock()
	defer fl.mu.Unlock()
	return fmt.Sprintf("%d acknowledged, %d received, errors: %v", len(fl.acked), len(fl.received), fl.failures)
}

func (fl *flood) stop() {
	fl.stopPublishing()
	fl.publishers.Wait()
}

// acknowledged returns the IDs that have been acknowledged so far.
func (fl *flood) acknowledged() []string {
	fl.mu.Lock()
	defer fl.mu.Unlock()
	return fl.acked
}

// await waits until missing returns zero or less. It fails if that number stops falling. missing is
// called with the lock held.
func (fl *flood) await(what string, missing func() int) {
	fl.t.Helper()
	ticker := time.NewTicker(10 * time.Millisecond)
	defer ticker.Stop()
	var last int
	for fell := time.Now(); time.Since(fell) < *fullStall; <-ticker.C {
		fl.mu.Lock()
		left := missing()
		fl.mu.Unlock()
		if left <= 0 {
			return
		}
		if left != last {
			last = left
			fell = time.Now()
		}
	}
	fl.t.Fatalf("stalled with %d to go, waiting until %s", last, what)
}

// awaitFull waits until publishes are refused. If deliveries keep up, as they may on a slow machine, it
// returns once the storage has been used three times over.
func (fl *flood) awaitFull() {
	fl.t.Helper()
	fl.await("publishes are refused", func() int {
		if fl.refusals > 0 {
			return 0
		}
		return 3*fl.shape.filling() - len(fl.acked)
	})
}

// awaitTaken waits until count more messages have been acknowledged.
func (fl *flood) awaitTaken(count int) {
	fl.t.Helper()
	goal := len(fl.acknowledged()) + count
	fl.await("more messages are taken", func() int { return goal - len(fl.acked) })
}

// awaitDelivered waits for every message that has been acknowledged so far.
func (fl *flood) awaitDelivered() {
	fl.t.Helper()
	owed := fl.acknowledged()
	fl.await("the acknowledged messages are delivered", func() int {
		for len(owed) > 0 && fl.received[owed[0]] > 0 {
			owed = owed[1:]
		}
		return len(owed)
	})
}

// finish stops the publisher. It requires that each acknowledged message arrives once, and that no
// refused message arrives.
func (fl *flood) finish() {
	fl.t.Helper()
	fl.stop()
	fl.awaitDelivered()
	fl.mu.Lock()
	defer fl.mu.Unlock()
	acked := map[string]bool{}
	for _, id := range fl.acked {
		acked[id] = true
	}
	for id, count := range fl.received {
		rig.Equal(fl.t, "the deliveries of "+id, count, 1)
		rig.Equal(fl.t, "whether the refused message "+id+" was delivered", !acked[id] && !fl.unclear[id], false)
	}
}
