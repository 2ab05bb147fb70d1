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

// The log is never cut past a partition's oldest manifest, and no file of a manifest is deleted. So
// whichever is there can be started from, and retiring manifests is what frees the disk.

func readerOf(log *jetstream.Log, partition int) reader {
	// Whoever loads the partition reports its damage.
	return reader{log.Store(partition), func(string) {}}
}

// Retire keeps the newest checkpoint whose timestamp is old enough, and those after it.
// It deletes the others, and every file that only they needed or that was abandoned. It returns the
// time of the first checkpoint that was too new, or 0. Only if it is thorough does it find a file
// that lacks its first page.
func Retire(ctx context.Context, log *jetstream.Log, partition int, thorough bool, oldEnough func(stamp int64) bool) (next int64, _ error) {
	r := readerOf(log, partition)
	newest, newestSeq, err := r.newest(ctx)
	if newest == nil {
		return 0, err
	}
	var keep filedManifest
	for m, err := range r.manifests(ctx) {
		if err != nil {
			return 0, err
		}
		if !oldEnough(m.time) {
			next = m.time
			break
		}
		keep = m
	}
	if keep.seq <= newest.Break {
		return next, nil
	}
	needed, err := r.filesOf(ctx, log, keep.Manifest)
	if needed == nil {
		return next, err
	}
	if err := r.store.Manifests.DropBefore(ctx, keep.seq); err != nil {
		return 0, err
	}
	if keep.File == newest.File {
		keep.seq = newestSeq
	}
	return next, r.sweep(ctx, keep.seq, needed, thorough)
}

// Reclaim is for when there is no room for a checkpoint, which is what would free some. It deletes the
// bodies of dead files, which no replay will send. And it writes the newest manifest again if there are
// files that were to follow it: then they never can, and Retire takes them for abandoned.
func Reclaim(ctx context.Context, log *jetstream.Log, partition int, dead []string) error {
	r := readerOf(log, partition)
	newest, seq, err := r.newest(ctx)
	if newest == nil {
		return err
	}
	pages, err := r.store.Bodies.List(ctx)
	abandoned := false
	for page := range pages {
		if after, _ := followsManifest(page.File); after == seq {
			abandoned = true
		} else if page.Number == 0 && slices.Contains(dead, page.File) {
			err = errors.Join(err, r.store.Bodies.Delete(ctx, page.File))
		}
	}
	if abandoned && err == nil {
		_, err = r.store.Manifests.Append(ctx, seq, codec.EncodeManifest(newest))
	}
	return err
}

// newest is nil if it cannot be read.
func (r reader) newest(ctx context.Context) (*codec.Manifest, uint64, error) {
	filed, err := r.store.Manifests.Newest(ctx)
	if err != nil {
		return nil, 0, err
	}
	m, readable, err := r.decodeManifest(filed)
	if !readable {
		return nil, 0, err
	}
	return &m, filed.Seq, nil
}

// filesOf returns nil for a checkpoint that could not be started from.
func (r reader) filesOf(ctx context.Context, log *jetstream.Log, m codec.Manifest) (map[string]bool, error) {
	if m.Position == 0 {
		return map[string]bool{}, nil
	}
	if inLog, err := log.Has(ctx, m.Position, m.Stamp); !inLog {
		return nil, err
	}
	contents, err := r.contentsOf(ctx, m.File)
	if contents == nil {
		return nil, err
	}
	files := map[string]bool{m.File: true, contents.Holds: true}
	for _, seg := range contents.Segments {
		files[seg.File] = true
	}
	for _, stretch := range contents.History {
		files[stretch.File] = true
	}
	return files, nil
}

var errBeingWritten = errors.New("another instance is writing a checkpoint")

// sweep deletes the files from before the manifest at kept, but for those that it needs. A later
// one needs no others, unless it broke off and went back to an earlier one. Its writer stores its
// files, then checks that the earlier one is there, then commits. Here the earlier one is dropped,
// then the files are listed, then the newest is read. So one of the two sees the other.
func (r reader) sweep(ctx context.Context, kept uint64, needed map[string]bool, thorough bool) error {
	stores := [...]jetstream.Pages{r.store.Bodies, r.store.Index}
	var garbage [len(stores)]map[string]bool
	var breaking uint64
	for i, store := range stores {
		list := store.ListFirst
		if thorough {
			list = store.List
		}
		pages, err := list(ctx)
		if err != nil {
			return err
		}
		garbage[i] = map[string]bool{}
		for page := range pages {
			after, isOurs := followsManifest(page.File)
			if isOurs && after < kept && !needed[page.File] {
				garbage[i][page.File] = true
			}
			if strings.Contains(page.File, breakMark) {
				breaking = max(breaking, after)
			}
		}
	}
	switch newest, seq, err := r.newest(ctx); {
	case newest == nil || newest.Break >= kept:
		return err
	case breaking == seq:
		return errBeingWritten
	}
	for i, store := range stores {
		for _, file := range slices.Sorted(maps.Keys(garbage[i])) {
			if err := store.Delete(ctx, file); err != nil {
				return err
			}
		}
	}
	return nil
}
