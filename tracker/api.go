package tracker

import (
	"iter"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

func (p *Partition) pendingByID(subject, id string) *item { return p.named(subject, id) }

func (p *Partition) EstimatedBytes() int64                              { return p.Weight() }
func (p *Partition) AwaitsHistory() bool                                { return p.AwaitsPast() }
func (p *Partition) EntryNeedsHistory(e *model.Entry) bool              { return p.NeedsPast(e) }
func (p *Partition) RecordNeedsHistory(r *model.Record) bool            { return p.RecordNeedsPast(r) }
func (p *Partition) NewHistoryLoader() *HistoryLoader                   { return p.NewPast() }
func (p *Partition) AttachHistory(l *HistoryLoader)                     { p.TakePast(l) }
func (p *Partition) HistoryRange() (first, next uint64)                 { return p.Remembered() }
func (p *Partition) FinalStates(from uint64) iter.Seq[model.FinalState] { return p.Endings(from) }
func (p *Partition) Resolves(limit int) []model.Resolve                 { return p.Unpinned(limit) }
func (p *Partition) RateLimited(subject string) bool                    { return p.Paced(subject) }
func (p *Partition) KnownState(subject, id string, scheduled int64) model.State {
	return p.Knows(subject, id, scheduled)
}
func (p *Partition) NextReady(f model.QueueFilter) int64 {
	return p.NextTurn(Pick{f.Busy, f.SkipBacklogged})
}
func (p *Partition) DueBatches(now int64, limit, maxBytes int, f model.QueueFilter) (batches []model.SubjectBatch) {
	for _, r := range p.Due(now, limit, maxBytes, Pick{f.Busy, f.SkipBacklogged}) {
		batches = append(batches, model.SubjectBatch{Subject: r.Lane, Messages: r.Messages, Expired: r.Lapsed})
	}
	return batches
}

func (p *Partition) StepStats(q *model.StatsScan) bool {
	c := Census{q.AsOf, q.MaxRefusals, q.Stats, scan{q.Cursor}}
	done := c.Step(p)
	q.Stats, q.Cursor = c.Stats, c.scan.from
	return done
}

func (p *Partition) StepForecast(q *model.Forecast) bool {
	f := Forecast{q.From, q.Width, q.Counts, scan{q.Cursor}}
	done := f.Step(p)
	q.Cursor = f.scan.from
	return done
}

func (p *Partition) StepSweep(q *model.Sweep) bool { return (*Sweep)(q).Step(p) }

func (p *Partition) StepListing(q *model.Listing) bool {
	l := Listing{q.Selector, q.AfterDue, q.AfterSeq, q.Limit, q.Messages, scan{q.Cursor}, nil}
	if q.Full {
		l.end = &place{q.Messages[q.Limit-1].Due, q.Messages[q.Limit-1].Seq}
	}
	done := l.Step(p)
	q.Messages, q.Cursor, q.Full = l.Messages, l.scan.from, l.end != nil
	return done
}
