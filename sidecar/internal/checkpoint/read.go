package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/jetstream"
)

// These tell the operator what follows from the loss of each kind of page.
const (
	bodiesLost  = "its bodies are read from the log, and a message that the log no longer has is dead-lettered when it is due"
	indexLost   = "it is made again from the pages of bodies"
	rowsLost    = "its index page is lost too, so the messages on it are lost"
	historyLost = "the history up to that page is forgotten"
	keysLost    = "retries wait for the history after a start"
	holdsLost   = "the partition's holds are lost"
	cancelsLost = "the cancel records on it may not be written"
	copyLost    = "it is stored twice"
)

// unknownPage stands for the name of a lost body's page, when no segment lists the message.
const unknownPage = "an index page"

// Streams are the streams that a deployment's checkpoints involve.
type Streams struct {
	Log   *jetstream.Log
	Pages *jetstream.PageStore
	// SourcesNeed is optional. It returns the first sequence of the log that must stay for the sources' sake.
	SourcesNeed func(context.Context) (uint64, error)
	// BeforeTruncation is optional. The log is truncated only if it returns nil.
	BeforeTruncation func(context.Context) error
	// BodyLimit is the max_bytes of the stream of bodies, or zero if it has none.
	BodyLimit int64
}

// storage is one partition's part of the page store, and the log.
type storage struct {
	log       *jetstream.Log
	bodies    jetstream.Pages
	index     jetstream.Pages
	manifests jetstream.Manifests
}

func (s Streams) storage(partition int) storage {
	return storage{
		log:       s.Log,
		bodies:    s.Pages.Bodies(partition),
		index:     s.Pages.Index(partition),
		manifests: s.Pages.Manifests(partition),
	}
}

// quietReader returns a reader that reports no damage. Whoever loads the partition reports it.
func (s Streams) quietReader(partition int) reader {
	return reader{storage: s.storage(partition), onDamage: func(string) {}}
}

// reader decodes one partition's checkpoints, on any goroutine. Missing or corrupt data is not an
// error: the reader reports it to onDamage, and goes on. A newer format is an error. Code that reads
// before it writes or deletes reaches the same storage through the reader.
type reader struct {
	storage
	onDamage func(finding string)
}

// reportingOnSuccess calls work with a reader that reports damage only if work succeeds. When work
// fails, a page that seemed lost may only have been pruned in the meantime.
func (r reader) reportingOnSuccess(work func(reader) error) error {
	var findings []string
	collect := func(finding string) { findings = append(findings, finding) }
	if err := work(reader{storage: r.storage, onDamage: collect}); err != nil {
		return err
	}
	for _, finding := range findings {
		r.onDamage(finding)
	}
	return nil
}

// lostBody stands for a body that cannot be read. Its Header names the page that it was on.
func lostBody(seq uint64, page string) codec.Body {
	return codec.Body{Seq: seq, Header: page, Lost: true}
}

func isDamage(err error) bool {
	return errors.Is(err, streams.ErrPageMissing) || errors.Is(err, codec.ErrCorrupt) || errors.Is(err, codec.ErrForeign)
}

// classify takes the error from reading something. It reports damage with its consequence, and
// returns any other error.
func (r reader) classify(what string, err error, consequence string) (intact bool, _ error) {
	switch {
	case errors.Is(err, codec.ErrNewer):
		return false, provision.Unusable("%s %w", what, err)
	case isDamage(err):
		r.onDamage(fmt.Sprintf("%s %v; %s", what, err, consequence))
		return false, nil
	}
	return err == nil, err
}

// readPage reads and decodes a page. It returns the zero value unless the page is intact.
func readPage[T any](
	ctx context.Context, r reader, from jetstream.Pages, id streams.PageID,
	decode func([]byte) (T, error), consequence string,
) (value T, intact bool, err error) {
	var decoded T
	data, err := from.Get(ctx, id)
	if err == nil {
		decoded, err = decode(data)
	}
	intact, err = r.classify(from.Describe(id), err, consequence)
	if !intact {
		return value, false, err
	}
	return decoded, true, nil
}

func (r reader) decodeManifest(stored streams.StoredManifest) (m codec.Manifest, readable bool, err error) {
	m, err = codec.DecodeManifest(stored.Data)
	readable, err = r.classify(r.manifests.Describe(stored.Seq), err, copyLost)
	return m, readable, err
}

// listedManifest is a manifest with the sequence and the timestamp of its first copy.
type listedManifest struct {
	codec.Manifest
	seq  uint64
	time int64
}

// listManifests yields the manifests that can be read, oldest first, and each only once.
func (r reader) listManifests(ctx context.Context) iter.Seq2[listedManifest, error] {
	return func(yield func(listedManifest, error) bool) {
		var after uint64
		var previousFile string
		for {
			stored, err := r.manifests.After(ctx, after)
			if err != nil {
				yield(listedManifest{}, err)
				return
			}
			if stored.Seq == 0 {
				return
			}
			after = stored.Seq

			m, readable, err := r.decodeManifest(stored)
			if err != nil {
				yield(listedManifest{}, err)
				return
			}
			if !readable || m.File == previousFile {
				continue
			}
			previousFile = m.File
			if !yield(listedManifest{Manifest: m, seq: stored.Seq, time: stored.Time}, nil) {
				return
			}
		}
	}
}

// oldestManifest returns the zero value if the partition has no manifest.
func (r reader) oldestManifest(ctx context.Context) (listedManifest, error) {
	for m, err := range r.listManifests(ctx) {
		return m, err
	}
	return listedManifest{}, nil
}

// newestManifest returns the newest manifest and the sequence of its last copy. It returns nil if
// that cannot be read.
func (r reader) newestManifest(ctx context.Context) (*codec.Manifest, uint64, error) {
	stored, err := r.manifests.Newest(ctx)
	if err != nil {
		return nil, 0, err
	}
	m, readable, err := r.decodeManifest(stored)
	if !readable {
		return nil, 0, err
	}
	return &m, stored.Seq, nil
}

// requireNotPruned fails with ErrReload if no manifest names these contents any more.
func (r reader) requireNotPruned(ctx context.Context, contentsFile string) error {
	newest, _, err := r.newestManifest(ctx)
	if err != nil {
		return err
	}
	if newest != nil && newest.File == contentsFile {
		return nil
	}
	for m, err := range r.listManifests(ctx) {
		if err != nil {
			return err
		}
		if m.File == contentsFile {
			return nil
		}
	}
	return ErrReload
}

// readContents returns nil if no copy of the contents can be read.
func (r reader) readContents(ctx context.Context, file string) (*codec.Contents, error) {
	for number := range contentsCopies {
		id := streams.PageID{File: file, Number: number}
		contents, intact, err := readPage(ctx, r, r.index, id, codec.DecodeContents, copyLost)
		if intact || err != nil {
			return contents, err
		}
	}
	return nil, nil
}

// readSegment reads a segment's index page, and returns the segment and its rows. It reuses the
// memory of buffer for the rows.
func (r reader) readSegment(
	ctx context.Context, stored codec.Segment, buffer []codec.SegmentRow,
) (*segment, []codec.SegmentRow, error) {
	decode := func(data []byte) ([]codec.SegmentRow, error) {
		rows, err := codec.DecodeIndex(data, buffer)
		if err == nil && (len(rows) != stored.Rows || !rowsFit(rows, stored)) {
			err = codec.ErrCorrupt
		}
		return rows, err
	}
	rows, intact, err := readPage(ctx, r, r.index, streams.PageID{File: stored.File}, decode, indexLost)
	if !intact && err == nil {
		rows, err = r.rebuildIndex(ctx, stored)
	}
	seg := newSegment(stored, rows)
	seg.rebuilt = !intact
	return seg, rows, err
}

// rowsFit reports whether rows are in order of sequence, and within the segment's bounds.
func rowsFit(rows []codec.SegmentRow, stored codec.Segment) bool {
	for i := range rows {
		inBounds := rows[i].Ordinal < stored.Rows && int(rows[i].Page) < stored.Pages
		inOrder := i == 0 || rows[i].Seq > rows[i-1].Seq
		if !inBounds || !inOrder {
			return false
		}
	}
	return true
}

// rebuildIndex reads a segment's rows from its pages of bodies, which hold a second copy of them.
func (r reader) rebuildIndex(ctx context.Context, stored codec.Segment) ([]codec.SegmentRow, error) {
	var all []codec.SegmentRow
	for number := range stored.Pages {
		decode := func(data []byte) ([]codec.SegmentRow, error) {
			rows, err := codec.DecodeBodyRows(data, uint16(number))
			if err == nil && !rowsFit(rows, stored) {
				err = codec.ErrCorrupt
			}
			return rows, err
		}
		rows, _, err := readPage(ctx, r, r.bodies, streams.PageID{File: stored.File, Number: number}, decode, rowsLost)
		if err != nil {
			return nil, err
		}
		all = append(all, rows...)
	}
	slices.SortFunc(all, func(a, b codec.SegmentRow) int { return a.Ordinal - b.Ordinal })
	return all, nil
}
