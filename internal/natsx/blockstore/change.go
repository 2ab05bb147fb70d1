package blockstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

const (
	// markerTTL is how long the marker of a lifted block stays in the bucket, for those who watch it.
	markerTTL = 5 * time.Minute

	// errCodeNoTTLs is JetStream's error for a TTL in a bucket that was created by hand, and that no
	// sidecar has opened yet.
	errCodeNoTTLs natsjs.ErrorCode = 10166
)

// Speller returns keys among which is every key in the bucket that blocks a target.
type Speller func(ctx context.Context, target blockkey.Target) ([]string, error)

// Block makes a change that ParseBlock returned. The new block takes the place of whatever blocked
// the target before, so it ends after its own time, or never.
func (s Store) Block(ctx context.Context, c Change, spellings Speller) (reply api.BlockReply, err error) {
	var lifted []string
	for _, c.Target = range c.Target.Meanings() {
		reply, err = s.blockTarget(ctx, c, spellings)
		if err != nil {
			return api.BlockReply{}, err
		}
		lifted = append(lifted, reply.Lifted...)
	}
	reply.Lifted = lifted
	return reply, nil
}

func (s Store) blockTarget(ctx context.Context, c Change, spellings Speller) (api.BlockReply, error) {
	key := c.Target.Key()
	reply := api.BlockReply{Result: api.Blocked, Key: key}
	err := s.publishOnce(ctx, s.kv.PutMsg(key, []byte(blockkey.ExactValue), c.For), c, "put")
	if hasNoTTLs(err) {
		err = fmt.Errorf(`%w; run "delayer serve" once to allow them, or block with no time limit`, err)
	}
	if err != nil {
		return api.BlockReply{}, err
	}
	if c.For == 0 {
		return reply, nil
	}

	reply.Expires = time.Now().Add(c.For).UTC()
	reply.Lifted, err = s.liftEarlier(ctx, c, spellings)
	if err != nil {
		cause := cmp.Or(context.Cause(ctx), err)
		return api.BlockReply{}, &api.Error{Status: api.Unconfirmed, Code: "unconfirmed", Text: fmt.Sprintf(
			"the block %s is stored, but an earlier block of the %s may outlast it; try again: %v", key, c.Target, cause)}
	}
	return reply, nil
}

// liftEarlier removes what would still block a target when its new block has expired: the key's
// earlier revisions, and the other spellings. It returns those spellings.
func (s Store) liftEarlier(ctx context.Context, c Change, spellings Speller) ([]string, error) {
	// The block is put a second time, as a rollup. If the first put were the rollup, it could remove
	// just one revision. The server would then for a moment count neither revision as pending for a
	// mirror that had not read them, and a barrier could pass without the block.
	key := c.Target.Key()
	rollup := s.kv.PutMsg(key, []byte(blockkey.ExactValue), c.For)
	rollup.Header.Set(natsjs.MsgRollup, natsjs.MsgRollupSubject)
	if err := s.publishOnce(ctx, rollup, c, "rollup"); err != nil {
		return nil, err
	}
	keys, err := spellings(ctx, c.Target)
	if err != nil {
		return nil, err
	}
	return s.lift(ctx, c, slices.DeleteFunc(keys, func(other string) bool { return other == key }))
}

// Unblock makes a change that ParseUnblock returned.
func (s Store) Unblock(ctx context.Context, c Change, spellings Speller) (api.UnblockReply, error) {
	var lifted []string
	for _, c.Target = range c.Target.Meanings() {
		keys, err := s.unblockTarget(ctx, c, spellings)
		if err != nil {
			return api.UnblockReply{}, err
		}
		lifted = append(lifted, keys...)
	}
	if len(lifted) == 0 {
		return api.UnblockReply{Result: api.NotFound}, nil
	}
	return api.UnblockReply{Result: api.Unblocked, Lifted: lifted}, nil
}

func (s Store) unblockTarget(ctx context.Context, c Change, spellings Speller) (lifted []string, _ error) {
	if c.Key != "" {
		return s.lift(ctx, c, []string{c.Key})
	}
	keys, err := spellings(ctx, c.Target)
	if err != nil {
		return nil, err
	}
	return s.lift(ctx, c, append(keys, c.Target.Key()))
}

// lift purges those of the keys that the change is about, and returns the ones that were in the
// bucket.
func (s Store) lift(ctx context.Context, c Change, keys []string) (lifted []string, _ error) {
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		block, found, err := s.Get(ctx, key)
		if err != nil {
			return nil, err
		}
		if key != c.Key && !blockkey.Blocks(key, block.Value, c.Target) {
			continue
		}
		// A deleted key is purged too, because a delete marker that expires brings the block back. The
		// target's own key is always purged, so that a late repeat of the request is a duplicate, and
		// cannot lift a newer block.
		if block.Seq == 0 && key != c.Target.Key() {
			continue
		}
		if err := s.purge(ctx, c, key, found); err != nil {
			return nil, err
		}
		if found || c.RequestID != "" && string(block.Value) == c.RequestID {
			lifted = append(lifted, key)
		}
	}
	return lifted, nil
}

// purge removes a key with all its revisions. If the key was in the bucket, the marker has the
// request's ID as its value, so that a repeat of the request gets the same answer.
func (s Store) purge(ctx context.Context, c Change, key string, wasThere bool) error {
	marker := s.kv.DeleteMsg(key, markerTTL)
	if wasThere {
		marker.Data = []byte(c.RequestID)
	}
	if names.IsLiteral(key) {
		marker.Header.Set(natsjs.MsgRollup, natsjs.MsgRollupSubject)
		err := s.publishOnce(ctx, marker, c, "purge")
		if api.IsFull(err) {
			return s.purgeWithoutMarker(ctx, key)
		}
		if !hasNoTTLs(err) {
			return err
		}
	}
	// A rollup of a key with a wildcard would purge every key that it matches. So such a key gets a
	// plain marker that stays.
	marker.Header.Del(natsjs.MsgTTLHeader)
	return s.publishOnce(ctx, marker, c, "delete")
}

// purgeWithoutMarker removes a literal key from a bucket that has no room for a marker.
func (s Store) purgeWithoutMarker(ctx context.Context, key string) error {
	stream, err := s.js.Stream(ctx, s.kv.Stream)
	if err == nil {
		err = stream.Purge(ctx, natsjs.WithPurgeSubject(s.kv.Root+key))
	}
	if err != nil {
		return fmt.Errorf("bucket %s has no room to mark %s as lifted, and purging the key failed (%w); "+
			"allow this login to purge stream %s, or raise the limit", s.kv.Name, key, err, s.kv.Stream)
	}
	return nil
}

// publishOnce writes one step of a change, unless the same request has written that step before.
func (s Store) publishOnce(ctx context.Context, msg *nats.Msg, c Change, step string) error {
	if c.RequestID != "" {
		if msg.Header == nil {
			msg.Header = nats.Header{}
		}
		// The subject is cut down to the key, because what precedes the key depends on the connection.
		_, key, _ := strings.Cut(msg.Subject, s.kv.Root)
		msg.Header.Set(header.MsgID, c.RequestID+" "+step+" "+key)
	}
	return s.publish(ctx, msg)
}

func hasNoTTLs(err error) bool {
	var refusal *natsjs.APIError
	return errors.As(err, &refusal) && refusal.ErrorCode == errCodeNoTTLs
}
