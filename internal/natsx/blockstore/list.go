package blockstore

import (
	"context"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
)

// maxPageTime is how long List reads before it returns a short page. Each block takes at least two
// requests, and there can be any number of deleted keys between two blocks.
const maxPageTime = 2 * time.Second

// List returns up to limit blocks, in the order in which they were last put. after is 0 for the
// first page, and then the next of the page before. next is 0 on the last page. Any page may be short
// or empty. A block that is put again during the listing may appear twice.
func (s Store) List(ctx context.Context, after uint64, limit int) (blocks []Block, next uint64, err error) {
	started := time.Now()
	for len(blocks) < limit && time.Since(started) < maxPageTime {
		msg, err := follow.Get(ctx, s.js, s.kv.Stream, follow.Query{NextOn: s.kv.Root + "block.>", Seq: after + 1})
		if err != nil {
			return nil, 0, err
		}
		if msg.Seq == 0 {
			return blocks, 0, nil
		}
		after = msg.Seq
		if revisionOf(msg).isRemoval {
			continue
		}
		block, found, err := s.Get(ctx, strings.TrimPrefix(msg.Subject, s.kv.Root))
		if err != nil {
			return nil, 0, err
		}
		if found && block.Seq == msg.Seq {
			blocks = append(blocks, block)
		}
	}
	return blocks, after, nil
}
