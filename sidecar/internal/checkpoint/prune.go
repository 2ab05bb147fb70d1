package checkpoint

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/jetstream"
)

// The log is never truncated past a partition's oldest manifest, and a file is never deleted while a
// manifest needs it. So a partition can start from any manifest that exists, and pruning manifests is
// the only thing that frees disk.

// prune keeps the newest checkpoint that is old enough, and all checkpoints after it. It deletes the
// earlier ones, the files that only they needed, and files that were abandoned. It finds an abandoned
// file that lacks its first page only if thorough is set.
//
// It returns the timestamp of the first checkpoint that was too new, or 0 if there was none.
func (s Streams) prune(
	ctx context.Context, partition int, thorough bool, oldEnough func(timestamp int64) bool,
) (firstTooNew int64, _ error) {
	r := s.quietReader(partition)
	newest, newestSeq, err := r.newestManifest(ctx)
	if newest == nil {
		return 0, err
	}
	var keep listedManifest
	for m, err := range r.listManifests(ctx) {
		if err != nil {
			return 0, err
		}
		if !oldEnough(m.time) {
			firstTooNew = m.time
			break
		}
		keep = m
	}
	// The checkpoints after a break use files that those just before it do not list.
	if keep.seq <= newest.Break {
		return firstTooNew, nil
	}

	needed, err := r.filesOf(ctx, s.Log, keep.Manifest)
	if needed == nil {
		return firstTooNew, err
	}
	if err := r.manifests.DropBefore(ctx, keep.seq); err != nil {
		return 0, err
	}
	if keep.File == newest.File {
		// A file that was to follow an earlier copy of this manifest is abandoned too.
		keep.seq = newestSeq
	}
	return firstTooNew, r.deleteUnusedFiles(ctx, keep.seq, needed, thorough)
}

// filesOf returns the files that a checkpoint needs. It returns nil if no partition could start from it.
func (r reader) filesOf(ctx context.Context, log *jetstream.Log, m codec.Manifest) (map[string]bool, error) {
	if m.Position == 0 {
		return map[string]bool{}, nil
	}
	if inLog, err := log.Has(ctx, m.Position, m.Timestamp); !inLog {
		return nil, err
	}
	contents, err := r.readContents(ctx, m.File)
	if contents == nil {
		return nil, err
	}
	files := map[string]bool{m.File: true, contents.Holds: true}
	for _, seg := range contents.Segments {
		files[seg.File] = true
	}
	for _, history := range contents.History {
		files[history.File] = true
	}
	for _, page := range contents.Cancels {
		files[page.File] = true
	}
	return files, nil
}

var errBeingWritten = errors.New("another instance is writing a checkpoint")

// deleteUnusedFiles deletes the files that are older than the manifest at keptSeq, except those that
// it needs.
//
// A later checkpoint needs no other old file, unless it is a break, which is based on an earlier
// checkpoint. Another instance may be writing a break right now. That writer stores its files, then
// checks that its base still exists, and then commits. Pruning drops the base, then lists the files,
// and then reads the newest manifest. So at least one of the two sees what the other has done.
func (r reader) deleteUnusedFiles(ctx context.Context, keptSeq uint64, needed map[string]bool, thorough bool) error {
	stores := [...]jetstream.Pages{r.bodies, r.index}
	var unused [len(stores)]map[string]bool
	// newestBreak is the manifest that the newest break was to follow.
	var newestBreak uint64
	for i, store := range stores {
		list := store.ListFirst
		if thorough {
			list = store.List
		}
		pages, err := list(ctx)
		if err != nil {
			return err
		}
		unused[i] = map[string]bool{}
		for page := range pages {
			after, ok := precedingManifest(page.File)
			if ok && after < keptSeq && !needed[page.File] {
				unused[i][page.File] = true
			}
			if strings.Contains(page.File, breakMark) {
				newestBreak = max(newestBreak, after)
			}
		}
	}

	newest, newestSeq, err := r.newestManifest(ctx)
	if newest == nil || newest.Break >= keptSeq {
		return err
	}
	if newestBreak == newestSeq {
		return errBeingWritten
	}
	for i, store := range stores {
		for _, file := range slices.Sorted(maps.Keys(unused[i])) {
			if err := store.Delete(ctx, file); err != nil {
				return err
			}
		}
	}
	return nil
}

// reclaim frees storage without a new checkpoint. It is for when there is no room to write one.
//
// It deletes the bodies in emptyFiles, since no replay will send them. If there are files of a
// checkpoint that was never committed, it also stores the newest manifest again. That checkpoint can
// then never be committed, and prune sees that its files are abandoned.
func (s Streams) reclaim(ctx context.Context, partition int, emptyFiles []string) error {
	r := s.quietReader(partition)
	newest, newestSeq, err := r.newestManifest(ctx)
	if newest == nil {
		return err
	}
	pages, err := r.bodies.List(ctx)
	uncommitted := false
	for page := range pages {
		if after, _ := precedingManifest(page.File); after == newestSeq {
			uncommitted = true
		} else if page.Number == 0 && slices.Contains(emptyFiles, page.File) {
			err = errors.Join(err, r.bodies.Delete(ctx, page.File))
		}
	}
	if err != nil || !uncommitted {
		return err
	}
	_, err = r.manifests.Append(ctx, newestSeq, codec.EncodeManifest(newest))
	return err
}
