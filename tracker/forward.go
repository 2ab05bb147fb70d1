package tracker

import (
	"iter"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

//go:fix inline
type State = model.State

//go:fix inline
type Fault = model.Fault

//go:fix inline
type Content = model.Content

//go:fix inline
type Message = model.Message

//go:fix inline
type Row = model.Row

//go:fix inline
type Record = model.Record

//go:fix inline
type Claim = model.Claim

//go:fix inline
type Settings = model.Settings

//go:fix inline
type Resolve = model.Resolve

//go:fix inline
type Entry = model.Entry

//go:fix inline
type Effects = model.Effects

//go:fix inline
type Gone = model.GoneRow

//go:fix inline
type Result = model.Result

//go:fix inline
type Answer = model.Answer

//go:fix inline
type Cancel = model.CancelResult

//go:fix inline
type OrderKind = model.AdminKind

//go:fix inline
type Order = model.AdminCommand

//go:fix inline
type Pause = model.Pause

//go:fix inline
type Source = model.SourceDefaults

//go:fix inline
type Ending = model.FinalState

//go:fix inline
type Outcome = model.Outcome

//go:fix inline
type Settle = model.Settle

//go:fix inline
type Verdict = model.Verdict

//go:fix inline
type Release = model.Release

//go:fix inline
type Head = model.SnapshotHead

//go:fix inline
type Out = model.InFlight

//go:fix inline
type Deferred = model.WaitingAction

//go:fix inline
type Trouble = model.Backoff

//go:fix inline
type Series = model.Series

//go:fix inline
type Stats = model.Stats

//go:fix inline
type Refusal = model.RefusingSubject

//go:fix inline
type Selector = model.Selector

//go:fix inline
type Hold = model.Hold

//go:fix inline
const Pending = model.Pending

//go:fix inline
const Releasing = model.Releasing

//go:fix inline
const Delivered = model.Delivered

//go:fix inline
const Cancelled = model.Cancelled

//go:fix inline
const Replaced = model.Replaced

//go:fix inline
const Expired = model.Expired

//go:fix inline
const Filtered = model.Filtered

//go:fix inline
const Dead = model.Dead

//go:fix inline
const NotFound = model.NotFound

//go:fix inline
const Done = model.Done

//go:fix inline
const TooLate = model.TooLate

//go:fix inline
const PauseSubjects = model.PauseSubjects

//go:fix inline
const ResumeSubjects = model.ResumeSubjects

//go:fix inline
const CancelEach = model.CancelEach

//go:fix inline
const MoveEach = model.MoveEach

//go:fix inline
const SetSources = model.SetSources

//go:fix inline
const Accepted = model.Accepted

//go:fix inline
const Refused = model.Refused

//go:fix inline
const Unsure = model.Unsure

//go:fix inline
const Rejected = model.Rejected

//go:fix inline
const Send = model.Send

//go:fix inline
const Block = model.Block

//go:fix inline
const Filter = model.Filter

//go:fix inline
const Defer = model.Defer

//go:fix inline
const Retry = model.Retry

//go:fix inline
const Wait = model.Wait

//go:fix inline
const Never = model.Never

//go:fix inline
const Kill = model.DeadLetter

//go:fix inline
const Lapse = model.Expire

//go:fix inline
const DeadLane = model.DeadLetterQueue

//go:fix inline
const LastDeferredKind = model.MaxActionKind

//go:fix inline
type Tracker = Partition

//go:fix inline
type Builder = Restorer

//go:fix inline
type Past = HistoryLoader

func New() *Partition { return NewPartition(model.TrackerConfig{LoadZone: header.LoadZone}) }

func NewBuilder(h *model.SnapshotHead, rows int) *Restorer {
	return NewRestorer(model.TrackerConfig{LoadZone: header.LoadZone}, h, rows)
}

//go:fix inline
func (r *Restorer) Tracker() *Partition { return r.Finish() }

//go:fix inline
func (p *Partition) Weight() int64 { return p.EstimatedBytes() }

//go:fix inline
func (p *Partition) AwaitsPast() bool { return p.AwaitsHistory() }

//go:fix inline
func (p *Partition) NeedsPast(e *model.Entry) bool { return p.EntryNeedsHistory(e) }

//go:fix inline
func (p *Partition) RecordNeedsPast(r *model.Record) bool { return p.RecordNeedsHistory(r) }

//go:fix inline
func (p *Partition) NewPast() *HistoryLoader { return p.NewHistoryLoader() }

//go:fix inline
func (p *Partition) TakePast(l *HistoryLoader) { p.AttachHistory(l) }

//go:fix inline
func (p *Partition) Remembered() (first, next uint64) { return p.HistoryRange() }

//go:fix inline
func (p *Partition) Endings(from uint64) iter.Seq[model.FinalState] { return p.FinalStates(from) }

//go:fix inline
func (p *Partition) Unpinned(limit int) []model.Resolve { return p.Resolves(limit) }

//go:fix inline
func (p *Partition) Paced(subject string) bool { return p.RateLimited(subject) }

//go:fix inline
func (p *Partition) Knows(subject, id string, scheduled int64) model.State {
	return p.KnownState(subject, id, scheduled)
}

func (p *Partition) Sources() []model.SourceDefaults { return p.sources }

func (p *Partition) HasRoom(subject, id string, schedules, holds bool) bool {
	return !p.isFull() || !holds && (!schedules || id != "" && p.pendingByID(subject, id) != nil)
}

type Run struct {
	Lane     string
	Messages []model.Message
	Lapsed   bool
}

type Pick struct {
	Busy  func(lane string) bool
	Fresh bool
}

func (p *Partition) NextTurn(pick Pick) int64 {
	return p.NextReady(model.QueueFilter{Busy: pick.Busy, SkipBacklogged: pick.Fresh})
}

func (p *Partition) Due(now int64, limit, maxBytes int, pick Pick) (runs []Run) {
	for _, b := range p.DueBatches(now, limit, maxBytes, model.QueueFilter{Busy: pick.Busy, SkipBacklogged: pick.Fresh}) {
		runs = append(runs, Run{b.Subject, b.Messages, b.Expired})
	}
	return runs
}

type (
	Census   model.StatsScan
	Forecast model.Forecast
	Sweep    model.Sweep
	Listing  model.Listing
)

func (q *Census) Step(p *Partition) bool   { return p.StepStats((*model.StatsScan)(q)) }
func (q *Forecast) Step(p *Partition) bool { return p.StepForecast((*model.Forecast)(q)) }
func (q *Sweep) Step(p *Partition) bool    { return p.StepSweep((*model.Sweep)(q)) }
func (q *Listing) Step(p *Partition) bool  { return p.StepListing((*model.Listing)(q)) }
