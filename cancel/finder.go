package cancel

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/natsx/blockstore"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
)

// maxLookups is how many targets one call of a finder looks up at a time.
const maxLookups = 32

// finder asks the bucket's leader about the keys that may block a target. It has no state of its own,
// and any goroutine may use it.
type finder struct {
	js     natsjs.JetStream
	kv     provision.Bucket
	store  blockstore.Store
	mirror *mirror
	// checkIntact returns an error if the whole bucket was purged. That loses blocks, and does not lift
	// them.
	checkIntact func(context.Context) error
}

// lookup is the search for one target's block.
type lookup struct {
	target     blockkey.Target
	candidates []candidate
	needsScan  bool

	done bool
	// blockedBy is the key that was found, or "".
	blockedBy string
}

// plan returns one lookup for each distinct target, with the keys that the mirror suggests.
func (f *finder) plan(targets []blockkey.Target) []*lookup {
	var lookups []*lookup
	planned := map[blockkey.Target]bool{}
	for _, target := range targets {
		if !planned[target] {
			planned[target] = true
			candidates, needsScan := f.mirror.candidates(target)
			lookups = append(lookups, &lookup{target: target, candidates: candidates, needsScan: needsScan})
		}
	}
	return lookups
}

// confirm does the work of Bucket.ConfirmBlocks.
func (f *finder) confirm(ctx context.Context, targets []blockkey.Target, at time.Time) (map[blockkey.Target]bool, error) {
	lookups := f.plan(targets)
	backoff := wait.Backoff{Min: 10 * time.Millisecond, Max: time.Second}
	for {
		err := f.run(ctx, lookups, at)
		if err == nil && slices.ContainsFunc(lookups, func(l *lookup) bool { return l.blockedBy == "" }) {
			err = f.checkIntact(ctx)
		}
		stall.Work{Failure: "cannot look up block keys, so the messages that they may match wait"}.Note(ctx, err)
		if err == nil {
			break
		}
		if !backoff.Sleep(ctx) {
			return nil, err
		}
		// The mirror may have read the bucket again meanwhile, as it does after a restore.
		for _, l := range lookups {
			l.candidates, l.needsScan = f.mirror.candidates(l.target)
			l.done = l.blockedBy != ""
		}
	}
	blocked := map[blockkey.Target]bool{}
	for _, l := range lookups {
		if l.blockedBy != "" {
			blocked[l.target] = true
		}
	}
	return blocked, nil
}

// blockedBy returns the first key that blocks one of the targets at a time. The mirror may lag, so it
// asks about all the usual spellings, whatever the mirror says.
func (f *finder) blockedBy(ctx context.Context, targets []blockkey.Target, at time.Time) (string, error) {
	lookups := f.plan(targets)
	for _, l := range lookups {
		for _, key := range l.target.UsualKeys() {
			if !slices.ContainsFunc(l.candidates, func(c candidate) bool { return c.key == key }) {
				l.candidates = append(l.candidates, candidate{key: key})
			}
		}
	}
	err := f.run(ctx, lookups, at)
	for _, l := range lookups {
		if l.blockedBy != "" {
			return l.blockedBy, nil
		}
	}
	return "", err
}

// run makes one attempt at each lookup that is not done.
func (f *finder) run(ctx context.Context, lookups []*lookup, at time.Time) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxLookups)
	scan := f.sharedScan(ctx, lookups)
	for _, l := range lookups {
		if !l.done && ctx.Err() == nil {
			group.Go(func() error { return f.find(ctx, l, at, scan) })
		}
	}
	// The group cancels its context when it is done, so the context's error is read first.
	interrupted := ctx.Err()
	if err := group.Wait(); err != nil {
		return err
	}
	return interrupted
}

// scanFunc returns the unusual spellings in the bucket, as blockstore.Store.ScanUnusual does.
type scanFunc func() (map[string][]string, error)

// sharedScan returns a function that scans the bucket at its first call, for all the lookups.
func (f *finder) sharedScan(ctx context.Context, lookups []*lookup) scanFunc {
	return sync.OnceValues(func() (map[string][]string, error) {
		wanted := map[string]bool{}
		for _, l := range lookups {
			if l.needsScan {
				wanted[l.target.Unescaped()] = true
			}
		}
		return f.store.ScanUnusual(ctx, blockkey.Prefix+">", wanted)
	})
}

// find does one lookup.
func (f *finder) find(ctx context.Context, l *lookup, at time.Time, scan scanFunc) error {
	key, err := f.firstInPlace(ctx, l.target, l.candidates, at)
	if err == nil && key == "" && l.needsScan {
		key, err = f.findUnusual(ctx, l.target, at, scan)
	}
	l.blockedBy = key
	l.done = err == nil
	return err
}

func (f *finder) findUnusual(ctx context.Context, target blockkey.Target, at time.Time, scan scanFunc) (string, error) {
	unusual, err := scan()
	if err != nil {
		return "", err
	}
	var candidates []candidate
	for _, key := range unusual[target.Unescaped()] {
		candidates = append(candidates, candidate{key: key})
	}
	return f.firstInPlace(ctx, target, candidates, at)
}

// firstInPlace returns the first of the candidates that blocks a target at a time, or "".
func (f *finder) firstInPlace(
	ctx context.Context, target blockkey.Target, candidates []candidate, at time.Time,
) (string, error) {
	for _, c := range candidates {
		block, found, err := f.get(ctx, c)
		if err != nil {
			return "", err
		}
		if found && block.Outlasts(at) && blockkey.Blocks(c.key, block.Value, target) {
			return c.key, nil
		}
	}
	return "", nil
}

// get looks a candidate up, and has the mirror forget it if it has left the bucket.
func (f *finder) get(ctx context.Context, c candidate) (_ blockstore.Block, found bool, _ error) {
	block, found, err := f.store.Get(ctx, c.key)
	if err != nil || block.Seq >= c.seq || found && block.Expires.IsZero() {
		return block, found, err
	}

	// The put that the mirror read seems to be gone. But a server that is stopping, or that does not yet
	// know that it has lost the lead, says the same. So the answer counts only after a leader has shown
	// that it has that put's sequence.
	info, err := follow.Info(ctx, f.js, f.kv.Stream)
	if err != nil {
		return block, false, err
	}
	if info.State.LastSeq < c.seq {
		return block, false, fmt.Errorf("stream %s is behind what was read from it", f.kv.Stream)
	}
	block, found, err = f.store.Get(ctx, c.key)
	if err != nil || block.Seq != 0 {
		return block, found, err
	}
	if err := f.checkIntact(ctx); err != nil {
		return block, false, err
	}
	f.mirror.forget(c.key, c.seq)
	return block, false, nil
}
