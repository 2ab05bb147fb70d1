package checkpoint

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/tracker"
)

const (
	// putsInFlight is low, because pages share a connection with barriers and records.
	putsInFlight = 3
	// The contents are stored twice, like the manifest.
	contentsCopies = 2
)

// writer stores the files of one draft.
type writer struct {
	*Draft
	prefix string
	files  int
	puts   errgroup.Group

	contentsFile string
	fresh        map[string]*segment
	warm         []warmPage
}

func newWriter(d *Draft, after uint64, breaks bool) *writer {
	w := &writer{Draft: d, prefix: filePrefix(after, breaks), fresh: map[string]*segment{}}
	w.puts.SetLimit(putsInFlight)
	return w
}

func (w *writer) newFile() string {
	w.files++
	return w.prefix + strconv.Itoa(w.files)
}

// discard is for files that no manifest will name. They may be what fills the stream.
func (w *writer) discard(ctx context.Context) {
	for ; w.files > 0 && ctx.Err() == nil; w.files-- {
		file := w.prefix + strconv.Itoa(w.files)
		if errors.Join(w.store.Bodies.Delete(ctx, file), w.store.Index.Delete(ctx, file)) != nil {
			return // Retire finds the rest
		}
	}
}

func (w *writer) writeFiles(ctx context.Context) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var first chan struct{}
	put := func(pages jetstream.Pages, file string, number int, data []byte) {
		stored := make(chan struct{})
		if number == 0 {
			first = stored
		}
		after := first
		w.puts.Go(func() error {
			defer close(stored)
			// Retire finds an abandoned file by its first page, so no other may be stored without it.
			if number > 0 {
				<-after
			}
			if err := pages.Put(ctx, jetstream.Page{File: file, Number: number}, data); err != nil {
				fail(err)
			}
			return nil
		})
	}
	for i := range w.parts {
		if err := w.writePart(ctx, &w.parts[i], put); err != nil {
			fail(err)
			break
		}
		w.parts[i] = part{}
	}
	w.writeHistory(put)
	if len(w.holds) > 0 {
		w.contents.Holds, w.contents.HoldsUntil = w.newFile(), w.holds[len(w.holds)-1].Until
		put(w.store.Index, w.contents.Holds, 0, codec.EncodeHolds(w.holds))
	}
	w.contentsFile = w.newFile()
	contents := codec.EncodeContents(w.contents)
	for number := range contentsCopies {
		put(w.store.Index, w.contentsFile, number, contents)
	}
	_ = w.puts.Wait() // the context has the first failure
	return context.Cause(ctx)
}

type putFunc func(pages jetstream.Pages, file string, number int, data []byte)

func (w *writer) writePart(ctx context.Context, p *part, put putFunc) error {
	if p.kept != nil {
		w.contents.Segments = append(w.contents.Segments, *p.kept)
		return nil
	}
	bodies, err := w.gather(ctx, p)
	if err != nil {
		return err
	}
	for rows := p.rows; len(rows) > 0; {
		count := 0
		for weight := 0; count < len(rows) && weight < w.sizes.segment; count++ {
			weight += rows[count].Size + rowBytes
		}
		w.writeSegment(rows[:count], bodies[:count], put)
		rows, bodies = rows[count:], bodies[count:]
	}
	return nil
}

// gather returns the body of each of a part's rows.
func (w *writer) gather(ctx context.Context, p *part) ([]codec.Body, error) {
	bodies := make([]codec.Body, len(p.rows))
	var current *segment
	var read map[jetstream.Page][]codec.Body
	for i := range p.rows {
		seq := p.rows[i].Seq
		if body := findBody(p.recent, seq); body != nil {
			bodies[i] = *body
			continue
		}
		seg, ordinal := locate(p.sources, seq)
		if seg == nil {
			bodies[i] = lostBody(seq, unlisted)
			continue
		}
		if seg != current {
			current, read = seg, map[jetstream.Page][]codec.Body{}
		}
		name := seg.bodyPage(ordinal)
		onPage, known := read[name]
		if !known {
			var err error
			if onPage, _, err = readPage(ctx, w.reader, w.store.Bodies, name, codec.DecodeBodies, bodiesLost); err != nil {
				return nil, err
			}
			read[name] = onPage
		}
		if body := findBody(onPage, seq); body != nil {
			bodies[i] = *body
			bodies[i].Data = bytes.Clone(body.Data) // or it would keep its whole page in memory
		} else {
			bodies[i] = lostBody(seq, w.store.Bodies.Describe(name))
		}
	}
	return bodies, nil
}

// writeSegment puts the bodies that leave together on one page.
func (w *writer) writeSegment(rows []tracker.Row, bodies []codec.Body, put putFunc) {
	stored := codec.Segment{File: w.newFile(), Rows: len(rows), Position: w.contents.Head.Applied}
	listed, inTurn := make([]codec.Listed, len(rows)), make([]*codec.Listed, len(rows))
	for i := range rows {
		listed[i], inTurn[i] = codec.Listed{Row: rows[i], Ordinal: i}, &listed[i]
		stored.Bytes += rows[i].Size
	}
	slices.SortFunc(inTurn, func(a, b *codec.Listed) int {
		if a.Due != b.Due {
			return cmp.Compare(a.Due, b.Due)
		}
		return cmp.Or(strings.Compare(a.Subject, b.Subject), a.Ordinal-b.Ordinal)
	})

	var warm [][]codec.Body
	for ; len(inTurn) > 0; stored.Pages++ {
		count, soon := 1, inTurn[0].Due <= w.warmUntil
		for weight := inTurn[0].Size + rowBytes; count < len(inTurn); count++ {
			if weight += inTurn[count].Size + rowBytes; weight > w.sizes.page {
				break
			}
		}
		together, onPage := inTurn[:count], make([]codec.Body, count)
		slices.SortFunc(together, func(a, b *codec.Listed) int { return a.Ordinal - b.Ordinal })
		for i, l := range together {
			l.Page, onPage[i] = uint16(stored.Pages), bodies[l.Ordinal]
		}
		put(w.store.Bodies, stored.File, stored.Pages, codec.EncodeBodies(onPage, together))
		if inTurn = inTurn[count:]; soon {
			warm = append(warm, onPage)
		}
	}
	put(w.store.Index, stored.File, 0, codec.EncodeIndex(listed))

	seg := newSegment(stored, listed)
	w.fresh[stored.File], w.contents.Segments = seg, append(w.contents.Segments, stored)
	for number, onPage := range warm {
		w.warm = append(w.warm, warmPage{&seg.pages[number], onPage})
	}
}

func (w *writer) writeHistory(put putFunc) {
	var endings []tracker.Ending
	flush := func() {
		stretch := codec.Stretch{File: w.newFile(), First: w.firstEnding, Next: w.firstEnding + uint64(len(endings)), Until: endings[len(endings)-1].At}
		put(w.store.Index, stretch.File, 0, codec.EncodeEndings(endings))
		w.contents.History, w.firstEnding, endings = append(w.contents.History, stretch), stretch.Next, endings[:0]
	}
	for e := range w.endings {
		if endings = append(endings, e); uint64(len(endings)) == 2*w.sizes.stretch {
			flush()
		}
	}
	if len(endings) > 0 {
		flush()
	}
}
