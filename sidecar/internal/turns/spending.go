package turns

import (
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// charge is the turns that one record may spend at one key.
type charge struct {
	chargeName
	tickets []*Ticket
	// from and catchUp are the key's when the record was written.
	from, catchUp int64
}

// chargeName identifies a charge within its record.
type chargeName struct {
	key *key
	// isResend is set for messages that may have been sent already. They have paid for their turns. But they may
	// arrive only now, so their turns begin again.
	isResend bool
}

// Propose returns the spends for a record that sends the messages of the given tickets.
func (s *Share) Propose(tickets []*Ticket) []model.Spend {
	if len(tickets) == 0 {
		return nil
	}
	l := s.limiter
	l.lock()
	defer l.unlock()
	s.charges = chargesFor(tickets)
	spends := make([]model.Spend, len(s.charges))
	for i := range s.charges {
		c := &s.charges[i]
		k, spend := c.key, &spends[i]
		*spend = model.Spend{Rate: k.limit.rate, Key: k.hash, Seqs: make([]uint64, len(c.tickets))}
		for n, t := range c.tickets {
			spend.Seqs[n] = t.order.seq
		}
		if !c.isResend {
			_, c.catchUp = k.nextFrom(l.now)
			c.from = min(k.backlogFrom, l.now)
			// This partition's log does not see the records that other partitions have on their way.
			spend.From = max(k.spent.Until, c.from)
			if k.proposed > 0 {
				spend.From = max(spend.From, l.now-c.catchUp) + int64(k.proposed)*spend.Rate.Interval
			}
			spend.CatchUp = c.catchUp
		}
		k.proposed += int32(len(c.tickets))
	}
	return spends
}

func chargesFor(tickets []*Ticket) []charge {
	var charges []charge
	positions := map[chargeName]int{}
	for _, t := range tickets {
		for _, k := range t.keys {
			name := chargeName{key: k, isResend: t.isResend}
			at, found := positions[name]
			if !found {
				at = len(charges)
				positions[name] = at
				charges = append(charges, charge{chargeName: name})
			}
			charges[at].tickets = append(charges[at].tickets, t)
		}
	}
	return charges
}

// Spend takes the result of the record that was proposed, which the tracker has applied at the log time now. The
// messages that it has sent spend their turns.
func (s *Share) Spend(now int64, wasSent func(seq uint64) bool) {
	if len(s.charges) == 0 {
		return
	}
	s.limiter.lock()
	defer s.limiter.unlock()
	s.spend(now, wasSent)
}

func (s *Share) spend(now int64, wasSent func(seq uint64) bool) {
	for _, c := range s.charges {
		k, count := c.key, 0
		k.proposed -= int32(len(c.tickets))
		for _, t := range c.tickets {
			if wasSent(t.order.seq) {
				t.spentAt = now
				k.reserved--
				count++
			}
		}
		if count == 0 {
			continue
		}
		spend := model.Spend{Rate: k.limit.rate}
		if !c.isResend {
			spend.From = max(k.spent.Until, c.from)
			spend.CatchUp = c.catchUp
		}
		k.spent = spend.Charge(k.spent, count, now)
		s.limiter.touch(k)
	}
	s.charges = nil
}

// Refunds returns what gives back the turns of a message that was released, and that certainly has not arrived.
func (t *Ticket) Refunds() []model.Refund {
	if t.Turns() == 0 || t.isResend || t.spentAt == 0 {
		return nil
	}
	refunds := make([]model.Refund, len(t.keys))
	for i, k := range t.keys {
		refunds[i] = model.Refund{Limit: k.limit.id, Key: k.hash, At: t.spentAt}
	}
	return refunds
}
