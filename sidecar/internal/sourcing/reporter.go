package sourcing

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/source"
)

const (
	// behindAfter is how far the ledger may be behind the log before that is a problem.
	behindAfter = time.Minute
	// lagTimeout bounds the look at an origin.
	lagTimeout = time.Second
)

// Reporter answers questions from the stored ledger, on any instance. It is safe for concurrent use.
type Reporter struct {
	config Config
}

// NewReporter returns a reporter.
func NewReporter(config Config) *Reporter { return &Reporter{config: config} }

// load returns an empty ledger if none is stored.
func (r *Reporter) load(ctx context.Context) (*ledger, error) {
	stored, err := loadLedger(ctx, r.config.Store, r.config.Partitions)
	if stored.ledger == nil {
		return &ledger{}, err
	}
	return stored.ledger, nil
}

// Sources returns the deployment's sources.
func (r *Reporter) Sources(ctx context.Context) ([]source.Source, error) {
	l, err := r.load(ctx)
	return l.sources(), err
}

// FirstNeeded returns the first sequence of the log that has not been compared with the origins. The log must
// not be truncated past it.
func (r *Reporter) FirstNeeded(ctx context.Context) (uint64, error) {
	l, err := r.load(ctx)
	if l.isEmpty() {
		return endless, err
	}
	return l.LogSeq + 1, nil
}

// States returns how far behind each source is, and what is wrong with it. The result is never nil, so that
// it is encoded as a JSON list.
func (r *Reporter) States(ctx context.Context) ([]api.Source, error) {
	l, err := r.load(ctx)
	if len(l.Sources) == 0 {
		return []api.Source{}, err
	}
	log, err := r.config.Log.State(ctx)
	if err != nil {
		return []api.Source{}, err
	}
	states := make([]api.Source, len(l.Sources))
	var group sync.WaitGroup
	for i, wanted := range l.Sources {
		group.Go(func() { states[i] = r.state(ctx, l, &log, wanted) })
	}
	group.Wait()
	return states, nil
}

func (r *Reporter) state(ctx context.Context, l *ledger, log *streams.SourcedLog, wanted *wantedSource) api.Source {
	lag, err := r.measureLag(ctx, l, log, wanted)
	problems := wanted.recentNotices(r.config.Now())
	behind := time.Duration(log.LastTime - l.LogTime)
	switch {
	case wanted.Problem != "":
		problems = append(problems, wanted.Problem)
	case err != nil:
		problems = append(problems, unreadable(wanted.Stream, err).Error())
	case behind > behindAfter && log.LastSeq > l.LogSeq+r.config.Limits.Scan:
		problems = append(problems, fmt.Sprintf("the check for dropped messages is %s behind the log, which is not "+
			"truncated past it; it is faster if the sidecar may create consumers on stream %s",
			behind.Round(time.Second), wanted.Stream))
	}
	return api.Source{
		Stream:  wanted.Stream,
		Filter:  wanted.Filter,
		Target:  wanted.Target,
		Cancel:  wanted.Cancel,
		Lag:     lag,
		Missed:  wanted.Missed,
		Fetched: wanted.Fetched,
		Error:   strings.Join(problems, "; also, "),
	}
}

// measureLag returns about how many messages a source has yet to take. It looks in the origin for the next
// message, because the lag that the server reports stops growing when a source is stuck.
func (r *Reporter) measureLag(ctx context.Context, l *ledger, log *streams.SourcedLog, wanted *wantedSource) (uint64, error) {
	ctx, stop := context.WithTimeout(ctx, lagTimeout)
	defer stop()
	var progress streams.Progress
	var toFetch uint64
	taken := startOf(wanted.Takes, l.origin(wanted.Stream).Done)
	if p := l.openPass(wanted.Source); p != nil {
		progress = log.Progress[p.copying(r.config.Names)]
		taken = max(p.High, progress.Seq)
		toFetch = count(between(p.Gaps, 0, p.Listed))
	}
	next, err := r.config.Streams.Find(ctx, wanted.Stream, follow.Query{Seq: taken + 1, NextOn: wanted.Filter})
	switch {
	case err != nil:
		return toFetch + progress.Lag, err
	case next.Seq == 0:
		return toFetch, nil
	}
	return toFetch + progress.Lag + 1, nil
}
