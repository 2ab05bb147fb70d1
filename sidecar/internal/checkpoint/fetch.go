package checkpoint

import (
	"context"
	"errors"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/tracker"
)

// maxFetches is for one partition. Half may be for pages that are not due yet.
const maxFetches = 4

// Work waits for the server, and returns what to do with the result.
type Work func(ctx context.Context) (then func())

// Bodies returns those of the first so many messages: the ones that are at hand. It fetches what the
// next one needs, and Aside brings the news. Do not call it while the shelf is Behind.
func (s *Shelf) Bodies(messages []tracker.Message) []codec.Body {
	bodies := make([]codec.Body, 0, len(messages))
	var last *page
	for i := range messages {
		seq := messages[i].Seq
		body := findBody(s.recent, seq)
		if body == nil && last != nil {
			body = findBody(last.bodies, seq)
		}
		if body != nil {
			bodies = append(bodies, *body)
			continue
		}
		switch last = s.pageOf(seq); {
		case last == nil:
			bodies = append(bodies, lostBody(seq, unlisted))
			continue
		case last.element == nil:
			s.fetch(last, maxFetches)
			return bodies
		}
		s.cache.order.MoveToFront(last.element)
		if body = findBody(last.bodies, seq); body != nil {
			bodies = append(bodies, *body)
		} else {
			bodies = append(bodies, lostBody(seq, s.store.Bodies.Describe(last.name())))
		}
	}
	return bodies
}

func (s *Shelf) pageOf(seq uint64) *page {
	if seg, ordinal := locate(s.segments, seq); seg != nil {
		return &seg.pages[seg.pageOf[ordinal]]
	}
	return nil
}

func (p *page) name() jetstream.Page { return jetstream.Page{File: p.segment.File, Number: p.number} }

// HasPages reports whether any body is on a page.
func (s *Shelf) HasPages() bool { return len(s.segments) > 0 }

// Prefetch fetches the bodies of messages that are about to be due, in order, as far as there is room.
func (s *Shelf) Prefetch(seqs []uint64) {
	c := &s.cache
	c.wanted = nil
	room, counted := c.limit()*3/4, map[*page]bool{}
	for _, seq := range seqs {
		p := s.pageOf(seq)
		if p == nil || counted[p] {
			continue
		}
		counted[p] = true
		if room -= (p.segment.Bytes*5/4 + rowBytes*p.segment.Rows) / p.segment.Pages; room < 0 && len(counted) > 1 {
			break
		}
		if p.element != nil {
			c.order.MoveToFront(p.element)
		} else {
			c.wanted = append(c.wanted, p)
		}
	}
	s.fetchWanted()
}

func (s *Shelf) fetchWanted() {
	for c := &s.cache; len(c.wanted) > 0 && c.fetches < maxFetches/2; c.wanted = c.wanted[1:] {
		s.fetch(c.wanted[0], maxFetches/2)
	}
}

func (s *Shelf) fetch(p *page, limit int) {
	c := &s.cache
	if p.busy || p.live == 0 || p.element != nil || c.fetches >= limit {
		return
	}
	p.busy, c.fetches = true, c.fetches+1
	store := s.store
	s.Aside(func(ctx context.Context) func() {
		got := fetchBodies(ctx, store, p.name())
		return func() {
			p.busy, c.fetches = false, c.fetches-1
			switch {
			case p.live == 0:
			case got.damage != "" && got.newest != s.base.seen:
				p.busy, c.doubted = true, append(c.doubted, p)
			case got.err != nil:
				c.failure = got.err
			default:
				if c.insert(p, got.bodies); got.damage != "" {
					s.OnDamage(got.damage)
				}
			}
			s.fetchWanted()
		}
	})
}

type fetched struct {
	bodies []codec.Body
	// With damage comes the sequence of the manifest that was the newest after it was found.
	damage string
	newest uint64
	err    error
}

// fetchBodies tries until it has an answer or the context ends.
func fetchBodies(ctx context.Context, store jetstream.Store, name jetstream.Page) (got fetched) {
	r := reader{store, func(finding string) { got.damage = finding }}
	for backoff := (wait.Backoff{Min: 20 * time.Millisecond, Max: time.Second}); ; {
		got = fetched{}
		if got.bodies, _, got.err = readPage(ctx, r, store.Bodies, name, codec.DecodeBodies, bodiesLost); got.damage != "" {
			var filed jetstream.Filed
			filed, got.err = store.Manifests.Newest(ctx)
			got.newest = filed.Seq
		}
		if got.err == nil || errors.Is(got.err, provision.ErrUnusable) || !backoff.Sleep(ctx) {
			return got
		}
	}
}

// Doubtful reports whether a fetch waits for a look at the newest checkpoint.
func (s *Shelf) Doubtful() bool { return len(s.cache.doubted) > 0 }

// Failure is set once a page has turned out to have a newer format.
func (s *Shelf) Failure() error { return s.cache.failure }
