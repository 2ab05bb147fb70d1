package turns

import (
	"slices"

	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// Pass takes one batch through the rate limits. The goroutine that processes the batch uses its tickets, and the
// partition's goroutine calls End when the batch has been released or dropped.
type Pass struct {
	share   *Share
	began   int64
	tickets []Ticket
	// credits counts the turns that were reserved for the batch's messages while they waited, and that no ticket has
	// taken yet. credited lists their keys.
	credits  map[*key]int
	credited []*key
	ended    bool
}

// Ticket has the turns of one message of a pass.
type Ticket struct {
	pass  *Pass
	order order
	// expiresAt is zero if the message never expires.
	expiresAt int64
	// isResend is set if the message may have been sent already.
	isResend bool
	wasAside bool
	// waited is set if the message has waited at a limit with a key expression, or is part of a backlog that has.
	waited bool
	// joined is set if the message has got no turn, and is in a lane.
	joined bool
	// cameFrom is the lane that the message has left for the pass, or nil.
	cameFrom *lane

	// keys has the keys at which the message has a turn, and lane is the name of the lane that needs those keys.
	keys []*key
	lane laneName
	// spentAt is zero while the turns are only reserved.
	spentAt int64
}

// Begin starts a pass for messages of one subject. Those that were waiting leave their lanes, and bring their turns.
func (s *Share) Begin(subject string, messages []model.Message) *Pass {
	p := &Pass{share: s, tickets: make([]Ticket, len(messages))}
	// Most messages pass one limit, and this saves each an allocation.
	firstKeys := make([]*key, len(messages))
	for i := range messages {
		m := &messages[i]
		p.tickets[i] = Ticket{
			pass:     p,
			order:    orderOf(m),
			isResend: m.MaybeSent,
			wasAside: m.SetAside,
			keys:     firstKeys[i : i : i+1],
			lane:     laneName{subject: subject},
		}
		if m.Expires > 0 {
			p.tickets[i].expiresAt = m.FirstDue() + m.Expires + 1
		}
	}

	s.limiter.lock()
	defer s.limiter.unlock()
	p.began = s.limiter.now
	s.passes[p] = struct{}{}
	for i := range messages {
		if w := s.waiters[messages[i].Seq]; w != nil {
			p.tickets[i].cameFrom = w.lane
			p.takeOver(w)
		}
	}
	return p
}

// takeOver moves a message from its lane to the pass.
func (p *Pass) takeOver(w *waiter) {
	ln := w.lane
	if ln.granted > 0 {
		p.credit(ln)
	}
	if ln.granted > 0 {
		// The subject is moving, so the lane's other turns get their time again.
		p.share.set(&ln.lapse, alarm{at: p.began + ln.patience, lane: ln})
	}
	p.share.remove(w)
}

// credit moves one turn from a lane to the pass.
func (p *Pass) credit(ln *lane) {
	ln.takeGrant()
	if p.credits == nil {
		p.credits = map[*key]int{}
	}
	for _, k := range ln.keys {
		if p.credits[k] == 0 {
			p.credited = append(p.credited, k)
		}
		p.credits[k]++
	}
}

// Ticket returns the ticket of the batch's message i. A nil pass has nil tickets.
func (p *Pass) Ticket(i int) *Ticket {
	if p == nil {
		return nil
	}
	return &p.tickets[i]
}

// CountInTime returns how many of the first count messages can be released now. A turn can prove to be early after it
// was reserved: the round's barrier may have corrected the clock, or the rate may have been lowered.
func (p *Pass) CountInTime(count int) int {
	if p == nil {
		return count
	}
	l := p.share.limiter
	l.lock()
	defer l.unlock()
	isEarly := func(k *key) bool { return k.spent.Until-(k.limit.rate.Burst-1)*k.limit.rate.Interval > l.now }
	for i := range count {
		if t := &p.tickets[i]; !t.isResend && slices.ContainsFunc(t.keys, isEarly) {
			return i
		}
	}
	return count
}

// Take implements processing.Turns. A message that gets no turn joins a lane, and gives back those of earlier limits.
func (t *Ticket) Take(rate model.Rate, hash uint64, isSubjects bool) (ok bool, _ error) {
	s := t.pass.share
	l := s.limiter
	l.lock()
	defer l.unlock()
	if t.pass.ended {
		return false, nil // The dispatcher has been closed.
	}
	lim := l.limitFor(rate)
	lim.spansSubjects = !isSubjects
	k := l.keyFor(lim, hash)
	if k == nil {
		return false, processing.ErrTooManyKeys
	}
	t.lane = t.lane.then(k)
	t.waited = t.waited || !isSubjects && (t.wasAside || k.hasBacklog(l.now))
	if t.reserve(k) {
		if ln := s.lanes[t.lane]; ln != nil {
			ln.patience = max(ln.patience/2, minPatience)
		}
		t.keys = append(t.keys, k)
		return true, nil
	}
	s.add(t.lane, append(t.keys, k), t.order)
	t.joined = true
	t.giveBack()
	return false, nil
}

// reserve gets the message a turn at a key, if it can have one.
func (t *Ticket) reserve(k *key) bool {
	p := t.pass
	if t.isResend {
		k.reserved++
		return true
	}
	ln := p.share.lanes[t.lane]
	if ln != nil && ln.isAheadOf(t.order) {
		return false
	}
	if ln != nil && ln.granted > 0 && p.credits[k] == 0 {
		// The turn was meant for a later message of the same subject.
		p.credit(ln)
	}
	if p.credits[k] > 0 {
		p.credits[k]--
		return true
	}
	if !p.share.limiter.hasTurnFor(k, t.order) {
		return false
	}
	k.reserved++
	return true
}

// GiveBack frees the turns of a message that will not be sent. It does nothing to a nil ticket.
func (t *Ticket) GiveBack() {
	if t == nil {
		return
	}
	l := t.pass.share.limiter
	l.lock()
	defer l.unlock()
	t.giveBack()
}

func (t *Ticket) giveBack() {
	if t.spentAt != 0 {
		return
	}
	for _, k := range t.keys {
		t.pass.share.limiter.giveBack(k)
	}
	t.keys = nil
}

// Turns returns the number of turns that a processed message has. A nil ticket has none.
func (t *Ticket) Turns() int {
	if t == nil {
		return 0
	}
	return len(t.keys)
}

// WaitedUntil returns when a processed message stopped waiting for its key's turn, or zero if it never did wait. A
// subject that waits for its own turns is simply late.
func (t *Ticket) WaitedUntil() int64 {
	if t == nil || !t.waited {
		return 0
	}
	return t.pass.began
}

// End frees the turns that have not been spent. A message that has joined a lane stays there only if its tracker has
// set it aside with the same due time. End returns those that have joined a lane and are in none now. One that was moved
// during the pass may be set aside all the same, and must be offered again. End does nothing to a nil pass.
func (p *Pass) End(isSetAside func(seq uint64, due int64) bool) (strays []uint64) {
	if p == nil {
		return nil
	}
	s := p.share
	s.limiter.lock()
	defer s.limiter.unlock()
	p.giveAllBack()
	for i := range p.tickets {
		t := &p.tickets[i]
		if !t.joined {
			t.returnToLane(isSetAside)
			continue
		}
		w := s.waiters[t.order.seq]
		if w != nil && isSetAside(w.seq, w.due) {
			s.confirm(w, t.expiresAt)
			continue
		}
		if w != nil {
			s.remove(w)
		}
		strays = append(strays, t.order.seq)
	}
	return strays
}

// returnToLane gives a message its place back if it is still set aside, because the pass has come to nothing for it.
// Otherwise its turn would go to a later message of another subject.
func (t *Ticket) returnToLane(isSetAside func(seq uint64, due int64) bool) {
	ln := t.cameFrom
	if ln == nil || t.spentAt != 0 || !isSetAside(t.order.seq, t.order.due) {
		return
	}
	isForgotten := func(k *key) bool { return k.limit.keys[k.hash] != k }
	if !slices.ContainsFunc(ln.keys, isForgotten) {
		ln.share.add(ln.name, ln.keys, t.order)
	}
}

// confirm is called when a message that has joined a lane is set aside. The tracker has ignored any offer until then.
func (s *Share) confirm(w *waiter, expiresAt int64) {
	if s.offered.Has(w.place) {
		s.offer(w.seq)
	}
	if expiresAt != 0 {
		s.set(&w.expiry, alarm{at: expiresAt, waiter: w})
	}
}

func (p *Pass) giveAllBack() {
	p.ended = true
	delete(p.share.passes, p)
	for i := range p.tickets {
		p.tickets[i].giveBack()
	}
	for _, k := range p.credited {
		for ; p.credits[k] > 0; p.credits[k]-- {
			p.share.limiter.giveBack(k)
		}
	}
}
