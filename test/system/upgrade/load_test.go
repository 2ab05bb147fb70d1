package upgrade

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const (
	messageInterval = 3 * time.Millisecond
	subjectCount    = 96 // enough to reach every partition
	// shortDelay is the delay of most messages. The rest have up to longDelay, so that one version
	// stores them in a checkpoint and the other delivers them.
	shortDelay = 200 * time.Millisecond
	longDelay  = 4 * time.Second
	// raceWindow is how close to its message's due time a cancel must be sent to count as a race.
	raceWindow = 20 * time.Millisecond
	// requestTimeout is how long to wait for a cancel's answer before asking again.
	requestTimeout = 2 * time.Second
)

// message is what a user did with one message, and what the user was told.
type message struct {
	id      string
	subject string
	due     time.Time

	// cancelSent is when the first cancel was sent, or zero if the message was not cancelled.
	cancelSent time.Time
	// cancelConfirmed is when the cancel was answered or, for a cancel by header, acknowledged.
	cancelConfirmed time.Time
	// answer is the result of a cancel by request. A cancel by header has none.
	answer client.Result

	// err is set if the message could not be scheduled, or its cancel was never confirmed.
	err error
}

// body returns the message's body, which follows from its ID so that the audit can check it.
func (m message) body() string { return "the body of " + m.id }

// raced reports whether the message's cancel was sent at about its due time.
func (m message) raced() bool { return m.cancelSent.Sub(m.due).Abs() <= raceWindow }

// load plays the users. It schedules messages at a steady rate, and cancels most of them at about
// their due time. Each message has a goroutine of its own.
//
// Call startLoad, then finished any number of times, then stop.
type load struct {
	client  *client.Client
	stopped chan struct{}
	running sync.WaitGroup

	mu       sync.Mutex
	messages []message // those for which the user has nothing left to do
}

func startLoad(r *rig.Rig) *load {
	l := &load{client: r.Client, stopped: make(chan struct{})}
	ctx := r.T.Context()
	l.running.Go(func() { l.generate(ctx) })
	r.T.Cleanup(l.running.Wait)
	return l
}

// finished returns the messages for which the user has nothing left to do.
func (l *load) finished() []message {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.messages
}

// stop schedules no more messages, waits for the remaining cancels, and returns every message.
func (l *load) stop() []message {
	close(l.stopped)
	l.running.Wait()
	return l.finished()
}

func (l *load) generate(ctx context.Context) {
	ticker := time.NewTicker(messageInterval)
	defer ticker.Stop()
	for number := 0; ; number++ {
		select {
		case <-ticker.C:
		case <-l.stopped:
			return
		case <-ctx.Done():
			return
		}
		l.running.Go(func() {
			m := l.scheduleAndCancel(ctx, number)
			l.mu.Lock()
			defer l.mu.Unlock()
			l.messages = append(l.messages, m)
		})
	}
}

// scheduleAndCancel schedules a message. Of every four messages it cancels two by request and one
// by header, and leaves one alone.
func (l *load) scheduleAndCancel(ctx context.Context, number int) message {
	ctx, stop := context.WithTimeout(ctx, rig.Timeout)
	defer stop()
	delay := shortDelay
	if rand.IntN(4) == 0 {
		delay += rand.N(longDelay)
	}
	m := message{
		id:      "m" + strconv.Itoa(number),
		subject: "orders." + strconv.Itoa(rand.IntN(subjectCount)),
		due:     time.Now().Add(delay),
	}
	_, m.err = l.client.Schedule(ctx, m.subject, []byte(m.body()), client.At(m.due), client.ID(m.id))
	if m.err != nil || number%4 == 0 {
		return m
	}

	rig.SleepUntil(m.due.Add(rand.N(2*raceWindow) - raceWindow))
	m.cancelSent = time.Now()
	if number%4 == 1 {
		m.err = l.client.PublishCancel(ctx, m.subject, m.id)
	} else {
		m.answer, m.err = l.cancelUntilAnswered(ctx, m)
	}
	m.cancelConfirmed = time.Now()
	return m
}

// cancelUntilAnswered repeats a cancel that fails, as one can when its instance stops. That is
// safe, because a repeated cancel gives the same answer.
func (l *load) cancelUntilAnswered(ctx context.Context, m message) (client.Result, error) {
	for {
		attempt, stop := context.WithTimeout(ctx, requestTimeout)
		answer, err := l.client.Cancel(attempt, m.subject, m.id)
		stop()
		if err == nil {
			return answer, nil
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			return "", err
		}
	}
}
