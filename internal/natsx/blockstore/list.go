package blockstore

import (
	"context"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
)

// maxPageTime is how long List reads before it returns a short page. Each block takes at least two
// requests, and there can be any number of deleted keys between two blocks.
const maxPageTime = time.Second

// List returns up to limit blocks, in the order in which they were last put. after is 0 for the
// first page, and then the next of the page before. next is 0 on the last page. Any page may be short
// or empty. A block that is put again during the listing may appear twice.
func (s Store) List(ctx context.Context, after uint64, limit int) (blocks []Block, next uint64, err error) {
	filter := s.kv.Root + blockkey.Prefix + ">"
	started := time.Now()
	for time.Since(started) < maxPageTime {
		msg, err := follow.Get(ctx, s.js, s.kv.Stream, follow.Query{NextOn: filter, Seq: after + 1})
		if err != nil {
			return nil, 0, err
		}
		if msg.Seq == 0 {
			return blocks, 0, nil
		}
		if len(blocks) >= limit {
			break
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

// Page is like List, but describes the blocks as the API does. The page's JSON takes about maxBytes
// at most, unless it has only one block.
func (s Store) Page(ctx context.Context, query PageQuery, maxBytes int) (api.ListBlocksReply, error) {
	blocks, next, err := s.List(ctx, query.After, query.Limit)
	if err != nil {
		return api.ListBlocksReply{}, err
	}
	page := api.ListBlocksReply{Blocks: []api.BlockInfo{}}
	size := 0
	for i, block := range blocks {
		info := describe(block)
		encoded, _ := json.Marshal(info) // If this fails, so does encoding the reply.
		size += len(encoded) + len(",")
		if size > maxBytes && i > 0 {
			next = blocks[i-1].Seq
			break
		}
		page.Blocks = append(page.Blocks, info)
	}
	if next != 0 {
		page.Next = strconv.FormatUint(next, 10)
	}
	return page, nil
}

func describe(block Block) api.BlockInfo {
	info := api.BlockInfo{
		Key:     block.Key,
		Problem: blockkey.Mistake(block.Key),
		Since:   block.Since,
		Expires: block.Expires,
	}
	readings := blockkey.Readings(block.Key, block.Value)
	for _, target := range readings[:min(len(readings), api.MaxMatches)] {
		info.Matches = append(info.Matches, api.BlockMatch(target))
	}
	return info
}
