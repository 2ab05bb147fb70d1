package checkpoint

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-delayer/delayer/internal/wire/codec"
)

// ErrReload means that a BodyStore cannot continue from the stored checkpoints. The partition must
// be loaded again.
var ErrReload = errors.New("the stored checkpoints have changed since they were read")

// Checkpoint is a stored checkpoint, ready for a BodyStore to adopt.
type Checkpoint struct {
	base base
	// contents is nil if the store has the newest checkpoint already.
	contents *codec.Contents
	// newSegments are those that the store does not have yet, by file.
	newSegments map[string]*segment
	warmPages   []warmPage
}

// warmPage is a page that was just written, and whose messages are nearly due.
type warmPage struct {
	page   *page
	bodies []codec.Body
}

// Sync writes the snapshot as a checkpoint. If another instance has written a checkpoint since the
// store's own, Sync reads that one instead. After an error the snapshot may or may not be stored,
// and a later Sync finds out which.
func (p *PendingSnapshot) Sync(ctx context.Context) (checkpoint *Checkpoint, err error) {
	err = p.reader.reportingOnSuccess(func(r reader) (err error) {
		checkpoint, err = p.sync(ctx, r)
		return err
	})
	return checkpoint, err
}

func (p *PendingSnapshot) sync(ctx context.Context, r reader) (*Checkpoint, error) {
	stored, err := r.manifests.Newest(ctx)
	if err != nil {
		return nil, err
	}
	// This is not ErrReload. There is nothing left to load, and only this process knows what is pending.
	if stored.Seq == 0 && p.base.newestSeen > 0 {
		return nil, errors.New("the partition's checkpoints are gone")
	}
	if stored.Seq < p.base.newestSeen {
		return nil, ErrReload
	}
	newest, readable, err := r.decodeManifest(stored)
	if err != nil {
		return nil, err
	}

	basedOnNewest := readable && newest.File == p.base.File
	switch {
	case readable && !basedOnNewest && stored.Seq > p.base.newestSeen:
		return p.readNewer(ctx, r, base{Manifest: newest, newestSeen: stored.Seq})
	case !p.writes():
		return &Checkpoint{base: base{newestSeen: stored.Seq}}, nil
	}
	return p.write(ctx, r, stored.Seq, !basedOnNewest)
}

// write stores the snapshot's files, and then a manifest that follows the one at the sequence after.
// isBreak says that the snapshot is based on an earlier checkpoint than that one.
func (p *PendingSnapshot) write(ctx context.Context, r reader, after uint64, isBreak bool) (*Checkpoint, error) {
	w := newWriter(p, r, filePrefix(after, isBreak))
	if err := w.writeFiles(ctx); err != nil {
		w.discard(ctx)
		return nil, err
	}
	manifest := codec.Manifest{
		File:       w.contentsFile,
		Position:   p.contents.Head.Applied,
		Timestamp:  p.appliedTime,
		LastRecord: p.contents.Head.LastRecord,
		Break:      p.base.Break,
		Empty:      p.empty,
		Level:      p.contents.Head.Claim.Level,
	}
	if isBreak {
		// The checkpoints in between do not list the files that this one reuses, so pruning may have
		// deleted them. deleteUnusedFiles explains why this check must come after the files are stored.
		manifest.Break = after
		if err := r.requireNotPruned(ctx, p.base.File); err != nil {
			return nil, err
		}
	}
	seq, err := r.commit(ctx, after, &manifest)
	return &Checkpoint{
		base:        base{Manifest: manifest, newestSeen: seq},
		contents:    p.contents,
		newSegments: w.newSegments,
		warmPages:   w.warmPages,
	}, err
}

// commit stores a manifest twice, so that the loss of one message does not lose the partition. The
// checkpoint counts from the first copy. commit returns the sequence of the last copy that it stored.
func (s storage) commit(ctx context.Context, after uint64, manifest *codec.Manifest) (uint64, error) {
	data := codec.EncodeManifest(manifest)
	first, err := s.manifests.Append(ctx, after, data)
	if err != nil {
		return 0, err
	}
	second, _ := s.manifests.Append(ctx, first, data)
	return max(first, second), nil
}

// readNewer reads a checkpoint that another instance wrote.
func (p *PendingSnapshot) readNewer(ctx context.Context, r reader, newer base) (*Checkpoint, error) {
	if newer.Break != p.base.Break || newer.Position < max(p.base.Position, 1) {
		return nil, ErrReload
	}
	contents, err := r.readContents(ctx, newer.File)
	if err != nil {
		return nil, err
	}
	if contents == nil {
		return nil, fmt.Errorf("%w: %s has lost its contents", ErrReload, r.manifests.Describe(newer.newestSeen))
	}

	checkpoint := &Checkpoint{base: newer, contents: contents, newSegments: map[string]*segment{}}
	var rows []codec.SegmentRow
	for _, stored := range contents.Segments {
		if p.knownSegments[stored.File] != nil {
			continue
		}
		checkpoint.newSegments[stored.File], rows, err = r.readSegment(ctx, stored, rows)
		if err != nil {
			return nil, err
		}
	}
	return checkpoint, r.requireNotPruned(ctx, newer.File)
}
