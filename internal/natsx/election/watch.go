package election

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wait"
)

// questionTimeout is how long Poll waits for each answer. With Interval, it bounds the questions that are open.
const questionTimeout = 2 * time.Second

// watches has a watch for each stream whose next leader someone waits for. They are shared by the whole process, so a
// thousand overdue requests cost no more than one. Its lock also guards each watch.
var watches = struct {
	sync.Mutex
	byStream map[watchKey]*watch
}{byStream: map[watchKey]*watch{}}

type watchKey struct {
	conn                      *nats.Conn
	domain, apiPrefix, stream string
}

// watch asks for one stream's leader for as long as it has waiters.
type watch struct {
	waiters map[*waiter]bool
	stop    context.CancelFunc
}

type waiter struct {
	since time.Time
	// elected is nil once it has been called.
	elected func()
}

// AfterNewLeader calls elected, at most once and on another goroutine, when a stream has a leader that was elected
// after a time. Until stop is called, the server is asked about the stream at every Interval. Call stop once.
func AfterNewLeader(js natsjs.JetStream, stream string, since time.Time, elected func()) (stop func()) {
	options := js.Options()
	key := watchKey{conn: js.Conn(), domain: options.Domain, apiPrefix: options.APIPrefix, stream: stream}
	watches.Lock()
	defer watches.Unlock()
	w := watches.byStream[key]
	if w == nil {
		w = startWatch(js, stream)
		watches.byStream[key] = w
	}
	added := &waiter{since: since, elected: elected}
	w.waiters[added] = true

	return func() {
		watches.Lock()
		defer watches.Unlock()
		delete(w.waiters, added)
		if len(w.waiters) == 0 {
			w.stop()
			delete(watches.byStream, key)
		}
	}
}

func startWatch(js natsjs.JetStream, stream string) *watch {
	ctx, stop := context.WithCancel(context.Background())
	w := &watch{waiters: map[*waiter]bool{}, stop: stop}
	go Poll(ctx, func(ctx context.Context) (done bool) {
		for _, elected := range w.takeWaitersBefore(askWhenElected(ctx, js, stream)) {
			elected()
		}
		return false
	})
	return w
}

// takeWaitersBefore returns the callbacks that an election at a time is due to, and that have not been called.
func (w *watch) takeWaitersBefore(electedAt time.Time) []func() {
	watches.Lock()
	defer watches.Unlock()
	var due []func()
	for waiting := range w.waiters {
		if waiting.elected != nil && waiting.since.Before(electedAt) {
			due = append(due, waiting.elected)
			waiting.elected = nil
		}
	}
	return due
}

// askWhenElected returns the earliest time, by this host's clock, at which a stream's leader can have been elected.
// It returns the zero time if no elected leader answers.
func askWhenElected(ctx context.Context, js natsjs.JetStream, name string) time.Time {
	asked := time.Now()
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return time.Time{}
	}
	info := stream.CachedInfo()
	if info.Cluster == nil || info.Cluster.LeaderSince == nil {
		return time.Time{}
	}
	// Both times are by the leader's clock, so no skew comes into it.
	hasLedFor := info.TimeStamp.Sub(*info.Cluster.LeaderSince)
	return asked.Add(-hasLedFor)
}

// Poll calls ask at every Interval, until one call reports that it is done or the context ends. It reports whether
// a call was done. The calls overlap, because those that come before a leader is elected get no answer.
func Poll(ctx context.Context, ask func(context.Context) (done bool)) (done bool) {
	polling, stop := context.WithCancel(ctx)
	defer stop()
	answered := wait.NewSignal()
	var questions sync.WaitGroup
	for {
		questions.Go(func() {
			question, stopAsking := context.WithTimeout(polling, questionTimeout)
			defer stopAsking()
			if ask(question) {
				answered.Raise()
				stop()
			}
		})
		if !wait.Sleep(polling, Interval) {
			questions.Wait()
			return len(answered) > 0
		}
	}
}
