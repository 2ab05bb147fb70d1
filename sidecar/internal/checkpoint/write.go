package checkpoint

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/jetstream"
)

const (
	// maxUploads is low, because pages share a connection with barriers and records.
	maxUploads = 3
	// maxHurriedUploads takes its place for a partition that is behind the log. Its records wait for the checkpoint
	// anyway, and with few pages on their way it would get less of the server than the publishers do.
	maxHurriedUploads = 32
	// The contents are stored twice, like the manifest.
	contentsCopies = 2
	// breakMark is in the file names of a checkpoint that is not based on the one before it.
	breakMark = "break-"
)

// filePrefix returns the start of the file names of a new checkpoint, such as "17-k3x9ab-". The number
// is the sequence of the manifest that the checkpoint's own will follow. Pruning uses it to tell a
// file that was abandoned from one that is still being written.
func filePrefix(after uint64, isBreak bool) string {
	prefix := fmt.Sprintf("%d-%s-", after, strings.ToLower(rand.Text()[:6]))
	if isBreak {
		return prefix + breakMark
	}
	return prefix
}

// precedingManifest returns the sequence at the start of a file's name. It reports false for a name
// that filePrefix did not make.
func precedingManifest(file string) (seq uint64, ok bool) {
	digits, _, _ := strings.Cut(file, "-")
	seq, err := strconv.ParseUint(digits, 10, 64)
	return seq, err == nil
}

// writer stores the files of one snapshot. Call writeFiles, and then discard if that failed.
type writer struct {
	snapshot *PendingSnapshot
	storage  storage
	reader   reader
	prefix   string
	// files counts the files that have been named.
	files int

	// These are the results.
	contentsFile string
	newSegments  map[string]*segment
	warmPages    []warmPage
}

func newWriter(snapshot *PendingSnapshot, r reader, prefix string) *writer {
	return &writer{snapshot: snapshot, storage: r.storage, reader: r, prefix: prefix, newSegments: map[string]*segment{}}
}

func (w *writer) newFile() string {
	w.files++
	return w.prefix + strconv.Itoa(w.files)
}

// discard deletes files that no manifest will name. They may be what has filled the stream.
func (w *writer) discard(ctx context.Context) {
	for ; w.files > 0 && ctx.Err() == nil; w.files-- {
		file := w.prefix + strconv.Itoa(w.files)
		if errors.Join(w.storage.bodies.Delete(ctx, file), w.storage.index.Delete(ctx, file)) != nil {
			return // Pruning finds the rest.
		}
	}
}

// writeFiles stores the segments, the history, the holds, the cancels and the contents.
func (w *writer) writeFiles(ctx context.Context) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	up := &uploader{ctx: ctx, fail: fail}
	up.running.SetLimit(maxUploads)
	if w.snapshot.hurried {
		up.running.SetLimit(maxHurriedUploads)
	}

	parts := w.snapshot.parts
	for i := range parts {
		if err := w.writePart(ctx, &parts[i], up); err != nil {
			fail(err)
			break
		}
		parts[i] = part{} // Its rows and bodies can be collected now.
	}
	w.writeHistory(up)
	w.writeHolds(up)
	w.writeCancels(up)
	w.writeContents(up)
	return up.wait()
}

func (w *writer) writePart(ctx context.Context, p *part, up *uploader) error {
	if p.kept != nil {
		w.snapshot.contents.Segments = append(w.snapshot.contents.Segments, *p.kept)
		return nil
	}
	bodies, err := w.gatherBodies(ctx, p)
	if err != nil {
		return err
	}
	rows := p.rows
	for len(rows) > 0 {
		count, size := 0, 0
		for count < len(rows) && size < w.snapshot.sizes.segment {
			size += rows[count].Size + rowBytes
			count++
		}
		w.writeSegment(rows[:count], bodies[:count], up)
		rows = rows[count:]
		bodies = bodies[count:]
	}
	return nil
}

// gatherBodies returns the body of each of a part's rows. It reads the pages of the old segments.
func (w *writer) gatherBodies(ctx context.Context, p *part) ([]codec.Body, error) {
	bodies := make([]codec.Body, len(p.rows))
	// Rows are in order of sequence, so only one segment's pages are needed at a time.
	var current *segment
	var pages map[*page][]codec.Body
	for i := range p.rows {
		seq := p.rows[i].Seq
		if body := findBody(p.recent, seq); body != nil {
			bodies[i] = *body
			continue
		}
		seg, ordinal := locate(p.sources, seq)
		if seg == nil {
			bodies[i] = lostBody(seq, unknownPage)
			continue
		}
		if seg != current {
			current = seg
			pages = map[*page][]codec.Body{}
		}

		onPage := seg.bodyPage(ordinal)
		if _, wasRead := pages[onPage]; !wasRead {
			contents, err := w.reader.readBodies(ctx, onPage)
			if err != nil {
				return nil, err
			}
			pages[onPage] = contents.bodies
		}
		body := findBody(pages[onPage], seq)
		if body == nil {
			bodies[i] = lostBody(seq, w.storage.bodies.Describe(onPage.id()))
			continue
		}
		bodies[i] = *body
		bodies[i].Data = bytes.Clone(body.Data) // Otherwise it would keep its whole page in memory.
	}
	return bodies, nil
}

// writeSegment stores rows and their bodies as one segment. Bodies are put on pages in the order in
// which they will leave, so that delivering reads each page once.
func (w *writer) writeSegment(rows []model.Row, bodies []codec.Body, up *uploader) {
	contents := w.snapshot.contents
	stored := codec.Segment{File: w.newFile(), Rows: len(rows), Position: contents.Head.Applied}
	bySeq := make([]codec.SegmentRow, len(rows))
	byDue := make([]*codec.SegmentRow, len(rows))
	for i := range rows {
		bySeq[i] = codec.SegmentRow{Row: rows[i], Ordinal: i}
		byDue[i] = &bySeq[i]
		stored.Bytes += rows[i].Size
	}
	slices.SortFunc(byDue, compareDeliveryOrder)

	// The pages that are nearly due come first, so an index into this is a page number.
	var warm [][]codec.Body
	for len(byDue) > 0 {
		nearlyDue := byDue[0].Due <= w.snapshot.warmUntil
		pageRows := byDue[:w.rowsOnNextPage(byDue)]
		byDue = byDue[len(pageRows):]

		slices.SortFunc(pageRows, func(a, b *codec.SegmentRow) int { return a.Ordinal - b.Ordinal })
		pageBodies := make([]codec.Body, len(pageRows))
		for i, row := range pageRows {
			row.Page = uint16(stored.Pages)
			pageBodies[i] = bodies[row.Ordinal]
		}
		up.put(w.storage.bodies, stored.File, stored.Pages, codec.EncodeBodies(pageBodies, pageRows))
		stored.Pages++
		if nearlyDue {
			warm = append(warm, pageBodies)
		}
	}
	up.put(w.storage.index, stored.File, 0, codec.EncodeIndex(bySeq))

	seg := newSegment(stored, bySeq)
	w.newSegments[stored.File] = seg
	contents.Segments = append(contents.Segments, stored)
	for number, pageBodies := range warm {
		w.warmPages = append(w.warmPages, warmPage{page: &seg.pages[number], bodies: pageBodies})
	}
}

func compareDeliveryOrder(a, b *codec.SegmentRow) int {
	if a.Due != b.Due {
		return cmp.Compare(a.Due, b.Due)
	}
	return cmp.Or(strings.Compare(a.Subject, b.Subject), a.Ordinal-b.Ordinal)
}

// rowsOnNextPage returns how many of the rows fit on one page. The first always does.
func (w *writer) rowsOnNextPage(rows []*codec.SegmentRow) int {
	size := 0
	for i, row := range rows {
		size += row.Size + rowBytes
		if i > 0 && size > w.snapshot.sizes.page {
			return i
		}
	}
	return len(rows)
}

func (w *writer) writeHistory(up *uploader) {
	first := w.snapshot.firstFinalState
	var states []model.FinalState
	for state := range w.snapshot.history {
		states = append(states, state)
		if uint64(len(states)) == 2*w.snapshot.sizes.historyPage {
			w.writeHistoryPage(first, states, up)
			first += uint64(len(states))
			states = states[:0]
		}
	}
	if len(states) > 0 {
		w.writeHistoryPage(first, states, up)
	}
}

func (w *writer) writeHistoryPage(first uint64, states []model.FinalState, up *uploader) {
	retryKeys := model.RetryKeys(states)
	stored := codec.HistoryPage{
		File:       w.newFile(),
		First:      first,
		Next:       first + uint64(len(states)),
		Until:      states[len(states)-1].At,
		HasRetries: len(retryKeys) > 0,
	}
	up.put(w.storage.index, stored.File, 0, codec.EncodeHistory(states))
	if stored.HasRetries {
		up.put(w.storage.index, stored.File, retryKeysPage, codec.EncodeRetryKeys(retryKeys))
	}
	w.snapshot.contents.History = append(w.snapshot.contents.History, stored)
}

func (w *writer) writeHolds(up *uploader) {
	holds, contents := w.snapshot.holds, w.snapshot.contents
	if len(holds) == 0 {
		return
	}
	contents.Holds = w.newFile()
	contents.HoldsUntil = holds[len(holds)-1].Until
	up.put(w.storage.index, contents.Holds, 0, codec.EncodeHolds(holds))
}

func (w *writer) writeContents(up *uploader) {
	w.contentsFile = w.newFile()
	data := codec.EncodeContents(w.snapshot.contents)
	for number := range contentsCopies {
		up.put(w.storage.index, w.contentsFile, number, data)
	}
}

// uploader stores several pages at once. The first failure cancels its context, which stops the rest.
type uploader struct {
	ctx     context.Context
	fail    context.CancelCauseFunc
	running errgroup.Group
	// firstPageDone is closed when the upload of the current file's first page has ended.
	firstPageDone chan struct{}
}

// put starts to store a page. A file's pages must be given in order, and one file after another.
func (u *uploader) put(pages jetstream.Pages, file string, number int, data []byte) {
	done := make(chan struct{})
	if number == 0 {
		u.firstPageDone = done
	}
	firstPageDone := u.firstPageDone
	u.running.Go(func() error {
		defer close(done)
		// Pruning finds an abandoned file by its first page, so no other page may be stored without it.
		if number > 0 {
			<-firstPageDone
		}
		if err := pages.Put(u.ctx, streams.PageID{File: file, Number: number}, data); err != nil {
			u.fail(err)
		}
		return nil
	})
}

// wait waits for all uploads, and returns the first failure.
func (u *uploader) wait() error {
	_ = u.running.Wait() // The context has the failure.
	return context.Cause(u.ctx)
}
