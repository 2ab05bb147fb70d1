package codec

import (
	"cmp"
	"math"

	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

var recordFormat = format{magic: "DLYR", version: currentVersion}

// EncodeRecord returns a record in the form in which the log stores it.
func EncodeRecord(record *model.Record) []byte {
	w := recordFormat.writer(32 + 4*(len(record.Settles)+len(record.Releases)))
	w.uint(record.Epoch)
	w.flag(record.Claim != nil)
	if record.Claim != nil {
		w.claim(record.Claim)
	}

	// The deltas of the sequences continue through all three lists.
	var seqs deltas[uint64]
	writeList(w, record.Resolves, func(resolve model.Resolve) {
		seqs.write(w, resolve.Seq)
		w.uint(resolve.Entry)
		w.int(resolve.Due)
		w.int(resolve.AfterTick)
	})
	writeList(w, record.Settles, func(settle model.Settle) {
		seqs.write(w, settle.Seq)
		w.uint(uint64(settle.Outcome))
		w.fault(settle.Fault)
	})
	w.int(record.Barrier)
	w.uint(record.Processors)
	writeList(w, record.Releases, func(release model.Release) {
		seqs.write(w, release.Seq)
		w.uint(uint64(release.Verdict))
		w.fault(release.Fault)
		w.int(release.Until)
	})
	w.flag(record.RemovesCancelled)
	writeList(w, record.Refunds, w.refund)
	writeList(w, record.Spends, w.spend)
	return recordFormat.frame(w)
}

// DecodeRecord decodes what EncodeRecord returned.
func DecodeRecord(data []byte) (*model.Record, error) {
	r, err := recordFormat.open(data)
	if err != nil {
		return nil, err
	}
	record := &model.Record{Epoch: r.uint()}
	hasClaim := r.flag()
	if hasClaim {
		record.Claim = r.claim()
	}

	var seqs deltas[uint64]
	record.Resolves = readList(r, func() model.Resolve {
		return model.Resolve{
			Seq:       seqs.read(r),
			Entry:     r.uint(),
			Due:       r.int(),
			AfterTick: r.int(),
		}
	})
	record.Settles = readList(r, func() model.Settle {
		return model.Settle{
			Seq:     seqs.read(r),
			Outcome: model.Outcome(r.atMost(int(model.Rejected))),
			Fault:   r.fault(),
		}
	})
	record.Barrier = r.int()
	record.Processors = r.uint()
	record.Releases = readList(r, func() model.Release {
		return model.Release{
			Seq:     seqs.read(r),
			Verdict: model.Verdict(r.atMost(int(model.SetAsideAndWait))),
			Fault:   r.fault(),
			Until:   r.int(),
		}
	})
	if r.version != firstVersion {
		record.RemovesCancelled = r.flag()
		record.Refunds = readList(r, r.refund)
		record.Spends = readList(r, r.spend)
	}
	return record, r.finish()
}

func (w *writer) claim(claim *model.Claim) {
	w.level(claim.Level)
	w.string(claim.Owner)
	w.int(claim.History)
	w.int(claim.HistoryLimit)
	w.int(claim.IndexLimit)
	w.int(claim.RetryFor)
	writeList(w, claim.AllowTargets, w.string)
}

func (r *reader) claim() *model.Claim {
	return &model.Claim{
		Level: r.level(),
		Owner: r.string(),
		Settings: model.Settings{
			History:      r.int(),
			HistoryLimit: r.int(),
			IndexLimit:   r.int(),
			RetryFor:     r.int(),
			AllowTargets: readList(r, r.string),
		},
	}
}

// level writes a format level. Zero stands for the current level.
func (w *writer) level(l level.Level) { w.uint(uint64(cmp.Or(l, level.Current))) }

// level reads a format level. Version 1 of the formats has no such field.
func (r *reader) level() level.Level {
	if r.version == firstVersion {
		return level.One
	}
	l := level.Level(r.atMost(int(level.Current)))
	if l < level.One {
		r.fail()
	}
	return l
}

// fault writes a fault, which may be nil.
func (w *writer) fault(fault *model.Fault) {
	w.flag(fault != nil)
	if fault == nil {
		return
	}
	w.string(fault.Code)
	if w.version == firstVersion {
		w.string(fault.Text())
		return
	}
	w.uint(uint64(fault.Reason))
	writeList(w, fault.Args, w.string)
}

func (r *reader) fault() *model.Fault {
	hasFault := r.flag()
	if !hasFault {
		return nil
	}
	code := r.string()
	if r.version == firstVersion {
		return model.NewFault(code, r.string())
	}
	return &model.Fault{
		Code:   code,
		Reason: problem.Reason(r.atMost(math.MaxUint16)),
		Args:   readList(r, r.string),
	}
}
