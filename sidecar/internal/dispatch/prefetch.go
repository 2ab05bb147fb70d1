package dispatch

import (
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/tracker"
)

const (
	prefetchLead = int64(checkpoint.PrefetchLead)
	// prefetchRounds is for how many rounds the bodies are fetched ahead.
	prefetchRounds = 4
)

// prefetcher gets the bodies for a dispatcher's rounds, and has them fetched before they are due. It
// belongs to the partition's goroutine.
type prefetcher struct {
	tracker *tracker.Partition
	store   *checkpoint.BodyStore
	// waiting has the subjects whose next body is on a page that is not in memory yet.
	waiting map[string]bool
	// The next prefetch starts at nextAt, or once used reaches half of the smallest prefetch.
	nextAt int64
	used   int
}

func newPrefetcher(t *tracker.Partition, store *checkpoint.BodyStore) prefetcher {
	return prefetcher{tracker: t, store: store, waiting: map[string]bool{}}
}

// bodiesOf returns the bodies of a subject's first due messages, as far as they are in memory. If it
// returns none, the subject waits for a page.
func (p *prefetcher) bodiesOf(due model.SubjectBatch) []codec.Body {
	// Expired messages need no body, except that a series' run goes straight to the dead letters.
	if due.Expired && !slices.ContainsFunc(due.Messages, isSeries) {
		return make([]codec.Body, len(due.Messages))
	}
	bodies := p.store.Bodies(due.Messages)
	p.used += len(bodies)
	if len(bodies) == 0 {
		p.waiting[due.Subject] = true
	}
	return bodies
}

func isSeries(m model.Message) bool { return m.Series != nil }

// step starts to fetch the bodies that are nearly due. It returns when it must be called again.
func (p *prefetcher) step(now int64, sizer *roundSizer) (wake int64) {
	if !p.store.HasPages() {
		return model.Never
	}
	if now < p.nextAt && p.used < prefetchRounds*RoundMessages/2 {
		return p.nextAt
	}
	next := p.tracker.NextReady(model.QueueFilter{})
	if next == model.Never {
		return model.Never
	}
	if next > now+prefetchLead {
		return next - prefetchLead
	}
	upcoming := p.tracker.Upcoming(now+prefetchLead, prefetchRounds*sizer.limit(time.Now()))
	p.store.Prefetch(upcoming, sizer.isFar())
	p.nextAt = now + prefetchLead/4
	p.used = 0
	return p.nextAt
}
