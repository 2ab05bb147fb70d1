package sidecar

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-delayer/delayer/tracker"
)

// Windows are in weight: a message weighs one, and one more for each 4 KiB.
const (
	weightBytes = 4 << 10
	// sharedWindow is what all partitions may have on its way, from being taken until it is answered.
	// Any message may have to queue behind that much in the server.
	sharedWindow = 3072
	// While that is full, each partition still has expressWindow for subjects that have no backlog.
	expressWindow = 64
	// What is unanswered after stallTime stops counting toward those, so that a silent target does
	// not hold up the others. hardWindow keeps a partition's below what a stream will queue.
	stallTime  = 250 * time.Millisecond
	hardWindow = 4096
)

func weigh(messages []tracker.Message) (weight int) {
	for i := range messages {
		weight += 1 + messages[i].Size/weightBytes
	}
	return weight
}

// window lets the partitions take whole batches in turn.
type window struct {
	mu      sync.Mutex
	used    int
	waiting []*dispatcher
}

// acquire sets a batch's weight aside and reports true, or does so later and then wakes the dispatcher.
func (w *window) acquire(d *dispatcher) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.used >= sharedWindow {
		w.waiting = append(w.waiting, d)
		return false
	}
	w.used += batchMessages
	return true
}

func (w *window) add(weight int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.used += weight; w.used < sharedWindow && len(w.waiting) > 0; w.waiting = w.waiting[1:] {
		w.used += batchMessages
		w.waiting[0].called.Store(true)
		w.waiting[0].mail.Ready.Raise()
	}
}

func (w *window) withdraw(d *dispatcher) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting = slices.DeleteFunc(w.waiting, func(other *dispatcher) bool { return other == d })
}

// share is one dispatcher's part in the window.
type share struct {
	queued, reserved bool
	// called is set by the window when a wait in its queue is over.
	called  atomic.Bool
	tickets []*ticket
}

// ticket is what one batch still counts for.
type ticket struct {
	taken   time.Time
	weight  int
	express bool
}

// room says how many messages may be taken now, and whether only from subjects with no backlog.
func (d *dispatcher) room() (limit int, express bool) {
	if !d.reserved && !d.queued {
		d.reserved = d.window.acquire(d)
		d.queued = !d.reserved
	}
	if d.reserved {
		return batchMessages, false
	}
	limit = expressWindow
	for _, t := range d.tickets {
		if t.express {
			limit -= t.weight
		}
	}
	return limit, true
}

func (d *dispatcher) heedCall() {
	if d.queued && d.called.Swap(false) {
		d.queued, d.reserved = false, true
	}
}

func (d *dispatcher) unreserve() {
	if d.reserved {
		d.reserved = false
		d.window.add(-batchMessages)
	}
}

func (d *dispatcher) issue(t *ticket) {
	if t.weight > 0 {
		d.tickets = append(d.tickets, t)
		d.window.add(t.weight)
	}
}

// redeem takes a run that has come to its end.
func (d *dispatcher) redeem(r *run) {
	weight := min(r.weight, r.ticket.weight)
	r.ticket.weight -= weight
	d.window.add(-weight)
}

// expireTickets stops counting those taken before a time. It returns how long the next one has left.
func (d *dispatcher) expireTickets(before time.Time) (left time.Duration, waiting bool) {
	d.tickets = slices.DeleteFunc(d.tickets, func(t *ticket) bool {
		if t.weight > 0 && !t.taken.After(before) {
			d.window.add(-t.weight)
			t.weight = 0
		}
		return t.weight == 0
	})
	if len(d.tickets) == 0 {
		return 0, false
	}
	return d.tickets[0].taken.Sub(before), true
}
