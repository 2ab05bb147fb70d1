//go:build unix

package chaos

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const (
	subjectCount = 64

	// Most messages are due within shortDelay. A third are due within longDelay, which is long enough
	// for a message to be checkpointed and truncated from the log.
	shortDelay = 3 * time.Second
	longDelay  = 45 * time.Second

	// callTimeout is how long a user waits for an acknowledgement or an answer.
	callTimeout = 10 * time.Second
	// serviceTimeout is how long a sidecar works on a request.
	serviceTimeout = 8 * time.Second
	// retryWait is the pause before a publish that had no responder is sent again. Such a publish was
	// certainly not stored, so the retry cannot store it twice.
	retryWait = 500 * time.Millisecond

	// maxActiveUsers limits how many users run at the same time.
	maxActiveUsers = 200_000
	// maxFollowUps limits the calls that a user makes after the first schedule.
	maxFollowUps = 3
)

// padding gives the bodies different lengths.
const padding = "The quick brown fox jumps over the lazy dog, and then it does so again, and once more for luck."

func idText(id int) string { return strconv.Itoa(id) }

func subjectOf(id int) string { return "target." + strconv.Itoa(id%subjectCount) }

// bodyOf returns the body of a version of a message. It begins with the ID and the version, so the
// audit can tell what a delivery should contain.
func bodyOf(id int, version uint8) string {
	return fmt.Sprintf("%d %d %s", id, version, padding[:id%len(padding)])
}

// entryFor builds a log entry that schedules, moves or cancels the given message ID.
func entryFor(id int, body string, headers ...string) *nats.Msg {
	return rig.Msg("delay."+subjectOf(id), body, headers...)
}

// workload is the simulated users. Each user has a goroutine and a message ID of its own. Call run
// once, and read the traces only after it has returned.
type workload struct {
	// connections[i] prefers server i. All the users share them.
	connections [clusterSize]natsjs.JetStream
	// traces[id] belongs to the user with that message ID.
	traces   []*trace
	failures requestFailures
}

// requestFailures counts the requests that got no result, by their error. It is safe for concurrent use.
type requestFailures struct {
	mu      sync.Mutex
	byCause map[string]int
}

func (f *requestFailures) add(err error) {
	cause := err.Error()
	if refusal, isRefusal := errors.AsType[*api.Error](err); isRefusal {
		cause = refusal.Status + " " + refusal.Code
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.byCause[cause]++
}

func (f *requestFailures) report(t *testing.T) {
	for _, cause := range slices.Sorted(maps.Keys(f.byCause)) {
		t.Logf("cancels and moves with no result: %d × %s", f.byCause[cause], cause)
	}
}

func newWorkload(c *cluster) *workload {
	w := &workload{failures: requestFailures{byCause: map[string]int{}}}
	for i := range clusterSize {
		w.connections[i] = rig.Must(natsjs.New(c.connect(i)))(c.t)
	}
	return w
}

// run starts users at a steady rate until the context ends, and then waits for them to finish.
func (w *workload) run(ctx context.Context, seed uint64, usersPerSecond int) {
	var users sync.WaitGroup
	slots := make(chan struct{}, maxActiveUsers)
	started := time.Now()
	for wait.Sleep(ctx, 10*time.Millisecond) {
		// On a machine that cannot keep up with the rate, this loop would never end by itself.
		for ctx.Err() == nil && len(w.traces) < int(time.Since(started).Seconds()*float64(usersPerSecond)) {
			id := len(w.traces)
			u := &user{
				connections: w.connections,
				failures:    &w.failures,
				random:      rand.New(rand.NewPCG(seed, uint64(id))),
				trace:       &trace{id: id},
			}
			w.traces = append(w.traces, u.trace)
			slots <- struct{}{}
			users.Go(func() {
				defer func() { <-slots }()
				u.run()
			})
		}
	}
	users.Wait()
}

// user schedules one message, may then change it a few times, and adds each call to its trace. It
// belongs to the goroutine that calls run.
type user struct {
	connections [clusterSize]natsjs.JetStream
	failures    *requestFailures
	random      *rand.Rand
	trace       *trace
	// version counts the user's schedules. Each schedule replaces the previous version.
	version uint8
}

func (u *user) run() {
	due := u.chooseDueTime()
	u.schedule(due)
	for followUp := range maxFollowUps {
		continues := u.random.IntN(100) < 40
		if !continues {
			return
		}
		rig.SleepUntil(u.chooseCallTime(due))
		switch choice := u.random.IntN(20); {
		case choice < 9:
			u.cancelByRequest()
		case choice < 11:
			u.cancelByHeader()
		case choice < 16:
			due = u.chooseDueTime()
			u.move(due)
		case choice < 18:
			due = u.chooseDueTime()
			u.schedule(due)
		case followUp == 0:
			u.block()
			return
		}
	}
}

// chooseDueTime returns a random due time. It is rounded to 20 ms, so that messages share due times.
func (u *user) chooseDueTime() time.Time {
	isFirst := len(u.trace.events) == 0
	maxDelay := shortDelay
	if u.random.IntN(3) == 0 && isFirst {
		maxDelay = longDelay
	}
	delay := 100*time.Millisecond + u.randomDuration(maxDelay)
	return time.Now().Add(delay).Truncate(20 * time.Millisecond)
}

// chooseCallTime returns a random time for the next call about a message with the given due time.
func (u *user) chooseCallTime(due time.Time) time.Time {
	switch u.random.IntN(4) {
	case 0:
		// Any time before the message is due.
		return time.Now().Add(u.randomDuration(max(time.Until(due), 1)))
	case 1:
		// After the due time, when a fault may still be delaying the message.
		return due.Add(u.randomDuration(4 * time.Second))
	default:
		// Within 20 ms of the due time, to race the delivery.
		return due.Add(u.randomDuration(40*time.Millisecond) - 20*time.Millisecond)
	}
}

func (u *user) randomDuration(limit time.Duration) time.Duration {
	return time.Duration(u.random.Int64N(int64(limit)))
}

func (u *user) schedule(due time.Time) {
	u.version++
	id := u.trace.id
	msg := entryFor(id, bodyOf(id, u.version), rig.At(due), "Delayer-Id:"+idText(id))
	u.publish(event{kind: schedule, version: u.version, due: due.UnixNano()}, msg)
}

func (u *user) cancelByHeader() {
	id := u.trace.id
	u.publish(event{kind: cancel}, entryFor(id, "", "Delayer-Cancel:"+idText(id)))
}

func (u *user) block() {
	id := u.trace.id
	subject := fmt.Sprintf("$KV.DELAYER_CANCEL.block.id.%d.%s", id, subjectOf(id))
	u.publish(event{kind: block}, rig.Msg(subject, "", "Nats-TTL:5m"))
}

func (u *user) cancelByRequest() {
	request(u, event{kind: cancel}, api.Cancel, api.CancelRequest{ID: idText(u.trace.id)})
}

func (u *user) move(due time.Time) {
	body := api.MoveRequest{ID: idText(u.trace.id), When: api.When{At: due.Format(time.RFC3339Nano)}}
	request(u, event{kind: move, due: due.UnixNano()}, api.Move, body)
}

// publish makes a call with a JetStream publish, whose only answer is the acknowledgement.
func (u *user) publish(e event, msg *nats.Msg) {
	u.call(e, func(ctx context.Context, js natsjs.JetStream) (answer, error) {
		attempts := int(callTimeout / retryWait)
		_, err := js.PublishMsg(ctx, msg, natsjs.WithRetryAttempts(attempts), natsjs.WithRetryWait(retryWait))
		return stored, err
	})
}

// request makes a call with a request to the sidecar's API.
func request[Body api.CancelRequest | api.MoveRequest](u *user, e event, verb string, body Body) {
	subject := "delayer.api." + verb + "." + subjectOf(u.trace.id)
	u.call(e, func(ctx context.Context, js natsjs.JetStream) (answer, error) {
		reply, err := api.Call[api.Reply](ctx, js.Conn(), subject, body)
		if err != nil {
			u.failures.add(err)
		}
		return answerOfResult[reply.Result], err
	})
}

// call runs send on a random connection, and adds the event to the trace with its times and its
// answer. After any error the answer is unknown: the call may take effect at any later time, or never.
func (u *user) call(e event, send func(context.Context, natsjs.JetStream) (answer, error)) {
	ctx, stop := context.WithTimeout(context.Background(), callTimeout)
	defer stop()
	js := u.connections[u.random.IntN(clusterSize)]
	e.start = time.Now().UnixNano()
	result, err := send(ctx, js)
	e.end = time.Now().UnixNano()
	e.answer = result
	if err != nil {
		e.answer = unknown
	}
	u.trace.events = append(u.trace.events, e)
}
