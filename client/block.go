package client

import (
	"context"
	"crypto/rand"
	"iter"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/blockstore"
	"github.com/nats-delayer/delayer/internal/wire/api"
)

// BlockOption changes what [Client.Block] and [Client.BlockTag] do.
type BlockOption interface{ setBlock(*api.BlockRequest) }

type blockFor time.Duration

func (d blockFor) setBlock(r *api.BlockRequest) { r.For = time.Duration(d).String() }

// For makes a block end by itself after a time, which is rounded up to whole seconds.
func For(lifetime time.Duration) BlockOption { return blockFor(lifetime) }

// BlockResult describes a block that was stored.
type BlockResult struct {
	// Key is the block's key in the bucket.
	Key string `json:"key"`
	// Expires is when the block ends. It is zero for a block that lasts until it is lifted.
	Expires time.Time `json:"expires,omitzero"`
	// Lifted has other spellings of the block, which were deleted so that they do not outlast it.
	Lifted []string `json:"lifted,omitempty"`
}

// Block describes one key under "block." in the bucket.
type Block struct {
	Key string `json:"key"`
	// Matches has what the key blocks. A key that was typed with no escapes can have several readings,
	// of which Matches has up to 16.
	Matches []BlockMatch `json:"matches,omitempty"`
	// Problem says why the key blocks nothing, and gives the fix. It is empty if there are Matches.
	Problem string `json:"problem,omitempty"`
	// Since is when the key was last put.
	Since time.Time `json:"since"`
	// Expires is as in [BlockResult].
	Expires time.Time `json:"expires,omitzero"`
}

// BlockMatch is a tag on every subject, or else an ID on one subject.
type BlockMatch struct {
	Tag     string `json:"tag,omitempty"`
	Subject string `json:"subject,omitempty"`
	ID      string `json:"id,omitempty"`
}

// Block cancels each message with this subject and ID that comes due while the block is in place,
// whenever it was scheduled. The ID of a series blocks all its runs, and a [RunID] blocks one.
//
// The block lasts until [Client.Unblock], or as long as [For] says. That replaces the time of any
// earlier block of the ID.
//
// If no sidecar answers, Block writes to the bucket itself, provided that the login may. It returns
// [ErrUnconfirmed] if a block with a time limit is stored, but an earlier block may outlast it.
func (c *Client) Block(ctx context.Context, subject, id string, options ...BlockOption) (BlockResult, error) {
	return c.block(ctx, subject, api.BlockRequest{ID: id}, options)
}

// BlockTag is like [Client.Block], for the messages with a tag on every subject.
func (c *Client) BlockTag(ctx context.Context, tag string, options ...BlockOption) (BlockResult, error) {
	return c.block(ctx, "", api.BlockRequest{Tag: tag}, options)
}

func (c *Client) block(
	ctx context.Context, subject string, request api.BlockRequest, options []BlockOption,
) (BlockResult, error) {
	request.RequestID = rand.Text()
	for _, option := range options {
		option.setBlock(&request)
	}
	change, err := blockstore.ParseBlock(c.names, subject, request)
	if err != nil {
		return BlockResult{}, invalid(err)
	}
	reply, err := (&blockCall[api.BlockRequest, api.BlockReply]{
		client:  c,
		verb:    api.Block,
		subject: subject,
		wait:    blockWait,
		isReply: func(reply api.BlockReply) bool { return reply.Result == api.Blocked },
		direct: func(ctx context.Context, store blockstore.Store) (api.BlockReply, error) {
			return store.Block(ctx, change, store.Spellings)
		},
	}).do(ctx, request)
	return BlockResult{Key: reply.Key, Expires: reply.Expires, Lifted: reply.Lifted}, err
}

// Unblock lifts the block of an ID on a subject, however its key is spelled. It returns the keys that
// it deleted, which are none if there was no such block. Messages that the block has cancelled stay
// cancelled. Like [Client.Block], it needs no sidecar.
func (c *Client) Unblock(ctx context.Context, subject, id string) (lifted []string, _ error) {
	return c.unblock(ctx, subject, api.UnblockRequest{ID: id})
}

// UnblockTag is like [Client.Unblock], for the block of a tag.
func (c *Client) UnblockTag(ctx context.Context, tag string) (lifted []string, _ error) {
	return c.unblock(ctx, "", api.UnblockRequest{Tag: tag})
}

// UnblockKey is like [Client.Unblock], but deletes one key as [Client.Blocks] spells it, even if the
// key blocks nothing.
func (c *Client) UnblockKey(ctx context.Context, key string) (lifted []string, _ error) {
	return c.unblock(ctx, "", api.UnblockRequest{Key: key})
}

func (c *Client) unblock(ctx context.Context, subject string, request api.UnblockRequest) ([]string, error) {
	request.RequestID = rand.Text()
	change, err := blockstore.ParseUnblock(c.names, subject, request)
	if err != nil {
		return nil, invalid(err)
	}
	reply, err := (&blockCall[api.UnblockRequest, api.UnblockReply]{
		client:  c,
		verb:    api.Unblock,
		subject: subject,
		wait:    unblockWait,
		isReply: func(reply api.UnblockReply) bool {
			return reply.Result == api.Unblocked || reply.Result == api.NotFound
		},
		direct: func(ctx context.Context, store blockstore.Store) (api.UnblockReply, error) {
			return store.Unblock(ctx, change, store.Spellings)
		},
	}).do(ctx, request)
	return reply.Lifted, err
}

// Blocks returns an iterator over the blocks, oldest first. It fetches one page at a time as the loop
// advances. If a request fails, the iterator yields the error and stops. Like [Client.Block], it needs
// no sidecar.
func (c *Client) Blocks(ctx context.Context) iter.Seq2[Block, error] {
	return func(yield func(Block, error) bool) {
		request := api.ListBlocksRequest{Limit: api.DefaultPage}
		for {
			page, err := c.BlocksPage(ctx, request)
			if err != nil {
				yield(Block{}, err)
				return
			}
			for _, info := range page.Blocks {
				if !yield(blockOf(info), nil) {
					return
				}
			}
			if page.Next == "" {
				return
			}
			// The first page is small, for a loop that stops early. The others are as large as allowed.
			request = api.ListBlocksRequest{Limit: api.MaxPage, After: page.Next}
		}
	}
}

// BlocksPage returns one page of the blocks.
//
// It is for the command, and is not part of the public API.
func (c *Client) BlocksPage(ctx context.Context, request api.ListBlocksRequest) (api.ListBlocksReply, error) {
	query, err := blockstore.ParseList(request)
	if err != nil {
		return api.ListBlocksReply{}, invalid(err)
	}
	return (&blockCall[api.ListBlocksRequest, api.ListBlocksReply]{
		client:  c,
		verb:    api.ListBlocks,
		wait:    listWait,
		isReply: func(reply api.ListBlocksReply) bool { return reply.Blocks != nil },
		direct: func(ctx context.Context, store blockstore.Store) (api.ListBlocksReply, error) {
			return store.Page(ctx, query, int(c.conn.MaxPayload()))
		},
	}).do(ctx, request)
}

func blockOf(info api.BlockInfo) Block {
	block := Block{Key: info.Key, Problem: info.Problem, Since: info.Since, Expires: info.Expires}
	for _, match := range info.Matches {
		block.Matches = append(block.Matches, BlockMatch(match))
	}
	return block
}
