package dispatch

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// What is in flight is measured in credits. A message takes one credit, and one more for each 4 KiB.
const (
	creditBytes = 4 << 10
	// windowCredits is what all of an instance's partitions may have in flight, from admission until the
	// target answers. Any message may have to queue behind that much in the server.
	windowCredits = 3072
	// A batch costs work of its own. That counts in a burst on many subjects, and for core subscribers, where a batch
	// also has a sentinel and often a probe. Such a batch takes batchCredits more, unless it is light traffic.
	batchCredits = 3
	// While the window is full, each partition still has expressCredits for light traffic.
	expressCredits = 64
	// A round that is unanswered after stallTime stops counting toward those two limits, so that a silent
	// target does not hold up the others.
	stallTime = 250 * time.Millisecond
)

func creditsFor(messages []model.Message) int {
	credits := 0
	for i := range messages {
		credits += 1 + messages[i].Size/creditBytes
	}
	return credits
}

// Window limits what an instance has in flight. When it is full, partitions queue for it, and each in
// order gets an allowance for a whole round. Its zero value is empty. It is safe for concurrent use.
type Window struct {
	mu      sync.Mutex
	used    int
	waiting []*windowShare
}

// allowOrQueue sets aside the allowance for one round, and reports true. If the window is full, it
// reports false, and sets the allowance aside later.
func (w *Window) allowOrQueue(share *windowShare) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.used >= windowCredits {
		w.waiting = append(w.waiting, share)
		return false
	}
	w.used += RoundMessages
	return true
}

// takeSpare takes up to so many credits, as far as they are free, and returns how many it took. No credits are
// free while a partition waits in the queue.
func (w *Window) takeSpare(wanted int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	spare := max(min(wanted, windowCredits-w.used), 0)
	w.used += spare
	return spare
}

// add takes credits, or gives them back if the number is negative. Then it serves the queue.
func (w *Window) add(credits int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.used += credits
	for w.used < windowCredits && len(w.waiting) > 0 {
		next := w.waiting[0]
		w.waiting = w.waiting[1:]
		w.used += RoundMessages
		next.allowanceArrived.Store(true)
		next.wake.Raise()
	}
}

func (w *Window) leaveQueue(share *windowShare) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting = slices.DeleteFunc(w.waiting, func(other *windowShare) bool { return other == share })
}

// reservation is the credits that one round still holds in the window.
type reservation struct {
	made    time.Time
	credits int
	// express is set if the round was selected while the window was full.
	express bool
	// crowded is set if the round is one of a burst on many subjects.
	crowded bool
}

func newReservation() *reservation { return &reservation{made: time.Now()} }

// add gives a batch its credits. Call it before the reservation is in the window.
func (r *reservation) add(b *batch) {
	b.reservation = r
	b.credits = creditsFor(b.messages)
	if !b.light && (r.crowded || slices.ContainsFunc(b.plans, plan.isForCore)) {
		b.credits += batchCredits
	}
	r.credits += b.credits
}

// windowShare is one dispatcher's use of the window. It belongs to the partition's goroutine, and the
// window touches only wake and allowanceArrived.
//
// To start a round, call acceptAllowance, request, perhaps enlarge, reserve with what the round really
// took, and returnAllowance. Call free for each of the round's batches when it is over.
type windowShare struct {
	window           *Window
	wake             wait.Signal
	allowanceArrived atomic.Bool

	// queued is set while the share waits in the window's queue.
	queued       bool
	hasAllowance bool
	// spare is what enlarge has added to the allowance.
	spare int
	// reservations are those that still hold credits, oldest first.
	reservations []*reservation
}

// acceptAllowance takes an allowance that the window has set aside since the share joined its queue.
func (s *windowShare) acceptAllowance() {
	if s.queued && s.allowanceArrived.Swap(false) {
		s.queued = false
		s.hasAllowance = true
	}
}

// request returns how many messages a round may select now. If express is set the window is full, and
// the round may select only light traffic.
func (s *windowShare) request() (limit int, express bool) {
	if !s.hasAllowance && !s.queued {
		s.hasAllowance = s.window.allowOrQueue(s)
		s.queued = !s.hasAllowance
	}
	if s.hasAllowance {
		return RoundMessages, false
	}
	limit = expressCredits
	for _, r := range s.reservations {
		if r.express {
			limit -= r.credits
		}
	}
	return limit, true
}

// enlarge raises the allowance toward so many messages, as far as the window has room, and returns its size.
func (s *windowShare) enlarge(wanted int) (limit int) {
	if wanted > RoundMessages {
		s.spare = s.window.takeSpare(wanted - RoundMessages)
	}
	return RoundMessages + s.spare
}

func (s *windowShare) reserve(r *reservation) {
	if r.credits > 0 {
		s.reservations = append(s.reservations, r)
		s.window.add(r.credits)
	}
}

func (s *windowShare) returnAllowance() {
	if s.hasAllowance {
		s.hasAllowance = false
		s.window.add(-RoundMessages - s.spare)
		s.spare = 0
	}
}

// free gives back the credits of a batch that is over, unless its reservation has expired.
func (s *windowShare) free(b *batch) {
	if b.reservation == nil {
		return
	}
	credits := min(b.credits, b.reservation.credits)
	b.reservation.credits -= credits
	s.window.add(-credits)
}

// expireStalled gives back the reservations that are older than stallTime. If any reservation remains,
// it returns how long the oldest has left.
func (s *windowShare) expireStalled(now time.Time) (left time.Duration, anyRemain bool) {
	for _, r := range s.reservations {
		if now.Sub(r.made) >= stallTime {
			s.expire(r)
		}
	}
	s.reservations = slices.DeleteFunc(s.reservations, func(r *reservation) bool { return r.credits == 0 })
	if len(s.reservations) == 0 {
		return 0, false
	}
	return stallTime - now.Sub(s.reservations[0].made), true
}

func (s *windowShare) expire(r *reservation) {
	if r.credits > 0 {
		s.window.add(-r.credits)
		r.credits = 0
	}
}

// close gives back all that the share holds.
func (s *windowShare) close() {
	s.window.leaveQueue(s)
	s.acceptAllowance()
	s.returnAllowance()
	for _, r := range s.reservations {
		s.expire(r)
	}
	s.reservations = nil
}
