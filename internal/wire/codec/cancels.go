package codec

import "github.com/nats-delayer/delayer/internal/wire/model"

// The format is new at level 2, so this is its first version.
var cancelsFormat = format{magic: "DLYK", version: firstVersion, compressed: true}

// EncodeCancels returns a page of cancel results. They must be in the order of the log.
func EncodeCancels(results []model.CancelResult) []byte {
	w := cancelsFormat.writer(48 * len(results))
	var c cancelCoder
	writeList(w, results, func(result model.CancelResult) {
		c.positions.write(w, result.Position)
		c.times.write(w, result.At)
		c.subjects.write(w, result.Subject)
		w.string(result.ID)
		c.seqs.write(w, result.Seq)
		w.uint(uint64(result.Result))
		c.ways.write(w, result.By)
	})
	return cancelsFormat.frame(w)
}

// DecodeCancels decodes what EncodeCancels returned.
func DecodeCancels(data []byte) ([]model.CancelResult, error) {
	r, err := cancelsFormat.open(data)
	if err != nil {
		return nil, err
	}
	var c cancelCoder
	results := readList(r, func() model.CancelResult {
		return model.CancelResult{
			Position: c.positions.read(r),
			At:       c.times.read(r),
			Subject:  c.subjects.read(r),
			ID:       r.string(),
			Seq:      c.seqs.read(r),
			Result:   model.Result(r.atMost(int(model.TooLate))),
			By:       c.ways.read(r),
		}
	})
	return results, r.finish()
}

// cancelCoder has what the results of one page are encoded relative to.
type cancelCoder struct {
	positions deltas[uint64]
	times     deltas[int64]
	subjects  dictionary
	seqs      deltas[uint64]
	ways      dictionary
}
