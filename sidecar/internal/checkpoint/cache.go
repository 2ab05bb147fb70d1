package checkpoint

import (
	"container/list"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/codec"
)

const (
	// sharedCacheBytes is the memory that all of an instance's partitions share for pages.
	sharedCacheBytes = 64 << 20
	// guaranteedCacheBytes is divided among the partitions. Each may use its part even if the
	// others have taken all of the shared memory.
	guaranteedCacheBytes = 32 << 20
	// minCachedPages are never evicted, however large they are, because they were fetched to be used.
	minCachedPages = maxFetches
	// maxLoadingRows bounds the rows on the index pages that all loads are reading at one time. Those pages
	// share one connection, and the last of them must still arrive in time.
	maxLoadingRows = 256 << 10
)

// CacheBudget is the memory that an instance's body stores share for pages. It is safe for
// concurrent use.
type CacheBudget struct {
	shared     int
	guaranteed int
	used       atomic.Int64
	// These bound the pages that are on their way, to maxLoadingRows, extraFetchBytes and largeFetchBytes.
	loadingRows  *semaphore.Weighted
	extraFetches *semaphore.Weighted
	largeFetches *semaphore.Weighted
}

// NewCacheBudget returns a budget for a deployment with so many partitions.
func NewCacheBudget(partitions int) *CacheBudget {
	return &CacheBudget{
		shared:       sharedCacheBytes,
		guaranteed:   guaranteedCacheBytes / partitions,
		loadingRows:  semaphore.NewWeighted(maxLoadingRows),
		extraFetches: semaphore.NewWeighted(extraFetchBytes),
		largeFetches: semaphore.NewWeighted(largeFetchBytes),
	}
}

// page is one page of a segment's bodies.
type page struct {
	segment  *segment
	number   int
	liveRows int
	// fetching is set while the page is being fetched, or is waiting to be fetched again.
	fetching bool

	// These are set while the page is in the cache. A page that is lost is cached with the bodies
	// that the log has.
	element *list.Element
	bodies  []codec.Body
	bytes   int
}

func (p *page) id() streams.PageID { return streams.PageID{File: p.segment.File, Number: p.number} }

// seqs returns the sequences of all rows whose bodies were written to the page, in order. Any goroutine
// may call it.
func (p *page) seqs() []uint64 {
	var seqs []uint64
	for ordinal, number := range p.segment.pageOf {
		if int(number) == p.number {
			seqs = append(seqs, p.segment.seqs[ordinal])
		}
	}
	return seqs
}

func (p *page) cached() bool { return p.element != nil }

// cache holds the pages that one partition used most recently.
type cache struct {
	budget *CacheBudget
	// pages has the most recently used page at its front.
	pages list.List
	bytes int
}

// limit returns how many bytes the cache may hold now.
func (c *cache) limit() int {
	free := c.budget.shared - int(c.budget.used.Load())
	return max(c.budget.guaranteed, c.bytes+free)
}

func (c *cache) insert(p *page, bodies []codec.Body) {
	if p.liveRows == 0 || p.cached() {
		return
	}
	p.element = c.pages.PushFront(p)
	p.bodies = bodies
	p.bytes = rowBytes
	for i := range bodies {
		p.bytes += rowBytes + 2*len(bodies[i].Header) + len(bodies[i].Data)
	}
	c.account(p.bytes)
	for c.bytes > c.limit() && c.pages.Len() > minCachedPages {
		oldest, _ := c.pages.Back().Value.(*page)
		c.evict(oldest)
	}
}

func (c *cache) touch(p *page) { c.pages.MoveToFront(p.element) }

func (c *cache) evict(p *page) {
	if !p.cached() {
		return
	}
	c.pages.Remove(p.element)
	c.account(-p.bytes)
	p.element = nil
	p.bodies = nil
}

// evictSegment evicts the pages of a segment that was dropped. A fetch that is still under way
// will not bring them back.
func (c *cache) evictSegment(seg *segment) {
	for i := range seg.pages {
		c.evict(&seg.pages[i])
		seg.pages[i].liveRows = 0
	}
}

func (c *cache) close() {
	c.account(-c.bytes)
	c.pages.Init()
}

func (c *cache) account(bytes int) {
	c.bytes += bytes
	c.budget.used.Add(int64(bytes))
}
