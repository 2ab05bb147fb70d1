package codec

import "github.com/nats-delayer/delayer/internal/wire/model"

var holdsFormat = format{magic: "DLYH", version: currentVersion, compressed: true}

// EncodeHolds returns the page that stores all of a partition's holds.
func EncodeHolds(holds []model.Hold) []byte {
	w := holdsFormat.writer(32 * len(holds))
	w.holds(holds)
	return holdsFormat.frame(w)
}

// DecodeHolds decodes what EncodeHolds returned.
func DecodeHolds(data []byte) ([]model.Hold, error) {
	r, err := holdsFormat.open(data)
	if err != nil {
		return nil, err
	}
	holds := r.holds()
	return holds, r.finish()
}

func (w *writer) holds(holds []model.Hold) {
	var subjects dictionary
	var until deltas[int64]
	writeList(w, holds, func(hold model.Hold) {
		subjects.write(w, hold.Subject)
		w.string(hold.Text)
		w.flag(hold.IsTag)
		until.write(w, hold.Until)
	})
}

func (r *reader) holds() []model.Hold {
	var subjects dictionary
	var until deltas[int64]
	return readList(r, func() model.Hold {
		return model.Hold{
			Subject: subjects.read(r),
			Text:    r.string(),
			IsTag:   r.flag(),
			Until:   until.read(r),
		}
	})
}
