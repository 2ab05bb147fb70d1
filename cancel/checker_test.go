package cancel

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/blockstore"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
)

func checkOf(prefix string, tags int, urgent bool) blockstore.Check {
	c := blockstore.Check{Urgent: urgent}
	for i := range tags {
		c.Targets = append(c.Targets, blockkey.Target{Tag: prefix + strconv.Itoa(i)})
	}
	return c
}

func TestAStepIsBoundedAndStarvesNeitherKindOfCheck(t *testing.T) {
	b := idleBucket(t, nil)
	b.mirror.isBehind.Store(true)
	b.ConfirmBlocks(t.Context(), []blockstore.Check{checkOf("old", 1000, false), checkOf("new", 1000, true)})
	s := b.checker.nextStep()
	urgent := 0
	for _, q := range s.questions {
		if q.check.Urgent {
			urgent++
		}
	}
	if len(s.keys) != stepKeys || urgent != urgentKeys {
		t.Errorf("a step has %d keys, of which %d are urgent", len(s.keys), urgent)
	}
}

// A server that is stopping has neither the block nor the intact key.
func TestNoBlockIsNoAnswerWithoutTheIntactKey(t *testing.T) {
	b := idleBucket(t, nil)
	b.mirror.isBehind.Store(true)
	b.finder.checkIntact = func(context.Context) error { return follow.ErrChanged }
	l := b.finder.plan(blockkey.Target{Tag: "a"}, time.Now())
	b.finder.confirm(t.Context(), []*lookup{l})
	if !errors.Is(l.err, follow.ErrChanged) && !errors.Is(l.err, context.DeadlineExceeded) {
		t.Errorf("the lookup ended with the error %v", l.err)
	}
}
