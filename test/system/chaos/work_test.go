//go:build unix

package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const (
	subjects = 64
	// A third of the messages wait long enough to go through a checkpoint and the cut.
	shortWait, longWait = 3 * time.Second, 45 * time.Second
	answerPatience      = 10 * time.Second
	// retryWait is for a publish that had no responder, and so was certainly not stored.
	retryWait  = 500 * time.Millisecond
	maxStories = 200_000

	firstStamp, secondStamp = "First", "Second"
)

func subjectOf(id int) string { return "target." + strconv.Itoa(id%subjects) }

func bodyOf(id int, version uint8) string {
	return fmt.Sprintf("%d %d %s", id, version, padding[:id%len(padding)])
}

const padding = "The quick brown fox jumps over the lazy dog, and then it does so again, and once more for luck."

// work is publishers on each server, and all that they were told.
type work struct {
	doors   [size]natsjs.JetStream
	stories []*story
	running sync.WaitGroup
}

func newWork(c *cluster) *work {
	w := &work{}
	for i := range size {
		w.doors[i] = rig.Must(natsjs.New(c.connect(i)))(c.T)
	}
	return w
}

// run begins stories at a rate until the context ends, and then waits for their ends.
func (w *work) run(ctx context.Context, seed uint64, perSecond int) {
	slots := make(chan struct{}, maxStories)
	for started := time.Now(); wait.Sleep(ctx, 10*time.Millisecond); {
		for len(w.stories) < int(time.Since(started).Seconds()*float64(perSecond)) {
			s := &story{id: len(w.stories)}
			w.stories = append(w.stories, s)
			slots <- struct{}{}
			w.running.Go(func() {
				defer func() { <-slots }()
				(&teller{w, s, rand.New(rand.NewPCG(seed, uint64(s.id)))}).tell()
			})
		}
	}
	w.running.Wait()
}

// teller is one user, with one ID.
type teller struct {
	*work
	*story
	random *rand.Rand
}

func (u *teller) upTo(most time.Duration) time.Duration {
	return time.Duration(u.random.Int64N(int64(most)))
}

// nextDue is on a coarse grid, so that messages share due times.
func (u *teller) nextDue() time.Time {
	most := shortWait
	if u.random.IntN(3) == 0 && len(u.events) == 0 {
		most = longWait
	}
	return time.Now().Add(100*time.Millisecond + u.upTo(most)).Truncate(20 * time.Millisecond)
}

func (u *teller) tell() {
	due := u.nextDue()
	u.schedule(due)
	for step := 0; step < 3 && u.random.IntN(100) < 40; step++ {
		// Most race the due time, or come after it while a fault holds the message up.
		switch u.random.IntN(4) {
		case 0:
			rig.Until(time.Now().Add(u.upTo(max(time.Until(due), 1))))
		case 1:
			rig.Until(due.Add(u.upTo(4 * time.Second)))
		default:
			rig.Until(due.Add(u.upTo(40*time.Millisecond) - 20*time.Millisecond))
		}
		switch choice := u.random.IntN(20); {
		case choice < 9:
			request(u, event{verb: cancel}, api.Cancel, api.CancelRequest{ID: strconv.Itoa(u.id)})
		case choice < 11:
			u.publish(event{verb: cancel}, rig.Msg("delay."+subjectOf(u.id), "", "Delayer-Cancel:"+strconv.Itoa(u.id)))
		case choice < 16:
			due = u.nextDue()
			request(u, event{verb: move, due: due.UnixNano()}, api.Move, api.MoveRequest{ID: strconv.Itoa(u.id), When: api.When{At: due.Format(time.RFC3339Nano)}})
		case choice < 18:
			due = u.nextDue()
			u.schedule(due)
		case step == 0:
			block := rig.Msg(fmt.Sprintf("$KV.DELAYER_CANCEL.block.id.%d.%s", u.id, subjectOf(u.id)), "", "Nats-TTL:5m")
			u.publish(event{verb: putBlock}, block)
			return
		}
	}
}

func (u *teller) schedule(due time.Time) {
	u.versions++
	e := event{verb: schedule, version: u.versions, due: due.UnixNano()}
	u.publish(e, rig.Msg("delay."+subjectOf(u.id), bodyOf(u.id, e.version), rig.At(due), "Delayer-Id:"+strconv.Itoa(u.id)))
}

func (u *teller) publish(e event, msg *nats.Msg) {
	u.record(e, func(ctx context.Context, js natsjs.JetStream) (answer, error) {
		_, err := js.PublishMsg(ctx, msg, natsjs.WithRetryAttempts(int(answerPatience/retryWait)), natsjs.WithRetryWait(retryWait))
		return stored, err
	})
}

type changeRequest interface {
	api.CancelRequest | api.MoveRequest
}

func request[Request changeRequest](u *teller, e event, verb string, body Request) {
	u.record(e, func(ctx context.Context, js natsjs.JetStream) (answer, error) {
		reply, err := api.Call[api.Reply](ctx, js.Conn(), "delayer.api."+verb+"."+subjectOf(u.id), body)
		return answers[reply.Result], err
	})
}

// record takes any error to mean that the call may apply at any later time, or never.
func (u *teller) record(e event, call func(context.Context, natsjs.JetStream) (answer, error)) {
	ctx, stop := context.WithTimeout(context.Background(), answerPatience)
	defer stop()
	e.called = time.Now().UnixNano()
	result, err := call(ctx, u.doors[u.random.IntN(size)])
	if e.answer, e.returned = result, time.Now().UnixNano(); err != nil {
		e.answer = unknown
	}
	u.events = append(u.events, e)
}
