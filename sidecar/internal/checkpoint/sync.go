package checkpoint

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-delayer/delayer/internal/wire/codec"
)

// ErrReload means that the shelf cannot go on from the checkpoints that are stored, and must be loaded again.
var ErrReload = errors.New("the checkpoints are no longer those that were read")

// Checkpoint is a stored one, ready for a Shelf to adopt.
type Checkpoint struct {
	base base
	// contents is nil if there is nothing new.
	contents *codec.Contents
	fresh    map[string]*segment
	warm     []warmPage
}

type warmPage struct {
	page   *page
	bodies []codec.Body
}

// Sync writes the draft, unless another instance has written a checkpoint since the shelf's: then
// it reads that one. After an error, a later Sync finds out what was stored.
func (d *Draft) Sync(ctx context.Context) (c *Checkpoint, err error) {
	err = d.confirming(func(r reader) (err error) {
		d.reader = r
		c, err = d.sync(ctx)
		return err
	})
	return c, err
}

func (d *Draft) sync(ctx context.Context) (*Checkpoint, error) {
	filed, err := d.store.Manifests.Newest(ctx)
	if err != nil {
		return nil, err
	}
	// With none left there is nothing to load again, and the shelf is all that knows what is pending.
	if filed.Seq == 0 && d.base.seen > 0 {
		return nil, errors.New("the partition's checkpoints are gone")
	}
	if filed.Seq < d.base.seen {
		return nil, ErrReload
	}
	newest, readable, err := d.decodeManifest(filed)
	if err != nil {
		return nil, err
	}
	unbroken := readable && newest.File == d.base.File
	switch {
	case readable && !unbroken && filed.Seq > d.base.seen:
		return d.catchUp(ctx, base{Manifest: newest, seen: filed.Seq})
	case d.contents == nil:
		return &Checkpoint{base: base{seen: filed.Seq}}, nil
	}

	w := newWriter(d, filed.Seq, !unbroken)
	if err := w.writeFiles(ctx); err != nil {
		w.discard(ctx)
		return nil, err
	}
	head := &d.contents.Head
	manifest := codec.Manifest{
		File: w.contentsFile, Position: head.Applied, Stamp: d.stamp, LastRecord: head.LastRecord, Break: d.base.Break, Empty: d.empty,
	}
	if !unbroken {
		// Those between never had this one's files to keep. See sweep for why this check comes here.
		manifest.Break = filed.Seq
		if err := d.requireFiled(ctx, d.base.File); err != nil {
			return nil, err
		}
	}
	seq, err := d.commit(ctx, filed.Seq, &manifest)
	return &Checkpoint{base: base{Manifest: manifest, seen: seq}, contents: d.contents, fresh: w.fresh, warm: w.warm}, err
}

// commit writes the manifest twice, so that the loss of one message does not lose a partition. The first counts.
func (r reader) commit(ctx context.Context, after uint64, manifest *codec.Manifest) (seq uint64, err error) {
	data := codec.EncodeManifest(manifest)
	if seq, err = r.store.Manifests.Append(ctx, after, data); err != nil {
		return 0, err
	}
	again, _ := r.store.Manifests.Append(ctx, seq, data)
	return max(seq, again), nil
}

// requireFiled fails if a checkpoint has been retired.
func (r reader) requireFiled(ctx context.Context, file string) error {
	if newest, _, err := r.newest(ctx); err != nil || newest != nil && newest.File == file {
		return err
	}
	for m, err := range r.manifests(ctx) {
		if err != nil || m.File == file {
			return err
		}
	}
	return ErrReload
}

func (d *Draft) catchUp(ctx context.Context, to base) (*Checkpoint, error) {
	if to.Break != d.base.Break || to.Position < max(d.base.Position, 1) {
		return nil, ErrReload
	}
	contents, err := d.contentsOf(ctx, to.File)
	if err != nil {
		return nil, err
	}
	if contents == nil {
		return nil, fmt.Errorf("%w: %s has lost its contents", ErrReload, d.store.Manifests.Describe(to.seen))
	}
	c := &Checkpoint{base: to, contents: contents, fresh: map[string]*segment{}}
	var listed []codec.Listed
	for _, stored := range contents.Segments {
		if d.known[stored.File] != nil {
			continue
		}
		if c.fresh[stored.File], listed, err = d.segment(ctx, stored, listed); err != nil {
			return nil, err
		}
	}
	return c, d.requireFiled(ctx, to.File)
}
