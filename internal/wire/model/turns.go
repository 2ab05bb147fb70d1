package model

// Rate is the rule of one rate limit. Each of its keys has up to Burst turns, and gets one back in every Interval.
type Rate struct {
	// Limit identifies the rate limit through changes of its rule. It is the hash of the processor's name.
	Limit    uint64
	Interval int64
	Burst    int64
}

// Spent says what one key of a rate limit has spent. In the zero value, the key has all of its turns.
type Spent struct {
	// At is the log time of the last record that spent a turn.
	At int64
	// Until is when the key has all of its turns again.
	Until int64
}

// Merge returns what a key has spent, from two accounts of it that may be out of date.
func (s Spent) Merge(other Spent) Spent {
	return Spent{At: max(s.At, other.At), Until: max(s.Until, other.Until)}
}

// Convert returns what is still spent if the rule changes at now. The turns that were missing at the last spend come
// back at the new rate. A key that has got all of its turns back keeps them.
func (s Spent) Convert(from, to Rate, now int64) Spent {
	if from == to {
		return s
	}
	if s.Until <= max(now, s.At) {
		return Spent{}
	}
	missing := float64(s.Until-s.At) / float64(from.Interval)
	missing = min(max(missing, 1), float64(to.Burst))
	return Spent{At: s.At, Until: s.At + int64(missing*float64(to.Interval))}
}

// Spend is the part of a record that charges released messages to one key. With no messages, it only announces a rule.
type Spend struct {
	Rate Rate
	Key  uint64
	// From is when the turns begin, unless that is more than CatchUp before the record's time.
	From    int64
	CatchUp int64
	// Seqs are the messages. Each spends a turn only if the record releases it to its target.
	Seqs []uint64
}

// Charge returns what a key has spent after a record, at the log time now, has released count of the messages.
func (s *Spend) Charge(before Spent, count int, now int64) Spent {
	from := max(s.From, now-s.CatchUp)
	return before.Merge(Spent{At: now, Until: from + int64(count)*s.Rate.Interval})
}

// Refund gives a key back the turn of a message that its target has refused.
type Refund struct {
	Limit uint64
	Key   uint64
	// At is the log time of the record that spent the turn.
	At int64
}

// Apply returns what a key has spent after the refund. The part of the turn that had come back by the key's last
// spend is not refunded, because that spend may have used it.
func (r Refund) Apply(before Spent, rate Rate) Spent {
	if before.At >= r.At {
		before.Until -= max(rate.Interval-(before.At-r.At), 0)
	}
	return before
}

// SpentKey is a key that has not got all of its turns back.
type SpentKey struct {
	// Key is the hash of the key's text.
	Key uint64
	Spent
}

// SpentKeys lists keys of one rate limit.
type SpentKeys struct {
	Rate Rate
	Keys []SpentKey
}
