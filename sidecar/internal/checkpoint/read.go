package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/jetstream"
)

// What a lost page costs.
const (
	bodiesLost  = "its messages go to the dead letters, without their bodies, as they come due"
	indexLost   = "it is made again from the pages of bodies"
	rowsLost    = "so is its index, and the messages on it are lost"
	historyLost = "endings up to there are forgotten"
	holdsLost   = "the partition's holds are lost"
	copyLost    = "it is stored twice"
	unlisted    = "an index page"
)

// reader reads one partition's checkpoints. Damage is reported and is no error. A newer format is one.
type reader struct {
	store    jetstream.Store
	onDamage func(finding string)
}

// confirming runs work with a reader that holds its findings back until the work has succeeded: what
// seems lost may only have been retired meanwhile.
func (r reader) confirming(work func(reader) error) error {
	var findings []string
	err := work(reader{r.store, func(finding string) { findings = append(findings, finding) }})
	for _, finding := range findings {
		if err == nil {
			r.onDamage(finding)
		}
	}
	return err
}

func lostBody(seq uint64, page string) codec.Body {
	return codec.Body{Seq: seq, Header: page, Lost: true}
}

func isDamage(err error) bool {
	return errors.Is(err, jetstream.ErrMissing) || errors.Is(err, codec.ErrCorrupt) || errors.Is(err, codec.ErrForeign)
}

// judge takes the error of reading something, and what it costs if that is lost.
func (r reader) judge(what string, err error, cost string) (whole bool, _ error) {
	switch {
	case errors.Is(err, codec.ErrNewer):
		return false, provision.Unusable("%s %w", what, err)
	case isDamage(err):
		r.onDamage(fmt.Sprintf("%s %v; %s", what, err, cost))
		return false, nil
	}
	return err == nil, err
}

func readPage[T any](ctx context.Context, r reader, from jetstream.Pages, page jetstream.Page, decode func([]byte) (T, error), cost string) (value T, whole bool, err error) {
	var decoded T
	data, err := from.Get(ctx, page)
	if err == nil {
		decoded, err = decode(data)
	}
	if whole, err = r.judge(from.Describe(page), err, cost); whole {
		value = decoded
	}
	return value, whole, err
}

func (r reader) decodeManifest(filed jetstream.Filed) (m codec.Manifest, readable bool, err error) {
	m, err = codec.DecodeManifest(filed.Data)
	readable, err = r.judge(r.store.Manifests.Describe(filed.Seq), err, copyLost)
	return m, readable, err
}

// filedManifest has the sequence and the time of the first of its copies.
type filedManifest struct {
	codec.Manifest
	seq  uint64
	time int64
}

// manifests yields those that can be read, oldest first.
func (r reader) manifests(ctx context.Context) iter.Seq2[filedManifest, error] {
	return func(yield func(filedManifest, error) bool) {
		var last string
		for after := uint64(0); ; {
			filed, err := r.store.Manifests.After(ctx, after)
			if err == nil && filed.Seq == 0 {
				return
			}
			var m codec.Manifest
			var readable bool
			if after = filed.Seq; err == nil {
				m, readable, err = r.decodeManifest(filed)
			}
			if err != nil {
				yield(filedManifest{}, err)
				return
			}
			if readable && m.File != last {
				if last = m.File; !yield(filedManifest{m, filed.Seq, filed.Time}, nil) {
					return
				}
			}
		}
	}
}

// oldest is the manifest that the log is never cut past.
func (r reader) oldest(ctx context.Context) (filedManifest, error) {
	for m, err := range r.manifests(ctx) {
		return m, err
	}
	return filedManifest{}, nil
}

// contentsOf returns nil if no copy can be read.
func (r reader) contentsOf(ctx context.Context, file string) (*codec.Contents, error) {
	for number := range contentsCopies {
		contents, whole, err := readPage(ctx, r, r.store.Index, jetstream.Page{File: file, Number: number}, codec.DecodeContents, copyLost)
		if whole || err != nil {
			return contents, err
		}
	}
	return nil, nil
}

// segment also returns its rows, in the room of those before.
func (r reader) segment(ctx context.Context, stored codec.Segment, room []codec.Listed) (*segment, []codec.Listed, error) {
	listed, whole, err := readPage(ctx, r, r.store.Index, jetstream.Page{File: stored.File}, func(data []byte) ([]codec.Listed, error) {
		listed, err := codec.DecodeIndex(data, room)
		if err == nil && (len(listed) != stored.Rows || !fit(listed, stored)) {
			err = codec.ErrCorrupt
		}
		return listed, err
	}, indexLost)
	if !whole && err == nil {
		listed, err = r.rowsOfBodies(ctx, stored)
	}
	seg := newSegment(stored, listed)
	seg.patched = !whole
	return seg, listed, err
}

func fit(listed []codec.Listed, stored codec.Segment) bool {
	for i := range listed {
		if l := &listed[i]; l.Ordinal >= stored.Rows || int(l.Page) >= stored.Pages || i > 0 && l.Seq <= listed[i-1].Seq {
			return false
		}
	}
	return true
}

func (r reader) rowsOfBodies(ctx context.Context, stored codec.Segment) (listed []codec.Listed, _ error) {
	for number := range stored.Pages {
		onPage, _, err := readPage(ctx, r, r.store.Bodies, jetstream.Page{File: stored.File, Number: number}, func(data []byte) ([]codec.Listed, error) {
			onPage, err := codec.DecodeBodyRows(data, uint16(number))
			if err == nil && !fit(onPage, stored) {
				err = codec.ErrCorrupt
			}
			return onPage, err
		}, rowsLost)
		if err != nil {
			return nil, err
		}
		listed = append(listed, onPage...)
	}
	slices.SortFunc(listed, func(a, b codec.Listed) int { return a.Ordinal - b.Ordinal })
	return listed, nil
}
