package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/jetstream"
)

// maxMissingPages is how many missing pages of one checkpoint are reported.
const maxMissingPages = 8

// candidate is a checkpoint that a partition could start from.
type candidate struct {
	base base
	// contents is nil for the start of the log.
	contents *codec.Contents
	// missing has a finding for each page that is gone and cannot be rebuilt.
	missing []string
}

func (c *candidate) complete() bool { return c.missing == nil }

// chooser finds the checkpoint that a partition starts from.
type chooser struct {
	reader    reader
	log       *jetstream.Log
	partition int
	// These list the partition's stored pages. They are read when they are first needed.
	bodyPages  map[streams.PageID]bool
	indexPages map[streams.PageID]bool
}

// choose returns the newest checkpoint that is complete and that belongs to this log. If every
// checkpoint lacks a page, it returns the newest that can be read at all.
func (c *chooser) choose(ctx context.Context) (*candidate, error) {
	stored, err := c.reader.manifests.Newest(ctx)
	if err != nil {
		return nil, err
	}
	newest, readable, err := c.reader.decodeManifest(stored)
	if err != nil {
		return nil, err
	}
	if readable {
		found, err := c.examine(ctx, newest)
		if err != nil {
			return nil, err
		}
		if found != nil && found.complete() {
			found.base.newestSeen = stored.Seq
			return found, nil
		}
	}
	return c.chooseAfterDamage(ctx, stored.Seq)
}

// chooseAfterDamage is for when the newest manifest, at newestSeq, is damaged or does not belong to the log.
func (c *chooser) chooseAfterDamage(ctx context.Context, newestSeq uint64) (*candidate, error) {
	var all []listedManifest
	for m, err := range c.reader.listManifests(ctx) {
		if err != nil {
			return nil, err
		}
		if m.seq <= newestSeq {
			all = append(all, m)
		}
	}
	if len(all) == 0 {
		return nil, c.unusable(ctx, newestSeq, "cannot be read")
	}

	found, err := c.fallBack(ctx, all)
	if err != nil {
		return nil, err
	}
	if found == nil {
		return c.startOver(ctx, all[len(all)-1], newestSeq)
	}
	found.base.newestSeen = newestSeq
	return found, nil
}

// fallBack takes all manifests, oldest first, and returns the best of them. It returns nil if none is usable.
func (c *chooser) fallBack(ctx context.Context, all []listedManifest) (*candidate, error) {
	newest := all[len(all)-1]
	canReplay, err := c.canReplay(ctx, newest.Manifest)
	if err != nil {
		return nil, err
	}

	var newestIncomplete *candidate
	for _, m := range slices.Backward(all) {
		isNewest := m.seq == newest.seq
		if m.Position == 0 && !isNewest && !canReplay {
			continue
		}
		found, err := c.examine(ctx, m.Manifest)
		if err != nil {
			return nil, err
		}
		if found == nil {
			continue
		}
		found.base.fellBack = !isNewest
		if found.complete() {
			if !isNewest {
				c.reportFallBack(newest, newestIncomplete)
			}
			return found, nil
		}
		if newestIncomplete == nil {
			newestIncomplete = found
		}
	}

	if newestIncomplete != nil {
		for _, finding := range newestIncomplete.missing {
			c.reader.onDamage(finding)
		}
	}
	return newestIncomplete, nil
}

// canReplay reports whether a replay from the log's start can replace the newest checkpoint. This log must be
// the one that the checkpoint was made from, and must have lost nothing but its end.
func (c *chooser) canReplay(ctx context.Context, newest codec.Manifest) (bool, error) {
	state, err := c.log.State(ctx)
	if err != nil || state.Created.UnixNano() > newest.Timestamp {
		return false, err
	}
	if state.NothingRemoved {
		return true, nil
	}
	// A server that finds the end of its files missing may skip the lost sequences, as if they were removed.
	start, err := c.log.Start(ctx)
	if err != nil || start > 1 {
		return false, err
	}
	hasEnd, err := c.log.Has(ctx, newest.Position, newest.Timestamp)
	return !hasEnd, err
}

func (c *chooser) reportFallBack(newest listedManifest, incomplete *candidate) {
	cause := c.reader.manifests.Describe(newest.seq) + " lacks its contents or is ahead of the log"
	if incomplete != nil {
		// What follows the semicolon is the consequence of the loss, which falling back avoids.
		cause, _, _ = strings.Cut(incomplete.missing[0], ";")
	}
	c.reader.onDamage(cause + "; starting from an earlier checkpoint, and the log after it")
}

// startOver begins again at the start of the log, when no checkpoint is usable. That is safe only if
// the last checkpoint had nothing pending.
func (c *chooser) startOver(ctx context.Context, last listedManifest, newestSeq uint64) (*candidate, error) {
	// The log must have no record either. A replay would ignore the records of an owner whose claim is gone.
	lastRecord, err := c.log.LastRecord(ctx, c.partition)
	if err != nil {
		return nil, err
	}
	if !last.Empty || lastRecord > 0 {
		return nil, c.unusable(ctx, newestSeq, "may have pending messages, but its contents are lost, or stream "+
			c.log.Name()+" was deleted, purged or restored to before it")
	}
	c.reader.onDamage("stream " + c.log.Name() + " was deleted, purged or restored to before a checkpoint " +
		"that had nothing pending; what was published after that is lost")

	start, err := c.reader.appendEmptyManifest(ctx, newestSeq, level.Current)
	if err != nil {
		return nil, err
	}
	return &candidate{base: start}, c.reader.manifests.DropBefore(ctx, start.newestSeen)
}

// unusable returns the error for a partition that cannot start from the manifest at seq or any other.
func (c *chooser) unusable(ctx context.Context, seq uint64, why string) error {
	stored, err := c.reader.manifests.Newest(ctx)
	if err != nil {
		return err
	}
	if stored.Seq != seq {
		return ErrReload // A running instance may have pruned that checkpoint in the meantime.
	}
	what := c.reader.manifests.Describe(seq) + " " + why
	if seq == 0 {
		what = fmt.Sprintf("partition %d has no checkpoint left", c.partition)
	}
	return provision.Unusable("%s; restore the streams from one backup or, to give up what is pending, delete %s",
		what, c.log.StreamNames())
}

// examine checks which of a checkpoint's pages exist. It returns nil if the checkpoint does not belong
// to the log, or has lost its contents.
func (c *chooser) examine(ctx context.Context, m codec.Manifest) (*candidate, error) {
	found := &candidate{base: base{Manifest: m}}
	if m.Position == 0 {
		return found, nil
	}
	inLog, err := c.log.Has(ctx, m.Position, m.Timestamp)
	if !inLog {
		return nil, err
	}
	found.contents, err = c.reader.readContents(ctx, m.File)
	if found.contents == nil {
		return nil, err
	}
	if err := c.listPages(ctx); err != nil {
		return nil, err
	}

	for _, p := range c.unlistedPages(found.contents) {
		// The list may be out of date, so the page is asked for before it counts as missing.
		_, err := p.from.Get(ctx, p.id)
		if errors.Is(err, streams.ErrPageMissing) {
			found.missing = append(found.missing, fmt.Sprintf("%s %v; %s", p.from.Describe(p.id), err, p.consequence))
		} else if err != nil {
			return nil, err
		}
		if len(found.missing) == maxMissingPages {
			break
		}
	}
	return found, nil
}

func (c *chooser) listPages(ctx context.Context) error {
	if c.bodyPages != nil {
		return nil
	}
	return wait.Together(
		func() (err error) {
			c.bodyPages, err = c.reader.bodies.List(ctx)
			return err
		},
		func() (err error) {
			c.indexPages, err = c.reader.index.List(ctx)
			return err
		},
	)
}

// neededPage is a page that cannot be rebuilt if it is lost.
type neededPage struct {
	from        jetstream.Pages
	id          streams.PageID
	consequence string
}

// unlistedPages returns the pages that a checkpoint needs, and that the streams' lists do not have.
func (c *chooser) unlistedPages(contents *codec.Contents) []neededPage {
	var unlisted []neededPage
	for _, seg := range contents.Segments {
		for number := range seg.Pages {
			if id := (streams.PageID{File: seg.File, Number: number}); !c.bodyPages[id] {
				unlisted = append(unlisted, neededPage{c.reader.bodies, id, bodiesLost})
			}
		}
	}
	for _, history := range contents.History {
		if id := (streams.PageID{File: history.File}); !c.indexPages[id] {
			unlisted = append(unlisted, neededPage{c.reader.index, id, historyLost})
		}
	}
	if id := (streams.PageID{File: contents.Holds}); id.File != "" && !c.indexPages[id] {
		unlisted = append(unlisted, neededPage{c.reader.index, id, holdsLost})
	}
	return unlisted
}
