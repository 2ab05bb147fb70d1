package dispatch

import (
	"cmp"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/tracker"
)

const (
	prefetchLead = int64(checkpoint.PrefetchLead)
	// prefetchRounds is for how many rounds the bodies are fetched ahead.
	prefetchRounds = 4
	// maxWaitingForPages is how many subjects wait for pages before the prefetcher is swamped.
	maxWaitingForPages = 1024

	// waitsForPage is the reason for which a subject is parked while no page comes.
	waitsForPage = "its subject waits for a page of bodies"
)

// prefetcher gets the bodies for a dispatcher's rounds, and has them fetched before they are due. It
// belongs to the partition's goroutine.
type prefetcher struct {
	tracker *tracker.Partition
	store   *checkpoint.BodyStore
	// waiting has the subjects whose next body is on a page that is not in memory yet.
	waiting map[string]bool
	// stalledAt is when they count as stalled. It is zero unless the prefetcher has been swamped since the last page.
	stalledAt int64
	// The next prefetch starts at nextAt, or once used reaches half of the smallest prefetch.
	nextAt int64
	used   int
}

func newPrefetcher(t *tracker.Partition, store *checkpoint.BodyStore) prefetcher {
	return prefetcher{tracker: t, store: store, waiting: map[string]bool{}}
}

// addBodies gives a batch its bodies, and shortens it to those that are in memory. If there are none, it reports
// false, and the subject waits for a page.
func (p *prefetcher) addBodies(b *batch) bool {
	// Expired messages need no body, except that a series' run goes straight to the dead letters.
	if b.expired && !slices.ContainsFunc(b.messages, isSeries) {
		b.bodies = make([]codec.Body, len(b.messages))
		return true
	}
	b.bodies = p.store.Bodies(b.messages)
	b.shorten(len(b.bodies))
	p.used += len(b.bodies)
	if len(b.bodies) == 0 {
		p.waiting[b.subject] = true
	}
	return len(b.bodies) > 0
}

// isSwamped reports whether so many subjects wait for pages that only light traffic should be selected. The rest
// of a burst would only wait too, and be looked at again for each page.
func (p *prefetcher) isSwamped() bool { return len(p.waiting) >= maxWaitingForPages }

// parkIfStalled parks the subjects that have swamped the prefetcher, once no page has come for stallTime. So pages
// that cannot be read do not hold up the bodies that are in memory. It returns when it must be called again.
func (p *prefetcher) parkIfStalled(now int64) (wake int64) {
	if !p.isSwamped() {
		return model.Never
	}
	p.stalledAt = cmp.Or(p.stalledAt, now+int64(stallTime))
	if now < p.stalledAt {
		return p.stalledAt
	}
	for subject := range p.waiting {
		p.tracker.Park(private.Key{}, subject, waitsForPage)
	}
	clear(p.waiting)
	return now
}

// onBodiesAvailable lets the subjects that were waiting for a page try again.
func (p *prefetcher) onBodiesAvailable() {
	clear(p.waiting)
	p.stalledAt = 0
	p.tracker.UnparkAll(private.Key{}, waitsForPage)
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
	oldest := p.tracker.Upcoming(now+prefetchLead, prefetchRounds*sizer.limit(time.Now()))
	// Behind a burst, what comes due before the next two prefetches will be among the most recent.
	recent := p.tracker.UpcomingRecent(now+prefetchLead/2, RoundMessages)
	p.store.Prefetch(alternate(recent, oldest), sizer.isFar())
	p.nextAt = now + prefetchLead/4
	p.used = 0
	return p.nextAt
}

// alternate takes from two lists in turn, so that neither can have all of the cache.
func alternate(first, second []uint64) []uint64 {
	both := make([]uint64, 0, len(first)+len(second))
	pairs := min(len(first), len(second))
	for i := range pairs {
		both = append(both, first[i], second[i])
	}
	both = append(both, first[pairs:]...)
	return append(both, second[pairs:]...)
}
