package codec

import "github.com/nats-delayer/delayer/internal/wire/model"

// This file has the turns of rate limits, which are part of a record and of a checkpoint's contents.

func (w *writer) rate(rate model.Rate) {
	w.uint(rate.Limit)
	w.int(rate.Interval)
	w.int(rate.Burst)
}

func (r *reader) rate() model.Rate {
	rate := model.Rate{Limit: r.uint(), Interval: r.int(), Burst: r.int()}
	if rate.Interval <= 0 || rate.Burst <= 0 {
		r.fail()
	}
	return rate
}

func (w *writer) spend(spend model.Spend) {
	w.rate(spend.Rate)
	w.uint(spend.Key)
	w.int(spend.From)
	w.int(spend.CatchUp)
	var seqs deltas[uint64]
	writeList(w, spend.Seqs, func(seq uint64) { seqs.write(w, seq) })
}

func (r *reader) spend() model.Spend {
	var seqs deltas[uint64]
	return model.Spend{
		Rate:    r.rate(),
		Key:     r.uint(),
		From:    r.int(),
		CatchUp: r.int(),
		Seqs:    readList(r, func() uint64 { return seqs.read(r) }),
	}
}

func (w *writer) refund(refund model.Refund) {
	w.uint(refund.Limit)
	w.uint(refund.Key)
	w.int(refund.At)
}

func (r *reader) refund() model.Refund {
	return model.Refund{Limit: r.uint(), Key: r.uint(), At: r.int()}
}

func (w *writer) spentKeys(of model.SpentKeys) {
	w.rate(of.Rate)
	var keys deltas[uint64]
	var times deltas[int64]
	writeList(w, of.Keys, func(key model.SpentKey) {
		keys.write(w, key.Key)
		times.write(w, key.At)
		w.int(key.Until - key.At)
	})
}

func (r *reader) spentKeys() model.SpentKeys {
	var keys deltas[uint64]
	var times deltas[int64]
	return model.SpentKeys{
		Rate: r.rate(),
		Keys: readList(r, func() model.SpentKey {
			key := model.SpentKey{Key: keys.read(r)}
			key.At = times.read(r)
			key.Until = key.At + r.int()
			return key
		}),
	}
}
