package cancel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/natsx/blockstore"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
)

// lookupTimeout is the usual timeout of the lookups that are made together. It is below that of
// follow.Get's first attempt, which would otherwise end at the same instant.
const lookupTimeout = 900 * time.Millisecond

// keysForRequest is how many keys are asked about at a time for one request of a user.
const keysForRequest = 32

var errReconnected = errors.New("the connection was lost meanwhile")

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

// lookup is one attempt to find a target's block.
type lookup struct {
	target blockkey.Target
	// at is the time at which the block must be in place.
	at         time.Time
	candidates []candidate
	// needsScan is true if an unusual spelling that is not among the candidates may block the target too.
	needsScan bool

	// blockedBy is the key that was found, or "". An empty one means nothing unless err is nil.
	blockedBy string
	err       error
}

// plan returns a lookup of the keys that the mirror suggests. Where the mirror cannot say, the lookup has
// every spelling.
//
// A target with too many spellings goes by the mirror even while that is behind. Bucket.MayBlock
// lets it get here only if the mirror had reached its barrier.
func (f *finder) plan(target blockkey.Target, at time.Time) *lookup {
	l := &lookup{target: target, at: at}
	isBehind := f.mirror.isBehind.Load()
	l.candidates, l.needsScan = f.mirror.candidates(target)
	if isBehind || l.needsScan {
		keys := target.AllKeys()
		l.add(keys)
		l.needsScan = l.needsScan && len(keys) == 0
	}
	return l
}

// add makes candidates of the keys that are not candidates yet.
func (l *lookup) add(keys []string) {
	for _, key := range keys {
		if !slices.ContainsFunc(l.candidates, func(c candidate) bool { return c.key == key }) {
			l.candidates = append(l.candidates, candidate{key: key})
		}
	}
}

// blockedBy returns the first key that blocks one of the targets at a time. The mirror may lag, so it
// asks about all the usual spellings, whatever the mirror says.
func (f *finder) blockedBy(ctx context.Context, targets []blockkey.Target, at time.Time) (string, error) {
	var lookups []*lookup
	for _, target := range targets {
		l := f.plan(target, at)
		l.add(target.UsualKeys())
		lookups = append(lookups, l)
	}
	f.run(ctx, lookups, keysForRequest)
	var err error
	for _, l := range lookups {
		if l.blockedBy != "" {
			return l.blockedBy, nil
		}
		err = cmp.Or(err, l.err)
	}
	return "", err
}

// confirm is like run, but a lookup that finds no block fails unless that answer can be trusted.
//
// A server that is stopping answers that it has no such key, and so does a bucket that was purged. So the
// intact key must be found afterwards, and so soon that no server can have been restarted in between.
func (f *finder) confirm(ctx context.Context, lookups []*lookup) {
	work := "looking up blocks"
	if slices.ContainsFunc(lookups, func(l *lookup) bool { return l.needsScan }) {
		work = "scanning the keys of blocks"
	}
	ctx, stop := wait.Timeout(ctx, work, lookupTimeout)
	defer stop()
	reconnects := f.js.Conn().Stats().Reconnects
	f.run(ctx, lookups, stepKeys)

	doubt := sync.OnceValue(func() error {
		err := f.checkIntact(ctx)
		if err == nil && f.js.Conn().Stats().Reconnects != reconnects {
			return errReconnected
		}
		return err
	})
	for _, l := range lookups {
		hasAsked := len(l.candidates) > 0 || l.needsScan
		if hasAsked && l.err == nil && l.blockedBy == "" {
			l.err = doubt()
		}
	}
}

// run makes the lookups, with up to so many requests at a time.
func (f *finder) run(ctx context.Context, lookups []*lookup, requests int) {
	f.ask(ctx, lookups, requests)

	var unsure []*lookup
	wanted := map[string]bool{}
	for _, l := range lookups {
		if l.needsScan && l.err == nil && l.blockedBy == "" {
			unsure = append(unsure, l)
			wanted[l.target.Unescaped()] = true
		}
	}
	if len(unsure) == 0 {
		return
	}
	unusual, err := f.store.ScanUnusual(ctx, blockkey.Prefix+">", wanted)
	for _, l := range unsure {
		l.err = err
		l.candidates = nil
		l.add(unusual[l.target.Unescaped()])
	}
	f.ask(ctx, unsure, requests)
}

// answer is what the bucket has said about a candidate.
type answer struct {
	block blockstore.Block
	found bool
	err   error
}

// ask asks the bucket about each candidate once, and gives the lookups their results.
func (f *finder) ask(ctx context.Context, lookups []*lookup, requests int) {
	var asking errgroup.Group
	asking.SetLimit(requests)
	answers := map[candidate]*answer{}
	for _, l := range lookups {
		for _, c := range l.candidates {
			if answers[c] != nil {
				continue
			}
			a := &answer{}
			answers[c] = a
			asking.Go(func() error {
				a.block, a.found, a.err = f.get(ctx, c)
				return nil
			})
		}
	}
	_ = asking.Wait() // Each answer has its own error.
	for _, l := range lookups {
		l.conclude(answers)
	}
}

// conclude sets the lookup's result. One key that blocks the target is enough, whatever became of the others.
func (l *lookup) conclude(answers map[candidate]*answer) {
	for _, c := range l.candidates {
		a := answers[c]
		if a.err == nil && a.found && a.block.Outlasts(l.at) && blockkey.Blocks(c.key, a.block.Value, l.target) {
			l.blockedBy = c.key
			l.err = nil
			return
		}
		l.err = cmp.Or(l.err, a.err)
	}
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
