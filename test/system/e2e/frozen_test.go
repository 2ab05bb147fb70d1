package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// asker sends plain requests, as any NATS client could, and counts every reply to each.
type asker struct {
	r     *rig.Rig
	inbox string

	mu      sync.Mutex
	replies map[string][]*nats.Msg
}

func newAsker(r *rig.Rig) *asker {
	a := &asker{r: r, inbox: nats.NewInbox() + ".", replies: map[string][]*nats.Msg{}}
	rig.Must(r.Conn.Subscribe(a.inbox+"*", func(reply *nats.Msg) {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.replies[reply.Subject] = append(a.replies[reply.Subject], reply)
	}))(r.T)
	return a
}

// ask sends a request under a name, and does not wait.
func (a *asker) ask(name, subject, body string) {
	a.r.T.Helper()
	rig.Must(0, a.r.Conn.PublishRequest(subject, a.inbox+name, []byte(body)))(a.r.T)
}

func (a *asker) repliesTo(name string) []*nats.Msg {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.replies[a.inbox+name]
}

func (a *asker) await(name string) *nats.Msg {
	a.r.T.Helper()
	a.r.Eventually("request "+name+" is answered", func() bool { return len(a.repliesTo(name)) > 0 })
	return a.repliesTo(name)[0]
}

// awaitAllServe sends requests until a number of instances have each answered one more, and returns their stats.
func awaitAllServe(r *rig.Rig, instances int) []micro.EndpointStats {
	r.T.Helper()
	read := func() map[string]micro.EndpointStats {
		replies := rig.Must(r.Conn.SubscribeSync(nats.NewInbox()))(r.T)
		defer func() { _ = replies.Unsubscribe() }()
		rig.Must(0, r.Conn.PublishRequest("$SRV.STATS.delayer", replies.Subject, nil))(r.T)
		byInstance := map[string]micro.EndpointStats{}
		for range instances {
			var stats micro.Stats
			rig.Must(0, json.Unmarshal(rig.Must(replies.NextMsg(rig.Timeout))(r.T).Data, &stats))(r.T)
			for _, endpoint := range stats.Endpoints {
				if endpoint.Name == "settings" {
					byInstance[stats.ID] = *endpoint
				}
			}
		}
		return byInstance
	}
	before := read()
	var serving []micro.EndpointStats
	r.Eventually("every instance takes requests", func() bool {
		_, _ = r.Conn.Request("delayer.api.settings", nil, 100*time.Millisecond) // The stats show who answered.
		serving = nil
		for id, stats := range read() {
			if stats.NumRequests > before[id].NumRequests {
				serving = append(serving, stats)
			}
		}
		return len(serving) == instances
	})
	return serving
}

// awaitMoved waits until a number of instances have left the first queue group, and take requests in another.
func awaitMoved(r *rig.Rig, instances int) {
	r.T.Helper()
	isInFirst := func(stats micro.EndpointStats) bool { return stats.QueueGroup == micro.DefaultQueueGroup }
	r.Eventually("the instances have left the first queue group", func() bool {
		return !slices.ContainsFunc(awaitAllServe(r, instances), isInFirst)
	})
	awaitAllServe(r, instances)
}

func TestAFrozenInstanceStopsGettingRequests(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 3})
	r.Sidecar(sidecar.Config{})
	frozen := r.Proxy()
	r.Launch(r.Connect(frozen.URL), sidecar.Config{})
	r.AwaitPartitionCounts(1, 1, 1)
	subject := subjectIn(0, 3)
	a := newAsker(r)

	// Each of these cancels that the frozen instance swallows would end a message if it were handled later.
	const count = 60
	frozen.Hold()
	for i := range count {
		a.ask(fmt.Sprint("early", i), "delayer.api.cancel."+subject, fmt.Sprintf(`{"id":"m%d"}`, i))
	}

	// Requests flow while the others move to another queue group. None may be handled in both groups.
	stopFlow := flowOfRequests(a, "delayer.api.get."+subject, `{"id":"none"}`)
	r.AwaitPartitionCounts(2, 1)
	awaitMoved(r, 2)
	stopFlow()

	// An instance that starts now must not join the frozen one.
	r.Launch(r.Connect(r.URL), sidecar.Config{})
	r.AwaitPartitionCounts(1, 1, 1)
	for i := range count {
		name := fmt.Sprint("schedule", i)
		a.ask(name, "delayer.api.schedule."+subject, fmt.Sprintf(`{"id":"m%d","in":"1h"}`, i))
		rig.Contains(t, string(a.await(name).Data), `"pending"`)
	}

	frozen.Release()
	r.AwaitPartitionCounts(1, 1, 1, 0)
	awaitAllServe(r, 4)
	swallowed := 0
	for i := range count {
		rig.Equal(t, "a message after the thaw", r.Get(subject, fmt.Sprint("m", i)).State, client.StatePending)
		if len(a.repliesTo(fmt.Sprint("early", i))) == 0 {
			swallowed++
		}
	}
	if swallowed == 0 {
		t.Fatal("the frozen instance swallowed no cancel, so the test shows nothing")
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for name, replies := range a.replies {
		rig.Equal(t, "the replies to "+name, len(replies), 1)
	}
}

// flowOfRequests sends a request every millisecond, until stop is called.
func flowOfRequests(a *asker, subject, body string) (stop func()) {
	stopped := make(chan struct{})
	var flow sync.WaitGroup
	flow.Go(func() {
		ticker := time.NewTicker(time.Millisecond)
		defer ticker.Stop()
		for i := 0; ; i++ {
			_ = a.r.Conn.PublishRequest(subject, a.inbox+strconv.Itoa(i), []byte(body)) // Only the replies count.
			select {
			case <-ticker.C:
			case <-stopped:
				return
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(stopped)
		flow.Wait()
	})
	a.r.T.Cleanup(stop)
	return stop
}

func TestTheReplacementOfAFrozenInstanceGetsEveryRequest(t *testing.T) {
	r := bare(t)
	frozen := r.Proxy()
	r.Launch(r.Connect(frozen.URL), sidecar.Config{Partitions: 1}).AwaitLog("msg=dispatching")
	frozen.Hold()
	defer frozen.Release()
	r.Sidecar(sidecar.Config{})
	awaitMoved(r, 1)
	for range 30 {
		rig.Must(r.Conn.Request("delayer.api.settings", nil, rig.Timeout))(t)
	}
}

func TestAStalledConnectionThatItsInstanceHasLeftGetsNoRequests(t *testing.T) {
	r := bare(t)
	stalled := r.Proxy()
	conn := r.Connect(stalled.URL+","+r.URL, nats.DontRandomize())
	r.Launch(conn, sidecar.Config{Partitions: 1}).AwaitLog("msg=dispatching")
	stalled.Hold()
	// The end of the connection waits behind this message, so the server does not learn of it.
	rig.Must(0, conn.Publish("held", nil))(t)
	rig.Must(0, conn.ForceReconnect())(t)
	r.Eventually("the instance has reconnected", func() bool { return conn.ConnectedUrl() == r.URL })
	rig.Must(0, conn.Flush())(t)

	awaitMoved(r, 1)
	for range 30 {
		rig.Must(r.Conn.Request("delayer.api.settings", nil, rig.Timeout))(t)
	}
}
