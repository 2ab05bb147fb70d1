package cancel

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
)

func TestAConsumerGoesOnOnlyInTheStreamThatWasRead(t *testing.T) {
	b := idleBucket(t, nil)
	ctx, r := t.Context(), b.reader
	for _, key := range []string{"block.tag.a", "block.tag.b", "block.tag.c"} {
		require(t, b.store.Put(ctx, key, nil, 0))
	}
	require(t, r.verify(ctx, 0))
	created := r.progress.created
	second, _, err := b.store.Get(ctx, "block.tag.b")
	require(t, err)
	at := second.Since.UnixNano()

	for name, c := range map[string]struct {
		read      progress
		wantStart uint64
	}{
		"unchanged":            {progress{created: created, seq: 2, time: at}, 3},
		"restored":             {progress{created: created.Add(-time.Hour), seq: 2, time: at}, 1},
		"cut off":              {progress{created: created, seq: 9, time: at + int64(time.Hour)}, 1},
		"cut off, then filled": {progress{created: created, seq: 3, time: at}, 1},
	} {
		r.progress = c.read
		if err := r.verify(ctx, 0); !errors.Is(err, errRewritten) {
			require(t, err)
		}
		if start, _ := r.nextConsumer(); start != c.wantStart {
			t.Errorf("%s: the next consumer starts at %d, want %d", name, start, c.wantStart)
		}
	}
}

func TestAConsumerHasNoFilterOnlyAmongManyBlocks(t *testing.T) {
	b := idleBucket(t, nil)
	for name, c := range map[string]struct {
		beganUnfiltered                        bool
		blocks, records                        uint64
		wantReplaced, wantFilters, wantReloads bool
	}{
		"many blocks":          {beganUnfiltered: true, blocks: manyBlocks + 1, records: 2 * freeOthers},
		"many blocks came":     {blocks: manyBlocks + 1},
		"few blocks":           {blocks: 10, wantFilters: true},
		"few blocks after all": {beganUnfiltered: true, blocks: 10, records: 10, wantReplaced: true, wantFilters: true},
		"cancel records": {
			beganUnfiltered: true, blocks: 10, records: 2 * freeOthers,
			wantReplaced: true, wantFilters: true, wantReloads: true,
		},
	} {
		replaced := false
		r := &reader{kv: b.kv, mirror: b.mirror, barriers: b.barriers, nextUnfiltered: c.beganUnfiltered}
		r.replace = func() { replaced = true }
		r.nextConsumer()
		total := c.blocks + c.records
		for seq := uint64(1); seq <= total; seq++ {
			key := "block.tag.a"
			if seq > c.blocks {
				key = recordKey("s", strconv.FormatUint(seq, 10))
			}
			r.onMessage(follow.Message{Msg: &nats.Msg{Subject: b.kv.Root + key}, Seq: seq, Pending: total - seq})
		}
		start, filters := r.nextConsumer()
		if replaced != c.wantReplaced || (filters != nil) != c.wantFilters || (start == 1) != c.wantReloads {
			t.Errorf("%s: replaced: %v; the next consumer starts at %d with the filters %v", name, replaced, start, filters)
		}
	}
}
