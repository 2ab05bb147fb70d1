package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/jetstream"
)

const maxFindings = 8

// candidate is a checkpoint that the log can go on from.
type candidate struct {
	codec.Manifest
	contents *codec.Contents
	// missing has findings about the pages that it lacks and cannot make again.
	missing  []string
	wentBack bool
}

// chooser finds the checkpoint to start from.
type chooser struct {
	reader
	log           *jetstream.Log
	partition     int
	bodies, index map[jetstream.Page]bool
}

// choose returns the newest checkpoint that is complete and that the log agrees with. If each lacks
// something, it returns the newest that can be read at all.
func (c *chooser) choose(ctx context.Context) (_ *candidate, seen uint64, err error) {
	filed, err := c.store.Manifests.Newest(ctx)
	if err != nil {
		return nil, 0, err
	}
	newest, readable, err := c.decodeManifest(filed)
	if err != nil {
		return nil, 0, err
	}
	if readable {
		if first, err := c.examine(ctx, newest); err != nil || first != nil && first.missing == nil {
			return first, filed.Seq, err
		}
	}

	var all []filedManifest
	for m, err := range c.manifests(ctx) {
		if err != nil {
			return nil, 0, err
		}
		if m.seq <= filed.Seq {
			all = append(all, m)
		}
	}
	if len(all) == 0 {
		return nil, 0, c.unusable(ctx, filed.Seq, "cannot be read")
	}
	best, err := c.fallBack(ctx, all)
	if best != nil || err != nil {
		return best, filed.Seq, err
	}
	// Starting afresh would pass over the records of an owner whose claim is gone.
	lastRecord, err := c.log.LastRecord(ctx, c.partition)
	if err != nil {
		return nil, 0, err
	}
	if last := all[len(all)-1]; !last.Empty || lastRecord > 0 {
		return nil, 0, c.unusable(ctx, filed.Seq, "may have pending messages, but its contents are lost, or stream "+c.log.Name()+" was deleted, purged or restored to before it")
	}
	c.onDamage("stream " + c.log.Name() + " was deleted, purged or restored to before a checkpoint that had nothing pending; what was published after that is lost")
	fresh, err := c.beginAfter(ctx, filed.Seq)
	if err == nil {
		err = c.store.Manifests.DropBefore(ctx, fresh.seen)
	}
	return &candidate{Manifest: fresh.Manifest}, fresh.seen, err
}

func (c *chooser) unusable(ctx context.Context, seq uint64, why string) error {
	// A running instance may have retired it meanwhile.
	if filed, err := c.store.Manifests.Newest(ctx); err != nil || filed.Seq != seq {
		return cmp.Or(err, ErrReload)
	}
	what := c.store.Manifests.Describe(seq) + " " + why
	if seq == 0 {
		what = fmt.Sprintf("partition %d has no checkpoint left", c.partition)
	}
	return provision.Unusable("%s; restore the streams from one backup or, to give up what is pending, delete %s", what, c.log.Streams())
}

// fallBack takes the manifests oldest first. It returns nil if none will do.
func (c *chooser) fallBack(ctx context.Context, all []filedManifest) (best *candidate, _ error) {
	usage, err := c.log.Usage(ctx)
	if err != nil {
		return nil, err
	}
	newest := all[len(all)-1]
	for _, m := range slices.Backward(all) {
		// The start of the log stands in for a checkpoint only if this is the log that it was made from.
		if m.Position == 0 && m.seq != newest.seq && (!usage.Whole || usage.Created.UnixNano() > newest.Stamp) {
			continue
		}
		next, err := c.examine(ctx, m.Manifest)
		if err != nil {
			return nil, err
		}
		if next == nil || next.missing != nil && best != nil {
			continue
		}
		if next.wentBack = m.seq != newest.seq; next.missing != nil {
			best = next
			continue
		}
		if next.wentBack {
			why := c.store.Manifests.Describe(newest.seq) + " lacks its contents or is ahead of the log"
			if best != nil {
				why, _, _ = strings.Cut(best.missing[0], ";")
			}
			c.onDamage(why + "; starting from an earlier checkpoint, and the log after it")
		}
		return next, nil
	}
	if best != nil {
		for _, finding := range best.missing {
			c.onDamage(finding)
		}
	}
	return best, nil
}

// examine returns nil for a checkpoint that is of no use.
func (c *chooser) examine(ctx context.Context, m codec.Manifest) (_ *candidate, err error) {
	found := &candidate{Manifest: m}
	if m.Position == 0 {
		return found, nil
	}
	if inLog, err := c.log.Has(ctx, m.Position, m.Stamp); !inLog {
		return nil, err
	}
	if found.contents, err = c.contentsOf(ctx, m.File); found.contents == nil {
		return nil, err
	}
	if c.bodies == nil {
		var indexErr error
		c.bodies, err = c.store.Bodies.List(ctx)
		if c.index, indexErr = c.store.Index.List(ctx); err != nil || indexErr != nil {
			return nil, errors.Join(err, indexErr)
		}
	}
	require := func(pages jetstream.Pages, listed map[jetstream.Page]bool, page jetstream.Page, cost string) {
		if err != nil || listed[page] || len(found.missing) == maxFindings {
			return
		}
		if _, err = pages.Get(ctx, page); errors.Is(err, jetstream.ErrMissing) {
			found.missing, err = append(found.missing, fmt.Sprintf("%s %v; %s", pages.Describe(page), err, cost)), nil
		}
	}
	for _, seg := range found.contents.Segments {
		for number := range seg.Pages {
			require(c.store.Bodies, c.bodies, jetstream.Page{File: seg.File, Number: number}, bodiesLost)
		}
	}
	for _, stretch := range found.contents.History {
		require(c.store.Index, c.index, jetstream.Page{File: stretch.File}, historyLost)
	}
	if found.contents.Holds != "" {
		require(c.store.Index, c.index, jetstream.Page{File: found.contents.Holds}, holdsLost)
	}
	return found, err
}
