package checkpoint

import (
	"context"
	"errors"
	"slices"
	"sort"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

const (
	// cancelBytes is the estimated memory of a cancel's result, without its subject and ID.
	cancelBytes = 96
	// cancelsPerPage is about how many results are stored on a page, or written to the bucket, together.
	cancelsPerPage = 2048
)

// CancelBacklog holds the results of a partition's cancels until their cancel records are in the bucket.
//
// The bucket takes records much more slowly than the tracker can decide cancels. So nothing waits for
// it: a checkpoint stores the results that are left, and they are read back a page at a time.
//
// It belongs to the partition's goroutine, and is a part of the BodyStore, which fills it. Call its
// NextCancels, write the batch on another goroutine, and then call Written.
type CancelBacklog struct {
	// pages are those of the store's checkpoint, and recent has the unwritten results after them.
	// Elements of recent never change, so other goroutines may read parts of it.
	pages  []codec.CancelPage
	recent []model.CancelResult
	// writtenUpTo is the position in the log up to which nothing is left to write.
	writtenUpTo uint64

	// bytes is the estimated memory of recent. freedBytes is the part of it that has taken the place
	// of rows, which the index limit bounds.
	bytes      int
	freedBytes int
}

// add takes results that the tracker has decided. It must get all those of one position in one call.
func (b *CancelBacklog) add(results []model.CancelResult) {
	b.recent = append(b.recent, results...)
	b.count(results, 1)
}

func (b *CancelBacklog) count(results []model.CancelResult, sign int) {
	for i := range results {
		result := &results[i]
		size := sign * (cancelBytes + len(result.Subject) + len(result.ID))
		b.bytes += size
		if result.By == model.ByTag && result.Result == model.Done {
			b.freedBytes += size
		}
	}
}

// dropRecentUpTo frees the results up to a position, because they are written or stored.
func (b *CancelBacklog) dropRecentUpTo(position uint64) {
	dropped := countUpTo(b.recent, position)
	b.count(b.recent[:dropped], -1)
	b.recent = b.recent[dropped:]
	if dropped >= len(b.recent) {
		// The rest is copied, so that the old array can be collected.
		b.recent = append([]model.CancelResult(nil), b.recent...)
	}
}

// countUpTo returns how many of the results were decided up to a position.
func countUpTo(results []model.CancelResult, position uint64) int {
	return sort.Search(len(results), func(i int) bool { return results[i].Position > position })
}

// firstPageOf returns about cancelsPerPage results. The results of one position stay together, so that
// a position is enough to say how far the writing has come.
func firstPageOf(results []model.CancelResult) []model.CancelResult {
	last := results[min(len(results), cancelsPerPage)-1]
	return results[:countUpTo(results, last.Position)]
}

// unwrittenPages returns the pages that still have a result to write.
func (b *CancelBacklog) unwrittenPages() []codec.CancelPage {
	written := sort.Search(len(b.pages), func(i int) bool { return b.pages[i].Position > b.writtenUpTo })
	return b.pages[written:]
}

// pagesToKeep returns the pages that the next checkpoint needs. The cancel records of results from
// before expiredBefore would already have expired.
func (b *CancelBacklog) pagesToKeep(expiredBefore int64) []codec.CancelPage {
	hasExpired := func(page codec.CancelPage) bool { return page.Until < expiredBefore }
	return slices.DeleteFunc(slices.Clone(b.unwrittenPages()), hasExpired)
}

// nextExpiry returns the log time after which a checkpoint would drop a page, or model.Never.
func (b *CancelBacklog) nextExpiry(history int64) int64 {
	switch {
	case len(b.pages) == 0:
		return model.Never
	case b.pages[0].Position <= b.writtenUpTo:
		return 0
	}
	return b.pages[0].Until + history
}

// isLarge reports whether the backlog takes enough storage to be worth giving up for the room.
func (b *CancelBacklog) isLarge() bool {
	return len(b.recent) >= cancelsPerPage || len(b.unwrittenPages()) > 1
}

// Empty reports whether every cancel record has been written.
func (b *CancelBacklog) Empty() bool { return len(b.recent) == 0 && len(b.unwrittenPages()) == 0 }

// Written says that the cancel records up to a position in the log need not be written any more.
func (b *CancelBacklog) Written(position uint64) {
	b.writtenUpTo = max(b.writtenUpTo, position)
	b.dropRecentUpTo(position)
}

// CancelBatch is the oldest part of a CancelBacklog. Any goroutine may use it.
type CancelBatch struct {
	// Position is the position in the log of its last result, and Until is that result's log time.
	Position uint64
	Until    int64
	// Since is the log time of its first result.
	Since int64

	// results is nil if they are on the page in file.
	results      []model.CancelResult
	file         string
	writtenUpTo  uint64
	reader       reader
	contentsFile string
}

// NextCancels returns the results whose cancel records are to be written next. The backlog must not be empty.
func (s *BodyStore) NextCancels() CancelBatch {
	b := &s.cancels
	pages := b.unwrittenPages()
	if len(pages) == 0 {
		results := firstPageOf(b.recent)
		last := &results[len(results)-1]
		return CancelBatch{Position: last.Position, Since: results[0].At, Until: last.At, results: results}
	}
	return CancelBatch{
		Position:     pages[0].Position,
		Since:        pages[0].Since,
		Until:        pages[0].Until,
		file:         pages[0].File,
		writtenUpTo:  b.writtenUpTo,
		reader:       s.reader,
		contentsFile: s.base.File,
	}
}

// Read returns the batch's results, for which it may wait for the server. A page that is lost has none.
func (b CancelBatch) Read(ctx context.Context) (results []model.CancelResult, err error) {
	if b.results != nil {
		return b.results, nil
	}
	err = b.reader.reportingOnSuccess(func(r reader) error {
		stored, intact, err := readPage(ctx, r, r.index, streams.PageID{File: b.file}, codec.DecodeCancels, cancelsLost)
		if intact || err != nil {
			results = stored[countUpTo(stored, b.writtenUpTo):]
			return err
		}
		return r.requireNotPruned(ctx, b.contentsFile)
	})
	if errors.Is(err, ErrReload) {
		return nil, nil // Another instance has written the cancel records, and pruned their page.
	}
	return results, err
}

func (w *writer) writeCancels(up *uploader) {
	contents := w.snapshot.contents
	for left := w.snapshot.cancels; len(left) > 0; {
		results := firstPageOf(left)
		left = left[len(results):]
		last := &results[len(results)-1]
		page := codec.CancelPage{File: w.newFile(), Position: last.Position, Since: results[0].At, Until: last.At}
		up.put(w.storage.index, page.File, 0, codec.EncodeCancels(results))
		contents.Cancels = append(contents.Cancels, page)
	}
}
