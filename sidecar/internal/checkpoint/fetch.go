package checkpoint

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

const (
	// PrefetchLead is how long before its due time a body is fetched.
	PrefetchLead = 2 * time.Second
	// maxFetches is how many pages one partition may fetch at once.
	maxFetches = 4
	// maxPrefetches is how many of those may be for messages that are not due yet.
	maxPrefetches = maxFetches / 2
	// extraFetchBytes is how much all of an instance's partitions may prefetch beyond that, if the server is far away.
	extraFetchBytes = 2 << 20
	// largeFetchBytes is how much all of an instance's partitions may have on its way in pages of large bodies.
	// Barriers, records and the pages of other messages come over the same connection, behind those pages.
	largeFetchBytes = 4 << 20
	// A page counts as large if it takes largePageFactor times the size of a page of small bodies.
	largePageFactor = 3
)

// fetches is the state of one partition's page fetches.
type fetches struct {
	// running does not count the extra fetches.
	running int
	// far is set if extra fetches are allowed.
	far bool
	// queued are the pages to prefetch, in the order in which they will be needed.
	queued []*page
	// missing are pages that a fetch did not find. They may only have been pruned after a checkpoint
	// that the store has not seen, so they do not count as lost until it has seen the newest.
	missing []*page
}

// retryMissing lets the missing pages be fetched again.
func (f *fetches) retryMissing() {
	for _, p := range f.missing {
		p.fetching = false
	}
	f.missing = nil
}

// Bodies returns the bodies of the messages, in order, up to the first that is not in memory. It
// starts a fetch of that message's page. Do not call it while the store is Behind.
func (s *BodyStore) Bodies(messages []model.Message) []codec.Body {
	bodies := make([]codec.Body, 0, len(messages))
	// Messages that leave together are usually on one page, so the last page is tried first.
	var lastPage *page
	for i := range messages {
		seq := messages[i].Seq
		body := findBody(s.recent, seq)
		if body == nil && lastPage != nil {
			body = findBody(lastPage.bodies, seq)
		}
		if body != nil {
			bodies = append(bodies, *body)
			continue
		}

		lastPage = s.pageOf(seq)
		switch {
		case lastPage == nil:
			bodies = append(bodies, lostBody(seq, unknownPage))
		case lastPage.cached():
			bodies = append(bodies, s.cachedBody(lastPage, seq))
		default:
			s.fetch(lastPage, maxFetches)
			return bodies
		}
	}
	return bodies
}

func (s *BodyStore) cachedBody(p *page, seq uint64) codec.Body {
	s.cache.touch(p)
	if body := findBody(p.bodies, seq); body != nil {
		return *body
	}
	return lostBody(seq, s.reader.bodies.Describe(p.id()))
}

// pageOf returns the page that has a message's body, or nil if no segment lists the message.
func (s *BodyStore) pageOf(seq uint64) *page {
	seg, ordinal := locate(s.segments, seq)
	if seg == nil {
		return nil
	}
	return seg.bodyPage(ordinal)
}

// HasPages reports whether any body is on a page.
func (s *BodyStore) HasPages() bool { return len(s.segments) > 0 }

// Prefetch fetches the bodies of messages that are nearly due, in order, as far as the cache has room.
// far says that the server is far away, so that more pages should be on their way at once.
func (s *BodyStore) Prefetch(seqs []uint64, far bool) {
	s.fetches.far = far
	s.fetches.queued = nil
	room := s.cache.limit() * 3 / 4
	counted := map[*page]bool{}
	for _, seq := range seqs {
		p := s.pageOf(seq)
		if p == nil || counted[p] {
			continue
		}
		counted[p] = true
		room -= p.segment.bytesPerCachedPage()
		if room < 0 && len(counted) > 1 {
			break
		}
		if p.cached() {
			s.cache.touch(p)
		} else {
			s.fetches.queued = append(s.fetches.queued, p)
		}
	}
	s.fetchQueued()
}

func (s *BodyStore) fetchQueued() {
	for len(s.fetches.queued) > 0 {
		p := s.fetches.queued[0]
		if s.fetches.running < maxPrefetches {
			s.fetch(p, maxPrefetches)
		} else if p.needsFetch() && !s.fetchExtra(p) {
			return
		}
		s.fetches.queued = s.fetches.queued[1:]
	}
}

// fetchExtra starts to fetch a page, if extra fetches are allowed and the instance has room for one more.
func (s *BodyStore) fetchExtra(p *page) (started bool) {
	budget := s.cache.budget.extraFetches
	// A small page takes a request all the same.
	share := int64(max(p.segment.bytesPerCachedPage(), s.sizes.page))
	if !s.fetches.far || !budget.TryAcquire(share) {
		return false
	}
	p.fetching = true
	fetch := s.newFetch(p)
	fetch.endExtra = func() { budget.Release(share) }
	s.startFetch(fetch)
	return true
}

func (p *page) needsFetch() bool { return !p.fetching && p.liveRows > 0 && !p.cached() }

// fetch starts to fetch a page, unless that is needless or limit fetches are running.
func (s *BodyStore) fetch(p *page, limit int) {
	if !p.needsFetch() || s.fetches.running >= limit {
		return
	}
	p.fetching = true
	s.fetches.running++
	s.startFetch(s.newFetch(p))
}

func (s *BodyStore) newFetch(p *page) PageFetch {
	fetch := PageFetch{storage: s.reader.storage, page: p, largeFetches: s.cache.budget.largeFetches}
	if bytes := p.segment.bytesPerCachedPage(); bytes > largePageFactor*s.sizes.page {
		fetch.largeShare = int64(min(bytes, largeFetchBytes))
	}
	return fetch
}

// PageFetch is a page of bodies that a BodyStore wants to have fetched.
type PageFetch struct {
	storage storage
	page    *page
	// endExtra is set for an extra fetch, and gives back its share of the instance's limit.
	endExtra func()
	// largeShare is what the fetch takes of largeFetches. It is zero for an ordinary page.
	largeShare   int64
	largeFetches *semaphore.Weighted
}

// Run fetches the page, on any goroutine. Give the result to the store's OnFetched.
func (f PageFetch) Run(ctx context.Context) FetchedPage {
	if f.endExtra != nil {
		defer f.endExtra()
	}
	fetched := FetchedPage{page: f.page, wasExtra: f.endExtra != nil}
	if f.largeShare > 0 {
		fetched.result.err = f.largeFetches.Acquire(ctx, f.largeShare)
		if fetched.result.err != nil {
			return fetched
		}
		defer f.largeFetches.Release(f.largeShare)
	}
	fetched.result = fetchBodies(ctx, f.storage, f.page)
	return fetched
}

// FetchedPage is the result of a PageFetch.
type FetchedPage struct {
	page     *page
	wasExtra bool
	result   fetchResult
}

// OnFetched puts a fetched page in the cache. It fails if the page has a newer format, or if the
// fetch's context ended.
func (s *BodyStore) OnFetched(fetched FetchedPage) error {
	defer s.fetchQueued()
	p, result := fetched.page, fetched.result
	p.fetching = false
	if !fetched.wasExtra {
		s.fetches.running--
	}
	switch {
	case p.liveRows == 0:
		// Its messages have all gone in the meantime.
	case result.partial && result.mayBePruned(s.base.newestSeen):
		p.fetching = true
		s.fetches.missing = append(s.fetches.missing, p)
	case result.err != nil:
		return result.err
	default:
		s.cache.insert(p, result.bodies)
		if result.damage != "" && !result.mayBePruned(s.base.newestSeen) {
			s.reader.onDamage(result.damage)
			s.markDamaged(p.segment.File)
		}
	}
	return nil
}

// hasMissingPages reports whether a fetch is waiting for the store to see the newest checkpoint.
func (s *BodyStore) hasMissingPages() bool { return len(s.fetches.missing) > 0 }

type fetchResult struct {
	pageContents
	// damage is set if the page is missing or corrupt.
	damage string
	// newestManifest is the sequence of the newest manifest just after the damage was found.
	newestManifest uint64
	err            error
}

// mayBePruned reports whether a checkpoint that the caller has not seen could explain the damage.
func (r fetchResult) mayBePruned(newestSeen uint64) bool {
	return r.damage != "" && r.newestManifest != newestSeen
}

// fetchBodies reads a page of bodies. It tries again until it has an answer or the context ends.
func fetchBodies(ctx context.Context, from storage, p *page) fetchResult {
	backoff := wait.Backoff{Min: 20 * time.Millisecond, Max: time.Second}
	for {
		result := tryFetchBodies(ctx, from, p)
		stall.Work{Failure: "cannot read the bodies of messages, so those messages wait"}.Note(ctx, result.err)
		if result.err == nil || errors.Is(result.err, provision.ErrUnusable) || !backoff.Sleep(ctx) {
			return result
		}
	}
}

func tryFetchBodies(ctx context.Context, from storage, p *page) fetchResult {
	var result fetchResult
	r := reader{storage: from, onDamage: func(finding string) { result.damage = finding }}
	result.pageContents, result.err = r.readBodies(ctx, p)
	if result.damage != "" && result.err == nil {
		newest, err := from.manifests.Newest(ctx)
		result.newestManifest = newest.Seq
		result.err = err
	}
	return result
}
