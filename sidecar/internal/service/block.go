package service

import (
	"context"
	"time"

	"github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/internal/natsx/blockstore"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// listConfirmTimeout is how long a list of blocks waits for the bucket's leader to be confirmed. The
// refusal has to come before the client stops waiting, and reads the bucket itself.
const listConfirmTimeout = 1500 * time.Millisecond

// blocks handles the requests about blocks. They concern only the bucket, and no partition. It has no
// state of its own, and each request calls it on its own goroutine.
type blocks struct {
	names         names.Deployment
	store         blockstore.Store
	bucket        *cancel.Bucket
	leaders       *leaders
	validate      *validator
	maxReplyBytes func() int
}

func newBlocks(c Config, leaders *leaders, validate *validator, maxReplyBytes func() int) *blocks {
	return &blocks{
		names:         c.Names,
		store:         blockstore.New(c.JetStream, c.Names),
		bucket:        c.Bucket,
		leaders:       leaders,
		validate:      validate,
		maxReplyBytes: maxReplyBytes,
	}
}

func (b *blocks) block(ctx context.Context, target string, r api.BlockRequest) (api.BlockReply, error) {
	change, err := blockstore.ParseBlock(b.names, target, r)
	if err != nil {
		return api.BlockReply{}, err
	}
	if target != "" {
		if err := b.validate.checkCaptured(target); err != nil {
			return api.BlockReply{}, err
		}
	}
	return b.store.Block(ctx, change, b.bucket.Spellings)
}

func (b *blocks) unblock(ctx context.Context, target string, r api.UnblockRequest) (api.UnblockReply, error) {
	change, err := blockstore.ParseUnblock(b.names, target, r)
	if err != nil {
		return api.UnblockReply{}, err
	}
	return b.store.Unblock(ctx, change, b.bucket.Spellings)
}

func (b *blocks) list(ctx context.Context, _ string, r api.ListBlocksRequest) (api.ListBlocksReply, error) {
	query, err := blockstore.ParseList(r)
	if err != nil {
		return api.ListBlocksReply{}, err
	}
	confirming, stop := context.WithTimeout(ctx, listConfirmTimeout)
	defer stop()
	if err := b.leaders.confirmBucket(confirming); err != nil {
		return api.ListBlocksReply{}, err
	}
	return b.store.Page(ctx, query, b.maxReplyBytes())
}
