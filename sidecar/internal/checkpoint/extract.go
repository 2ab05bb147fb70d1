package checkpoint

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/codec"
)

// ErrStale means that one of an extract's pages is gone. A later checkpoint may have replaced it, so
// take another extract.
var ErrStale = errors.New("a page of bodies has been replaced")

const (
	// extractBytes is the most that a message takes in an extract, besides its subject and its Size.
	extractBytes = 160
	// maxFillTime is how long the pages of one extract are read.
	maxFillTime = time.Second
)

// Extract is a copy of some pending messages, for an export. The bodies that are on pages are
// missing until an ExtractReader fills them in.
type Extract struct {
	codec.ExportPage
	storage    storage
	newestSeen uint64
	// pages has the page of each message's body. It is nil if the body need not be read.
	pages []*page
}

// Extract copies the pending messages among seqs, up to a budget in bytes. next is the sequence at
// which the export continues if they all fit. Do not call it while the store is Behind.
func (s *BodyStore) Extract(seqs []uint64, next uint64, budget int) *Extract {
	e := &Extract{
		ExportPage: codec.ExportPage{Position: s.tracker.Applied(), Next: next},
		storage:    s.reader.storage,
		newestSeen: s.base.newestSeen,
	}
	for _, seq := range seqs {
		m, found := s.tracker.Exportable(seq)
		if !found {
			continue
		}
		budget -= m.Size + len(m.Subject) + extractBytes
		if budget < 0 && len(e.Messages) > 0 {
			e.Next = seq
			break
		}

		body := codec.Body{Seq: seq, Lost: true}
		var onPage *page
		if recent := findBody(s.recent, seq); recent != nil {
			body = *recent
		} else {
			onPage = s.pageOf(seq)
		}
		e.Messages = append(e.Messages, m)
		e.Bodies = append(e.Bodies, body)
		e.pages = append(e.pages, onPage)
	}
	return e
}

// shorten keeps the first count messages, and has the export continue at the next.
func (e *Extract) shorten(count int) {
	e.Next = e.Messages[count].Seq
	e.Messages = e.Messages[:count]
	e.Bodies = e.Bodies[:count]
	e.pages = e.pages[:count]
}

// ExtractReader reads the bodies of extracts. It works apart from any BodyStore, so an export does not
// use up the fetches or the cache that deliveries need. It is safe for concurrent use.
//
// Pages are ordered by due time, and extracts by arrival, so the next extract usually needs the same
// pages again. The reader therefore keeps the pages of the last segment that it read.
type ExtractReader struct {
	mu    sync.Mutex
	file  string
	pages map[int][]codec.Body
}

// Fill reads an extract's bodies. A body that neither its page nor the log has stays marked as Lost.
//
// Each body may be on a page of its own, and the request has to be answered in time. So after maxFillTime, Fill
// shortens the extract to the messages whose bodies it has.
func (r *ExtractReader) Fill(ctx context.Context, e *Extract) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	started := time.Now()
	for i, p := range e.pages {
		if p == nil {
			continue
		}
		if i > 0 && time.Since(started) > maxFillTime {
			e.shorten(i)
			break
		}
		bodies, err := r.page(ctx, e, p)
		if err != nil {
			return err
		}
		if body := findBody(bodies, e.Bodies[i].Seq); body != nil {
			e.Bodies[i] = *body
		}
	}
	if e.Next == 0 { // This was the partition's last extract.
		r.file = ""
		r.pages = nil
	}
	return nil
}

func (r *ExtractReader) page(ctx context.Context, e *Extract, p *page) ([]codec.Body, error) {
	id := p.id()
	if id.File != r.file {
		r.file = id.File
		r.pages = map[int][]codec.Body{}
	}
	if bodies, known := r.pages[id.Number]; known {
		return bodies, nil
	}
	result := fetchBodies(ctx, e.storage, p)
	if result.err != nil {
		return nil, result.err
	}
	if result.partial && result.mayBePruned(e.newestSeen) {
		return nil, ErrStale
	}
	r.pages[id.Number] = result.bodies
	return result.bodies, nil
}
