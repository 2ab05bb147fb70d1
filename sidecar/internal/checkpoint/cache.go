package checkpoint

import (
	"container/list"
	"sync/atomic"

	"github.com/nats-delayer/delayer/internal/wire/codec"
)

const (
	// An instance's pages in memory take sharedBytes, and what its partitions can always have takes floorBytes.
	sharedBytes = 64 << 20
	floorBytes  = 32 << 20
	// keptPages are never evicted, however large: they were fetched to be used.
	keptPages = maxFetches
)

// Budget is the memory that the shelves of an instance share for pages.
type Budget struct {
	shared, floor int
	used          atomic.Int64
}

// NewBudget returns one for up to so many shelves.
func NewBudget(shelves int) *Budget { return &Budget{shared: sharedBytes, floor: floorBytes / shelves} }

// page is one page of a segment's bodies.
type page struct {
	segment *segment
	number  int
	live    int
	// In the cache it has an element, and its bodies unless it is lost.
	element *list.Element
	bodies  []codec.Body
	bytes   int
	// busy is set while it is fetched or doubted.
	busy bool
}

// cache holds the pages that were used last.
type cache struct {
	budget *Budget
	order  list.List
	bytes  int

	fetches int
	// wanted are the pages to fetch ahead, in order.
	wanted []*page
	// doubted pages are missing, perhaps only because a checkpoint that the shelf has not seen retired them.
	doubted []*page
	failure error
}

func (c *cache) limit() int {
	return max(c.budget.floor, c.bytes+c.budget.shared-int(c.budget.used.Load()))
}

func (c *cache) insert(p *page, bodies []codec.Body) {
	if p.live == 0 || p.element != nil {
		return
	}
	p.element, p.bodies, p.bytes = c.order.PushFront(p), bodies, rowBytes
	for i := range bodies {
		p.bytes += rowBytes + 2*len(bodies[i].Header) + len(bodies[i].Data)
	}
	c.bytes += p.bytes
	c.budget.used.Add(int64(p.bytes))
	for c.bytes > c.limit() && c.order.Len() > keptPages {
		oldest, _ := c.order.Back().Value.(*page)
		c.evict(oldest)
	}
}

func (c *cache) evict(p *page) {
	if p.element != nil {
		c.order.Remove(p.element)
		p.element, p.bodies, c.bytes = nil, nil, c.bytes-p.bytes
		c.budget.used.Add(-int64(p.bytes))
	}
}

func (c *cache) evictAll(seg *segment) {
	for i := range seg.pages {
		c.evict(&seg.pages[i])
		seg.pages[i].live = 0
	}
}

func (c *cache) forgetDoubts() {
	for _, p := range c.doubted {
		p.busy = false
	}
	c.doubted = nil
}
