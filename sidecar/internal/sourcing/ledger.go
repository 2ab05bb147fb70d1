package sourcing

import (
	"math"
	"slices"
	"strings"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/source"
)

// endless is a sequence that no stream reaches.
const endless = math.MaxUint64

// ledger is all that a deployment knows about its sources. It is stored as JSON. Times are in Unix nanoseconds.
type ledger struct {
	Format int `json:"format"`

	Sources  []*wantedSource `json:"sources,omitempty"`
	Readings []*pass         `json:"readings,omitempty"`
	Origins  []*origin       `json:"origins,omitempty"`

	// Version rises whenever the partitions have to be told of a change. Announced is the last that they were sent.
	Version   uint64 `json:"version,omitempty"`
	Announced uint64 `json:"announced,omitempty"`

	// LogSeq and LogTime are of the last message of the log that the ledger takes into account.
	LogSeq  uint64 `json:"log_seq,omitempty"`
	LogTime int64  `json:"log_time,omitempty"`
	// Reached has the version that each partition had at that place in the log.
	Reached []uint64 `json:"reached,omitempty"`
}

// wantedSource is a source that the deployment is configured with. It has at most one open reading.
type wantedSource struct {
	source.Source
	// Takes are the parts of the origin that the source is to take, unless they have been taken.
	Takes []model.Span `json:"takes"`
	// CountAfter is the sequence up to which absent messages were gone before the source was added.
	CountAfter uint64 `json:"count_after,omitempty"`

	Missed  uint64 `json:"missed,omitempty"`
	Fetched uint64 `json:"fetched,omitempty"`
	// Notices has the latest event of each kind that an operator should know of.
	Notices map[noticeKind]notice `json:"notices,omitempty"`
	// Problem says what kept the last round from checking the source.
	Problem string `json:"problem,omitempty"`
}

// pass is a reading as the ledger has it.
type pass struct {
	Source     source.Source `json:"source"`
	Generation uint64        `json:"generation,omitempty"`
	Identity   string        `json:"identity"`
	Token      string        `json:"token"`
	Takes      []model.Span  `json:"takes"`
	Skips      []model.Span  `json:"skips,omitempty"`
	CountAfter uint64        `json:"count_after,omitempty"`

	// Every wanted message up to High has been taken or counted as missed, apart from those in Gaps.
	High uint64          `json:"high"`
	Gaps []streams.Range `json:"gaps,omitempty"`
	// Up to Listed, the gaps have only messages that the origin is known to have, and that are wanted.
	Listed uint64 `json:"listed,omitempty"`
	// LastCopy is the highest copy that was accepted, with its time in the log.
	LastCopy sighting `json:"last_copy,omitzero"`
	// Marks has each partition's mark at the ledger's place in the log.
	Marks []uint64 `json:"marks"`
	// Boundary was first announced with BoundaryVersion.
	Boundary        uint64 `json:"boundary,omitempty"`
	BoundaryVersion uint64 `json:"boundary_version"`

	// Unmarked is set while the partitions' marks may be too low, as when they took copies at level 1.
	Unmarked bool `json:"unmarked,omitempty"`
	// Closing is set once the server is to stop copying.
	Closing bool `json:"closing,omitempty"`
	// Rewritten has the sequences that now belong to other messages, because the origin was replaced.
	Rewritten []streams.Range `json:"rewritten,omitempty"`

	// pauses has what this round's scan has found. It is not stored.
	pauses []pause
}

// origin is what the ledger remembers of a user's stream, even when no source reads it.
type origin struct {
	Stream   string `json:"stream"`
	Identity string `json:"identity"`
	// Last is the newest message that the stream was seen to have.
	Last sighting `json:"last,omitzero"`
	// Cut says that the stream lost any messages above Seq when it was last replaced. None of those is newer than Time.
	Cut sighting `json:"cut,omitzero"`
	// TakenAt is when a message of the stream last reached the log.
	TakenAt int64 `json:"taken_at,omitempty"`
	// Done has what the readings that have ended took. WasRead is set if there was such a reading.
	Done    []model.Span `json:"done,omitempty"`
	WasRead bool         `json:"was_read,omitempty"`
}

// raiseVersion notes that the partitions have to be told of a change, and returns the new version. The version
// is above the log's last sequence, so that it rises even if the ledger is lost.
func (l *ledger) raiseVersion(log *streams.SourcedLog) uint64 {
	l.Version = max(l.Version, log.Version, log.LastSeq) + 1
	return l.Version
}

// isEmpty reports whether there is nothing to check, so that the log need not be read.
func (l *ledger) isEmpty() bool { return len(l.Sources) == 0 && len(l.Readings) == 0 }

// isPastBoundary reports whether the ledger has read past a reading's boundary in every partition.
func (l *ledger) isPastBoundary(p *pass) bool { return slices.Min(l.Reached) >= p.BoundaryVersion }

func (l *ledger) origin(stream string) *origin {
	return find(l.Origins, func(o *origin) bool { return o.Stream == stream })
}

func (l *ledger) readingsOf(o *origin) []*pass {
	return slices.DeleteFunc(slices.Clone(l.Readings), func(p *pass) bool { return p.Source.Stream != o.Stream })
}

func (l *ledger) openPass(src source.Source) *pass {
	return find(l.Readings, func(p *pass) bool { return !p.Closing && sameMapping(p.Source, src) })
}

// heir returns the source that gets the counts of a reading. If no source is left for the reading, the
// counts go to one that is not stored.
func (l *ledger) heir(p *pass) *wantedSource {
	if heir := find(l.Sources, func(w *wantedSource) bool { return overlap(w.Source, p.Source) }); heir != nil {
		return heir
	}
	return &wantedSource{Source: p.Source}
}

func (l *ledger) sources() []source.Source {
	var sources []source.Source
	for _, wanted := range l.Sources {
		sources = append(sources, wanted.Source)
	}
	return sources
}

// checked returns the sequence up to which nothing is left to do.
func (p *pass) checked() uint64 {
	if len(p.Gaps) > 0 {
		return p.Gaps[0].First - 1
	}
	return p.High
}

// raiseHigh makes a gap of the sequences above High, up to seq.
func (p *pass) raiseHigh(seq uint64) {
	if seq > p.High {
		p.Gaps = appendRange(p.Gaps, streams.Range{First: p.High + 1, Last: seq})
		p.High = seq
	}
}

func (p *pass) copying(d names.Deployment) streams.Copying {
	return streams.Copying{
		Stream: p.Source.Stream,
		Filter: p.Source.Filter,
		// A space inside a function would split the header in which the server names the source.
		Destination: d.Publish(strings.ReplaceAll(p.Source.Destination(), " ", "")),
		Generation:  p.Generation,
	}
}

func (p *pass) defaults() model.SourceDefaults {
	src := &p.Source
	defaults := model.SourceDefaults{
		Stream:   src.Stream,
		Filter:   src.Filter,
		IDHeader: src.IDHeader,
		IDField:  src.IDField,
		Cancel:   src.Cancel,
	}
	if src.Delay > 0 {
		defaults.Delay = src.Delay.String()
	}
	if src.Hold > 0 {
		defaults.Hold = src.Hold.String()
	}
	if src.MaxWait > 0 {
		defaults.MaxWait = src.MaxWait.String()
	}
	return defaults
}

// forPartitions returns the reading as it is announced.
func (p *pass) forPartitions(d names.Deployment) model.Reading {
	return model.Reading{
		Name:     p.copying(d).Name(p.Identity),
		Defaults: p.defaults(),
		Token:    p.Token,
		Takes:    p.Takes,
		Skips:    p.Skips,
		Boundary: p.Boundary,
		Checked:  p.checked(),
	}
}

func sameMapping(a, b source.Source) bool {
	return a.Stream == b.Stream && a.Filter == b.Filter && a.Destination() == b.Destination()
}

// overlap reports whether two sources would take some of the same messages.
func overlap(a, b source.Source) bool {
	return a.Stream == b.Stream && names.Overlap(a.Filter, b.Filter)
}

// find returns the first item that matches, or nil.
func find[T any](items []*T, matches func(*T) bool) *T {
	if i := slices.IndexFunc(items, matches); i >= 0 {
		return items[i]
	}
	return nil
}
