package logfeed

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
)

const (
	// maxSlowReaders limits the readers of slow feeds, because the server may send each of them 32 MiB ahead.
	// Further slow feeds share the last of those readers.
	maxSlowReaders = 2
	// With maxReaders, no split starts until some have been merged. Feeds that are slow in turn leave readers behind.
	maxReaders = 6
	// A split is given up if the server has not created its consumers within splitTimeout, as in an account
	// that allows no more of them. The next split waits for splitPause.
	splitTimeout = time.Second
	splitPause   = 5 * time.Second
)

// regrouping replaces some readers with others for the same feeds. The new readers start beside the old
// ones, which go on until the new ones work. So a regrouping that fails costs nothing.
type regrouping struct {
	from, to []*reader
	// goal is the sequence that the new readers must have reached.
	goal uint64
	// giveUpAt is set for a split, and zero for a merge.
	giveUpAt time.Time
}

func (g *regrouping) isSplit() bool { return !g.giveUpAt.IsZero() }

func isSlowAt(now time.Time) func(*Feed) bool {
	return func(f *Feed) bool { return f.holdUp.isSlow(now, !f.hasRoom()) }
}

// startSplit takes the slow feeds of one reader apart from its other feeds. It returns nil if no reader has both,
// or if there are too many readers.
func (rs *Readers) startSplit(ctx context.Context, now time.Time) *regrouping {
	var mixed *reader
	var slow, others []*Feed
	var slowReaders []*reader
	for _, r := range rs.active {
		itsSlow, itsOthers := r.divideFeeds(now)
		switch {
		case len(itsSlow) == 0:
		case len(itsOthers) == 0:
			slowReaders = append(slowReaders, r)
		default:
			mixed, slow, others = r, itsSlow, itsOthers
		}
	}
	if mixed == nil || len(rs.active) >= maxReaders {
		return nil
	}

	from := []*reader{mixed}
	if len(slowReaders) >= maxSlowReaders {
		joined := slowReaders[len(slowReaders)-1]
		from = append(from, joined)
		slow = append(slow, joined.liveFeeds()...)
	}
	return &regrouping{
		from:     from,
		to:       []*reader{rs.start(ctx, slow, completeUpTo(from)), rs.start(ctx, others, mixed.at.Load())},
		giveUpAt: now.Add(splitTimeout),
	}
}

// divideFeeds returns the reader's live feeds that are slow, and those that are not.
func (r *reader) divideFeeds(now time.Time) (slow, others []*Feed) {
	isSlow := isSlowAt(now)
	for _, f := range r.liveFeeds() {
		if isSlow(f) {
			slow = append(slow, f)
		} else {
			others = append(others, f)
		}
	}
	return slow, others
}

// completeUpTo returns the sequence up to which all of the readers have passed on their messages.
func completeUpTo(readers []*reader) uint64 {
	seq := uint64(math.MaxUint64)
	for _, r := range readers {
		seq = min(seq, r.at.Load())
	}
	return seq
}

// startMerge starts one reader for the feeds of all the readers that hold nobody back. It returns nil if
// that would gain nothing.
func (rs *Readers) startMerge(ctx context.Context, now time.Time) *regrouping {
	from := slices.DeleteFunc(slices.Clone(rs.active), func(r *reader) bool { return r.holdsBack(now) })
	if !needMerging(from) {
		return nil
	}
	var feeds []*Feed
	for _, r := range from {
		feeds = append(feeds, r.liveFeeds()...)
	}
	if len(feeds) == 0 {
		return nil
	}
	return &regrouping{from: from, to: []*reader{rs.start(ctx, feeds, completeUpTo(from))}, goal: math.MaxUint64}
}

// holdsBack reports whether one of the reader's feeds is slow, or is still catching up.
func (r *reader) holdsBack(now time.Time) bool {
	isSlow := isSlowAt(now)
	return slices.ContainsFunc(r.liveFeeds(), func(f *Feed) bool { return isSlow(f) || !f.CaughtUp() })
}

// needMerging reports whether there are several readers, or one that reads a partition for nobody.
func needMerging(readers []*reader) bool {
	return len(readers) > 1 || len(readers) == 1 && slices.ContainsFunc(readers[0].feeds, (*Feed).stopped)
}

// continueRegrouping completes the regrouping that is under way, gives it up, or lets it go on.
func (rs *Readers) continueRegrouping(now time.Time) {
	g := rs.regrouping
	isDropped := func(r *reader) bool { return !slices.Contains(rs.active, r) }
	hasEnded := func(r *reader) bool { return wait.Closed(r.ended) }
	holdsBack := func(r *reader) bool { return r.holdsBack(now) }
	isBehind := func(r *reader) bool { return !r.connected.Load() || r.at.Load() < g.goal }

	switch {
	case slices.ContainsFunc(g.from, isDropped), slices.ContainsFunc(g.to, hasEnded),
		!g.isSplit() && slices.ContainsFunc(g.from, holdsBack):
		rs.endRegrouping(g.to, now)
	case !slices.ContainsFunc(g.to, isBehind):
		rs.active = slices.DeleteFunc(rs.active, func(r *reader) bool { return slices.Contains(g.from, r) })
		rs.active = append(rs.active, g.to...)
		rs.endRegrouping(g.from, now)
	case !g.isSplit():
		// The goal is how far the old readers have come at this look.
		g.goal = 0
		for _, f := range g.to[0].feeds {
			g.goal = max(g.goal, f.LastSeq())
		}
	case now.After(g.giveUpAt):
		rs.splitAfter = now.Add(splitPause)
		rs.endRegrouping(g.to, now)
	}
}

func (rs *Readers) endRegrouping(needless []*reader, now time.Time) {
	for _, r := range needless {
		r.stop()
	}
	rs.regrouping = nil
	rs.mergeAfter = now.Add(mergeDelay)
}
