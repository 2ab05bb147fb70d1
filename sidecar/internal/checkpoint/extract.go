package checkpoint

import (
	"context"
	"errors"
	"sync"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/jetstream"
)

// ErrStale means that a page is gone, perhaps only because a later checkpoint retired it. Take another extract.
var ErrStale = errors.New("a page of bodies has been replaced")

// extractBytes is the most that a message takes in an extract, besides its subject and its Size.
const extractBytes = 160

// Extract is a copy of some pending messages, with the places of their bodies.
type Extract struct {
	codec.Exported
	store jetstream.Store
	seen  uint64
	// places has no file for a body that is there already.
	places []jetstream.Page
}

// Extract takes those of the sequences that are pending, up to a budget in bytes. next is where to
// go on after all of them. Do not call it while the shelf is Behind.
func (s *Shelf) Extract(seqs []uint64, next uint64, budget int) *Extract {
	e := &Extract{Exported: codec.Exported{Position: s.tracker.Applied(), Next: next}, store: s.store, seen: s.base.seen}
	for _, seq := range seqs {
		m, found := s.tracker.Exportable(seq)
		if !found {
			continue
		}
		if budget -= m.Size + len(m.Subject) + extractBytes; budget < 0 && len(e.Messages) > 0 {
			e.Next = seq
			break
		}
		body, place := codec.Body{Seq: seq, Lost: true}, jetstream.Page{}
		if recent := findBody(s.recent, seq); recent != nil {
			body = *recent
		} else if p := s.pageOf(seq); p != nil {
			place = p.name()
		}
		e.Messages, e.Bodies, e.places = append(e.Messages, m), append(e.Bodies, body), append(e.places, place)
	}
	return e
}

// Browser reads the bodies of extracts, apart from any shelf, so that it takes neither the fetches
// nor the cache that deliveries need. Pages go by due time and extracts by arrival, so it keeps the
// pages of the last segment for the next extract.
type Browser struct {
	mu    sync.Mutex
	file  string
	pages map[int][]codec.Body
}

// Fill gives an extract its bodies. One that is on a damaged page stays Lost.
func (b *Browser) Fill(ctx context.Context, e *Extract) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i, place := range e.places {
		if place.File == "" {
			continue
		}
		if place.File != b.file {
			b.file, b.pages = place.File, map[int][]codec.Body{}
		}
		bodies, known := b.pages[place.Number]
		if !known {
			switch got := fetchBodies(ctx, e.store, place); {
			case got.err != nil:
				return got.err
			case got.damage != "" && got.newest != e.seen:
				return ErrStale
			default:
				bodies, b.pages[place.Number] = got.bodies, got.bodies
			}
		}
		if body := findBody(bodies, e.Bodies[i].Seq); body != nil {
			e.Bodies[i] = *body
		}
	}
	if e.Next == 0 {
		b.file, b.pages = "", nil
	}
	return nil
}
