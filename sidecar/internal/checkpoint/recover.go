package checkpoint

import (
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
)

// Until the log is truncated, it has a second copy of each body. So a page of bodies that is missing or
// corrupt loses only what the log no longer has:
//
//   - Whoever needs the page reads its bodies from the log instead (readBodies).
//   - The segment is then marked as damaged, and the next checkpoint writes it again.
//   - The log is not truncated while a page is missing whose bodies it may have (missingFiles).

// maxLogReads is how many bodies of one page are read from the log at once.
const maxLogReads = 16

// pageContents is what could be read of a page of bodies.
type pageContents struct {
	bodies []codec.Body
	// partial is set if the page is damaged, and the log lacks some of its bodies.
	partial bool
}

// readBodies reads a page of bodies. If the page is damaged, it returns the bodies that the log still has.
func (r reader) readBodies(ctx context.Context, p *page) (pageContents, error) {
	bodies, intact, err := readPage(ctx, r, r.bodies, p.id(), codec.DecodeBodies, bodiesLost)
	if intact || err != nil {
		return pageContents{bodies: bodies}, err
	}
	seqs := p.seqs()
	bodies, err = r.readFromLog(ctx, seqs)
	return pageContents{bodies: bodies, partial: len(bodies) < len(seqs)}, err
}

// readFromLog returns the bodies of those entries that the log has, in the order of seqs.
func (s storage) readFromLog(ctx context.Context, seqs []uint64) ([]codec.Body, error) {
	logStart, err := s.log.Start(ctx)
	if err != nil {
		return nil, err
	}
	bodies := make([]codec.Body, len(seqs))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(maxLogReads)
	for i, seq := range seqs {
		if seq < logStart {
			continue
		}
		reads.Go(func() error {
			entry, err := s.log.Message(ctx, seq)
			// Admission removes these from an imported message too.
			if header.Has(entry.Header, header.Import) {
				header.Remove(entry.Header, header.Import, header.Ask)
			}
			delete(entry.Header, header.Fetched)
			bodies[i] = codec.Body{Seq: entry.Seq, Header: header.Pack(entry.Header), Data: entry.Data}
			return err
		})
	}
	err = reads.Wait()
	return slices.DeleteFunc(bodies, func(body codec.Body) bool { return body.Seq == 0 }), err
}

var errPagesMissing = errors.New("pages of bodies are missing, and have to be written again from the log")

// missingFiles returns the segments of a partition's newest checkpoint that lack a page of bodies. It
// looks only at those that may have a message from the sequence logStart on.
func (s Streams) missingFiles(ctx context.Context, partition int, logStart uint64) ([]string, error) {
	r := s.quietReader(partition)
	newest, _, err := r.newestManifest(ctx)
	if newest == nil || newest.Empty || newest.Position == 0 {
		return nil, err
	}
	contents, err := r.readContents(ctx, newest.File)
	if contents == nil {
		return nil, err
	}
	var files []string
	for _, seg := range contents.Segments {
		if seg.Position < logStart {
			continue
		}
		pages, err := r.bodies.ListFile(ctx, seg.File)
		if err != nil {
			return nil, err
		}
		if len(pages) < seg.Pages {
			files = append(files, seg.File)
		}
	}
	return files, nil
}

// missingByPartition takes what the truncator has found missing to the partitions' checkpointers. It is
// safe for concurrent use.
type missingByPartition struct {
	mu    sync.Mutex
	files map[int][]string
}

func (m *missingByPartition) put(partition int, files []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.files == nil {
		m.files = map[int][]string{}
	}
	m.files[partition] = files
}

func (m *missingByPartition) take(partition int) []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	files := m.files[partition]
	delete(m.files, partition)
	return files
}

// markDamaged has the next checkpoints write the segments with these files again.
func (s *BodyStore) markDamaged(files ...string) {
	for _, file := range files {
		if i := slices.IndexFunc(s.segments, func(seg *segment) bool { return seg.File == file }); i >= 0 {
			s.damaged[s.segments[i]] = true
		}
	}
}

// needsRepair reports whether a checkpoint would write a damaged segment again.
func (s *BodyStore) needsRepair() bool { return s.ahead == nil && len(s.damaged) > 0 }
