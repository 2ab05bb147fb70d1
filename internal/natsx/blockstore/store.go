// Package blockstore reads and writes the blocks in the cancellation bucket. The sidecar and the
// client both use it. It asks only the bucket's leader and creates no consumer.
package blockstore

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

const (
	// Never is the expiry time of a revision that has no TTL.
	Never = math.MaxInt64

	// maxRevisions bounds the walk through one key's revisions. A bucket keeps far fewer.
	maxRevisions = 256
)

// Store is the blocks of one deployment. It has no state, and any goroutine may use it.
type Store struct {
	js natsjs.JetStream
	kv provision.Bucket
}

// New returns the store of a deployment. It does not contact the server.
func New(js natsjs.JetStream, d names.Deployment) Store {
	return Store{js: js, kv: provision.BucketNamed(js, d.CancelBucket())}
}

// Block is a key under "block." that is in the bucket.
type Block struct {
	// Key is the whole key, spelled as it is stored, such as block.tag.user.7.
	Key string
	// Value is the first blockkey.MaxValueBytes of the key's value.
	Value []byte
	// Seq and Since are the sequence and the time of the key's last revision.
	Seq   uint64
	Since time.Time
	// Expires is when the key leaves the bucket, by the broker's clock. It is zero if the key stays.
	Expires time.Time
}

// Outlasts reports whether the block is still in place at a time.
func (b Block) Outlasts(at time.Time) bool {
	return b.Expires.IsZero() || b.Expires.After(at)
}

// revision is one stored message of a key.
type revision struct {
	follow.StoredMessage
	isRemoval bool
	// isRollup is true if the server removed the key's earlier revisions when it stored this one.
	isRollup bool
	expiry   int64
}

func revisionOf(msg follow.StoredMessage) revision {
	headers, _ := nats.DecodeHeadersMsg(msg.Headers) // Headers that cannot be decoded count as none.
	return revision{
		StoredMessage: msg,
		isRemoval:     provision.IsRemoval(headers),
		isRollup:      IsRollup(headers),
		expiry:        ExpiryOf(headers, msg.Time.UnixNano()),
	}
}

// IsRollup reports whether a stored message made the server remove its key's earlier revisions.
func IsRollup(headers nats.Header) bool {
	return headers.Get(natsjs.MsgRollup) != ""
}

// ExpiryOf returns when a revision expires, given its headers and the time when it was stored. Both
// times are in Unix nanoseconds.
func ExpiryOf(headers nats.Header, stored int64) int64 {
	text := headers.Get(natsjs.MsgTTLHeader)
	// The server takes a bare number to be seconds, and drops any fraction of a second.
	if _, err := strconv.Atoi(text); err == nil {
		text += "s"
	}
	ttl, err := time.ParseDuration(text)
	ttl = ttl.Truncate(time.Second)
	if err != nil || ttl <= 0 || int64(ttl) >= Never-stored {
		return Never
	}
	return stored + int64(ttl)
}

// Get looks a key up as "nats kv get" does. If the key was deleted, found is false, and the block
// has only the Seq and the Value of the delete marker.
func (s Store) Get(ctx context.Context, key string) (_ Block, found bool, _ error) {
	revisions, err := s.decidingRevisions(ctx, key)
	if err != nil || len(revisions) == 0 {
		return Block{}, false, err
	}
	last := revisions[len(revisions)-1]
	value := slices.Clone(last.Data[:min(len(last.Data), blockkey.MaxValueBytes)])
	if last.isRemoval {
		return Block{Seq: last.Seq, Value: value}, false, nil
	}
	block := Block{Key: key, Value: value, Seq: last.Seq, Since: last.Time.UTC()}
	if end := endOf(revisions); end != Never {
		block.Expires = time.Unix(0, end).UTC()
	}
	return block, true, nil
}

// endOf returns when a key whose last revision is a put leaves the bucket. A TTL removes only its own
// revision, and the newest revision that is left then takes its place.
func endOf(revisions []revision) int64 {
	var end int64
	for _, r := range slices.Backward(revisions) {
		if r.expiry <= end {
			continue
		}
		if r.isRemoval {
			break
		}
		end = r.expiry
	}
	return end
}

// decidingRevisions returns the revisions that decide whether a key is in the bucket and for how
// long, oldest first. Usually that is only the last revision.
func (s Store) decidingRevisions(ctx context.Context, key string) ([]revision, error) {
	if !names.IsLiteral(key) {
		// The server would take the key for a filter, and answer with the last revision of another key.
		return s.revisionsBefore(ctx, key, math.MaxUint64)
	}
	msg, err := follow.Get(ctx, s.js, s.kv.Stream, follow.Query{LastOn: s.kv.Root + key})
	if err != nil || msg.Seq == 0 {
		return nil, err
	}
	last := revisionOf(msg)
	if last.isRemoval || last.isRollup || last.expiry == Never {
		return []revision{last}, nil
	}
	earlier, err := s.revisionsBefore(ctx, key, last.Seq)
	return append(earlier, last), err
}

// revisionsBefore returns a key's revisions whose sequence is below end, oldest first.
func (s Store) revisionsBefore(ctx context.Context, key string, end uint64) ([]revision, error) {
	var revisions []revision
	query := follow.Query{NextOn: s.kv.Root + key, Seq: 1}
	for range maxRevisions {
		msg, err := follow.Get(ctx, s.js, s.kv.Stream, query)
		if err != nil || msg.Seq == 0 || msg.Seq >= end {
			return revisions, err
		}
		if msg.Subject == query.NextOn {
			revisions = append(revisions, revisionOf(msg))
		}
		query.Seq = msg.Seq + 1
	}
	return revisions, nil
}

// Put writes a key as "nats kv put" does. With a ttl of zero, the key never expires. If the key is
// there already and would stay for longer, it still does.
func (s Store) Put(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	return s.publish(ctx, s.kv.PutMsg(key, value, ttl))
}

func (s Store) publish(ctx context.Context, msg *nats.Msg) error {
	_, err := s.js.PublishMsg(ctx, msg)
	if api.IsFull(err) {
		return fmt.Errorf(`bucket %s has no room (%w); lift blocks with "delayer unblock", `+
			"or raise --max-bytes or the limit of the bucket, the account or the server", s.kv.Name, err)
	}
	if err != nil {
		return fmt.Errorf("writing to bucket %s: %w", s.kv.Name, err)
	}
	return nil
}
