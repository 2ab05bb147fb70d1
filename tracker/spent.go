package tracker

import (
	"cmp"
	"slices"

	"github.com/google/btree"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

// The tracker remembers what the keys of rate limits have spent in this partition, until they have their turns back.
// That decides nothing here. It is kept for the next owner, which would otherwise start with a full burst.

// spentLimit has the keys of one rate limit. Some may have all of their turns back, and those are never shown.
type spentLimit struct {
	rate model.Rate
	keys *btree.BTreeG[model.SpentKey]
	// until is no earlier than the Until of any key.
	until int64
	// sweepSize is the number of keys at which those with all of their turns are next removed.
	sweepSize int
}

func newSpentLimit(rate model.Rate, keys []model.SpentKey) *spentLimit {
	limit := &spentLimit{
		rate:      rate,
		keys:      btree.NewG(btreeDegree, func(a, b model.SpentKey) bool { return a.Key < b.Key }),
		sweepSize: 2*len(keys) + 1024,
	}
	for _, key := range keys {
		limit.put(key)
	}
	return limit
}

func (l *spentLimit) put(key model.SpentKey) {
	l.keys.ReplaceOrInsert(key)
	l.until = max(l.until, key.Until)
}

// get returns what a key has spent.
func (l *spentLimit) get(key uint64, now int64) model.Spent {
	found, _ := l.keys.Get(model.SpentKey{Key: key})
	if found.Until <= now {
		return model.Spent{}
	}
	return found.Spent
}

// under returns the keys that have turns missing at now, if the given rate is in force from then on.
func (l *spentLimit) under(rate model.Rate, now int64) []model.SpentKey {
	var keys []model.SpentKey
	l.keys.Ascend(func(key model.SpentKey) bool {
		key.Spent = key.Convert(l.rate, rate, now)
		if key.Until > now {
			keys = append(keys, key)
		}
		return true
	})
	return keys
}

func (p *Partition) findSpentLimit(id uint64) (i int, found bool) {
	compare := func(l *spentLimit, id uint64) int { return cmp.Compare(l.rate.Limit, id) }
	return slices.BinarySearchFunc(p.spent, id, compare)
}

// spentLimitUnder returns a rate's limit, with that rate in force.
func (p *Partition) spentLimitUnder(rate model.Rate) *spentLimit {
	i, found := p.findSpentLimit(rate.Limit)
	if !found {
		p.spent = slices.Insert(p.spent, i, newSpentLimit(rate, nil))
		return p.spent[i]
	}
	if limit := p.spent[i]; limit.rate != rate || limit.keys.Len() >= limit.sweepSize {
		keys := limit.under(rate, p.now)
		if limit.rate != rate {
			p.effects.Spent = append(p.effects.Spent, model.SpentKeys{Rate: rate, Keys: keys})
		}
		p.spent[i] = newSpentLimit(rate, keys)
	}
	return p.spent[i]
}

// applyTurns applies a record's refunds and spends, after its releases.
func (p *Partition) applyTurns(record *model.Record) {
	p.spent = slices.DeleteFunc(p.spent, func(l *spentLimit) bool { return l.until <= p.now })
	for _, refund := range record.Refunds {
		if i, found := p.findSpentLimit(refund.Limit); found {
			limit := p.spent[i]
			limit.put(model.SpentKey{Key: refund.Key, Spent: refund.Apply(limit.get(refund.Key, p.now), limit.rate)})
		}
	}
	for i := range record.Spends {
		p.applySpend(&record.Spends[i])
	}
}

func (p *Partition) applySpend(spend *model.Spend) {
	limit := p.spentLimitUnder(spend.Rate)
	count := 0
	for _, seq := range spend.Seqs {
		if p.WasSent(seq) {
			count++
		}
	}
	if count == 0 {
		return
	}
	key := model.SpentKey{Key: spend.Key, Spent: spend.Charge(limit.get(spend.Key, p.now), count, p.now)}
	limit.put(key)

	effects := &p.effects
	if last := len(effects.Spent) - 1; last < 0 || effects.Spent[last].Rate != spend.Rate {
		effects.Spent = append(effects.Spent, model.SpentKeys{Rate: spend.Rate})
	}
	last := &effects.Spent[len(effects.Spent)-1]
	last.Keys = append(last.Keys, key)
}

// WasSent reports whether a message is in flight to its target. Straight after a record, that says whether the record
// has released a message that was waiting.
func (p *Partition) WasSent(seq uint64) bool {
	row := p.inFlight[seq]
	return row != nil && row.State == model.Pending && !row.deadLettering()
}

// Spent returns the keys of rate limits that have turns missing, in order.
func (p *Partition) Spent() []model.SpentKeys {
	var all []model.SpentKeys
	for _, limit := range p.spent {
		if keys := limit.under(limit.rate, p.now); len(keys) > 0 {
			all = append(all, model.SpentKeys{Rate: limit.rate, Keys: keys})
		}
	}
	return all
}

// KeepsOtherRate reports whether the partition remembers a limit's keys by another rate than the given one. The owner
// should then announce the rate, or the keys would be forgotten at the wrong time.
func (p *Partition) KeepsOtherRate(rate model.Rate) bool {
	i, found := p.findSpentLimit(rate.Limit)
	return found && p.spent[i].rate != rate
}
