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

// watches has a watch for each stream that has an overdue request. They are shared by the whole process, so a
// thousand overdue requests cost no more than one. Its lock also guards each watch.
var watches = struct {
	sync.Mutex
	byStream map[watchKey]*watch
}{byStream: map[watchKey]*watch{}}

type watchKey struct {
	conn                      *nats.Conn
	domain, apiPrefix, stream string
}

// watch asks about one stream for as long as it has waiters.
type watch struct {
	waiters map[*waiter]bool
	stop    context.CancelFunc
	// asked counts the questions, and lastAnswered is the number of the latest that a leader has answered.
	asked, lastAnswered int
	// lostBefore is the time before which the requests that are still waiting are lost.
	lostBefore time.Time
}

type waiter struct {
	sent time.Time
	// lost is nil once it has been called.
	lost func()
}

// AfterLoss calls lost, at most once and on another goroutine, when a stream's leader answers and a request that was
// sent at a time would have missed it. That is so if the leader was elected since, or could not be reached since.
// Until stop is called, the server is asked about the stream at every Interval. Call stop once.
func AfterLoss(js natsjs.JetStream, stream string, sent time.Time, lost func()) (stop func()) {
	options := js.Options()
	key := watchKey{conn: js.Conn(), domain: options.Domain, apiPrefix: options.APIPrefix, stream: stream}
	watches.Lock()
	defer watches.Unlock()
	w := watches.byStream[key]
	if w == nil {
		w = startWatch(js, stream)
		watches.byStream[key] = w
	}
	added := &waiter{sent: sent, lost: lost}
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
		number := w.nextQuestion()
		asked := time.Now()
		hasLedFor, answered := askLeader(ctx, js, stream)
		if !answered {
			return false
		}
		for _, lost := range w.onAnswer(number, asked, hasLedFor) {
			lost()
		}
		return false
	})
	return w
}

func (w *watch) nextQuestion() (number int) {
	watches.Lock()
	defer watches.Unlock()
	w.asked++
	return w.asked
}

// onAnswer takes a leader's answer to a question, and returns the callbacks that are now due.
func (w *watch) onAnswer(number int, asked time.Time, hasLedFor time.Duration) []func() {
	watches.Lock()
	defer watches.Unlock()
	// This is the earliest time at which the leader can have been elected.
	lostBefore := asked.Add(-hasLedFor)
	if number > w.lastAnswered+1 {
		// The question before this one did not get through.
		lostBefore = asked
	}
	w.lastAnswered = max(w.lastAnswered, number)
	if lostBefore.After(w.lostBefore) {
		w.lostBefore = lostBefore
	}

	var due []func()
	for waiting := range w.waiters {
		if waiting.lost != nil && waiting.sent.Before(w.lostBefore) {
			due = append(due, waiting.lost)
			waiting.lost = nil
		}
	}
	return due
}

// askLeader asks for how long a stream's leader has led. A stream with one replica has always had its leader.
func askLeader(ctx context.Context, js natsjs.JetStream, name string) (hasLedFor time.Duration, answered bool) {
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return 0, false
	}
	info := stream.CachedInfo()
	if info.Cluster == nil || info.Cluster.LeaderSince == nil {
		return info.TimeStamp.Sub(info.Created), RequireLeader(info) == nil
	}
	// Both times are by the leader's clock, so no skew comes into it.
	return info.TimeStamp.Sub(*info.Cluster.LeaderSince), true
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
