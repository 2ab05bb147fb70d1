package dispatch

import (
	"slices"
	"sync"
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
)

// Core NATS has no flow control: a subscriber that gets more than its buffers hold loses the rest, and
// nobody is told. So messages for core subscribers leave at a bounded pace. One wildcard subscriber may get
// them all, so the pace is for the whole deployment, and an instance has the share of it that it has of the
// partitions.
//
// A message costs time: as long as the pace takes to send one message or that many bytes, whichever is longer.

const (
	// paceBurst is how much of the pace can be saved up, and then leave at once.
	paceBurst = time.Second
	// turnLength is how much of the pace a partition gets in one turn. A turn takes one record.
	turnLength = 250 * time.Millisecond
	// Light traffic goes ahead of a backlog, for up to one part in lightShare of the pace. However low the
	// pace is, minLightBurst small messages can do so at once.
	lightShare    = 2
	minLightBurst = 4
)

// Pace is the most that a deployment sends to core subscribers in a second. A rate that is not above zero
// has no limit.
type Pace struct {
	Messages, Bytes int64
	// Partitions is the number of partitions that share the pace.
	Partitions int
}

// pacer keeps an instance to its share of a Pace. Its zero value has no limit. It is safe for concurrent use.
//
// A dispatcher calls join, and at its end leave. It offers each batch to admit. For what was not admitted,
// it calls awaitTurn until its turn has come, then charge, and then endTurn.
type pacer struct {
	mu   sync.Mutex
	pace Pace
	// owned counts the instance's dispatchers.
	owned int
	// lifts counts the calls of lift that are in force.
	lifts int

	// paidUntil is when the pace has made up for all that was sent. lightPaidUntil is the same for the light
	// traffic that went ahead, and its part of the pace.
	paidUntil, lightPaidUntil time.Time
	// crowdDue is the latest due time at which light traffic used up its part. The other messages that were
	// due by then are a backlog too, although it is spread over many subjects.
	crowdDue int64
	// waiting has the signals of the dispatchers that wait for a turn, in order.
	waiting []wait.Signal
}

func (p *pacer) join(pace Pace) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pace = pace
	p.owned++
}

func (p *pacer) leave(wake wait.Signal) {
	p.endTurn(wake)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.owned--
}

// lift removes the limit until restore is called.
func (p *pacer) lift() (restore func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lifts++
	p.paidUntil = time.Time{}
	p.wakeFirst()
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.lifts--
	}
}

// timeFor returns how long the instance's share of a rate takes for an amount. The caller holds p.mu.
func (p *pacer) timeFor(amount int, rate int64) time.Duration {
	if rate <= 0 || p.lifts > 0 {
		return 0
	}
	share := float64(max(p.owned, 1)) / float64(max(p.pace.Partitions, p.owned, 1))
	seconds := float64(amount) / (float64(rate) * share)
	return time.Duration(min(seconds, maxCost.Seconds()) * float64(time.Second))
}

// maxCost keeps the sum of a round's costs from overflowing.
const maxCost = 24 * time.Hour

// costOf returns the cost of messages with these sizes. The caller holds p.mu.
func (p *pacer) costOf(sizes ...int) time.Duration {
	var cost time.Duration
	least := p.timeFor(1, p.pace.Messages)
	for _, size := range sizes {
		if size != unpaced {
			cost += max(least, p.timeFor(size, p.pace.Bytes))
		}
	}
	return cost
}

// unpaced stands in for the size of a message that does not go to core subscribers.
const unpaced = -1

// offer describes a batch to the pacer.
type offer struct {
	sizes []int
	// light is set if the subject has no backlog. due is when its first message could have left.
	light bool
	due   int64
	// inCrowd is set if the subject came due together with many others.
	inCrowd bool
}

// payment is what a batch has been charged.
type payment struct {
	cost time.Duration
	// light is set if the batch went ahead of a backlog.
	light bool
}

// admit returns how many of a batch's first messages may leave now, and charges for them.
func (p *pacer) admit(now time.Time, o offer) (count int, paid payment) {
	p.mu.Lock()
	defer p.mu.Unlock()
	room := paceBurst - owed(p.paidUntil, now)
	if len(p.waiting) > 0 {
		room = 0
	} else if room == paceBurst {
		p.crowdDue = 0
	}
	// The last message may take more than there is room for. Otherwise a large message would never leave.
	for _, size := range o.sizes {
		cost := p.costOf(size)
		if cost > 0 && paid.cost >= room {
			break
		}
		paid.cost += cost
		count++
	}
	if count < len(o.sizes) && p.mayGoAhead(now, o) {
		count = len(o.sizes)
		paid = payment{cost: p.costOf(o.sizes...), light: true}
	}
	p.pay(now, paid)
	return count, paid
}

// mayGoAhead reports whether a batch is light traffic, and fits in that part of the pace. The caller holds p.mu.
func (p *pacer) mayGoAhead(now time.Time, o offer) bool {
	if !o.light || o.due <= p.crowdDue {
		return false
	}
	smallest := lightShare * p.costOf(0)
	room := max(paceBurst, minLightBurst*smallest) - owed(p.lightPaidUntil, now)
	if o.inCrowd {
		// A crowd leaves half of the room to what comes due after it.
		room -= paceBurst / 2
	} else if room < smallest {
		p.crowdDue = o.due
	}
	return lightShare*p.costOf(o.sizes...) <= room
}

// owed returns how far ahead of now a time is.
func owed(paidUntil, now time.Time) time.Duration { return max(paidUntil.Sub(now), 0) }

// pay takes a payment from the pace, or gives it back if its cost is negative. The caller holds p.mu.
func (p *pacer) pay(now time.Time, paid payment) {
	p.paidUntil = now.Add(owed(p.paidUntil, now) + paid.cost)
	if paid.light {
		p.lightPaidUntil = now.Add(owed(p.lightPaidUntil, now) + lightShare*paid.cost)
	}
	if paid.cost < 0 {
		p.wakeFirst()
	}
}

// charge replaces a payment with the cost of messages that have these sizes, whatever room there is.
func (p *pacer) charge(now time.Time, paid payment, sizes []int) payment {
	p.mu.Lock()
	defer p.mu.Unlock()
	cost := p.costOf(sizes...)
	p.pay(now, payment{cost: cost - paid.cost, light: paid.light})
	return payment{cost: cost, light: paid.light}
}

// turn is how much a dispatcher may select. It may always select one message.
type turn struct{ messages, bytes int }

// awaitTurn puts a dispatcher in the queue, unless it is there already. It returns the dispatcher's turn
// if that has come, and otherwise how long to wait. If both are zero, wake is raised when that changes.
func (p *pacer) awaitTurn(now time.Time, wake wait.Signal) (t turn, delay time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.Contains(p.waiting, wake) {
		p.waiting = append(p.waiting, wake)
	}
	if p.waiting[0] != wake {
		return turn{}, 0
	}
	if delay := owed(p.paidUntil, now) - paceBurst; delay > 0 {
		return turn{}, delay
	}
	return turn{messages: p.inOneTurn(RoundMessages, p.pace.Messages), bytes: p.inOneTurn(roundBytes, p.pace.Bytes)}, 0
}

// inOneTurn returns how much of an amount a rate allows in one turn, and at least 1. The caller holds p.mu.
func (p *pacer) inOneTurn(amount int, rate int64) int {
	needed := p.timeFor(amount, rate)
	if needed <= turnLength {
		return amount
	}
	return max(int(float64(amount)*float64(turnLength)/float64(needed)), 1)
}

// endTurn takes a dispatcher out of the queue, whether or not its turn has come.
func (p *pacer) endTurn(wake wait.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.Index(p.waiting, wake)
	if i < 0 {
		return
	}
	p.waiting = slices.Delete(p.waiting, i, i+1)
	if i == 0 {
		p.wakeFirst()
	}
}

func (p *pacer) wakeFirst() {
	if len(p.waiting) > 0 {
		p.waiting[0].Raise()
	}
}
