package cancel

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
)

// These are fractions of the bucket's limit.
const (
	// trimAbove is the usage above which the oldest cancel records are purged.
	trimAbove = 0.5
	// skipAbove is the usage above which no cancel record is written.
	skipAbove = 0.75
	// maxGrant is how much an instance writes before it measures again. Several instances write at
	// once, so it is a small part of what lies above skipAbove.
	maxGrant = 1.0 / 32
)

const (
	// grantLife is how long a measurement is trusted. The limit can be changed at any time.
	grantLife = time.Second
	// roomInterval is how often the usage is measured while no cancel record is written.
	roomInterval = 5 * time.Second
	// trimTimeout bounds one round of purging. A purge that the login may not make is never answered.
	trimTimeout = 30 * time.Second
	// scarceBytes is how much the bucket may hold while the account or the server is short of room.
	scarceBytes = 1 << 20
	// storedOverheadBytes is about what the server adds to a message's size when it stores it.
	storedOverheadBytes = 48

	// dropShownFor is how long the status shows that a cancel record was dropped.
	dropShownFor = 15 * time.Second
	// warningInterval is the shortest time between two warnings of one kind.
	warningInterval = 10 * time.Minute
)

// room keeps the cancel records from taking the room that blocks need.
//
// The server does not say how much of a stream each kind of key takes. So room goes by the usage of the
// whole bucket, and the cancel records get less as the blocks grow.
//
// run has a goroutine of its own, and any goroutine may call the other methods.
type room struct {
	js     natsjs.JetStream
	kv     provision.Bucket
	logger *slog.Logger
	// scarce reports whether the account or the server is short of room.
	scarce func() bool
	// crowded has run measure at once.
	crowded wait.Signal

	// granting guards the next three fields, and is held while the bucket is measured. grant is the
	// fraction of the limit that may still be written.
	granting  *semaphore.Weighted
	granted   usage
	grantedAt time.Time
	grant     float64
	// wasRefused has admit measure again.
	wasRefused atomic.Bool

	dropWarning, fullWarning rate.Sometimes

	mu sync.Mutex
	// dropped says why a cancel record was dropped at droppedAt.
	dropped   string
	droppedAt time.Time
	// nearlyFull is empty unless the bucket is near its limit.
	nearlyFull string
}

func newRoom(js natsjs.JetStream, kv provision.Bucket, scarce func() bool, logger *slog.Logger) *room {
	if scarce == nil {
		scarce = func() bool { return false }
	}
	return &room{
		js:          js,
		kv:          kv,
		logger:      logger,
		scarce:      scarce,
		granting:    semaphore.NewWeighted(1),
		crowded:     wait.NewSignal(),
		dropWarning: rate.Sometimes{Interval: warningInterval},
		fullWarning: rate.Sometimes{Interval: warningInterval},
	}
}

// usage is one measurement of the bucket. A limit of zero or less is no limit.
type usage struct {
	bytes, messages       uint64
	maxBytes, maxMessages int64
}

func usageOf(info *natsjs.StreamInfo) usage {
	return usage{
		bytes:       info.State.Bytes,
		messages:    info.State.Msgs,
		maxBytes:    info.Config.MaxBytes,
		maxMessages: info.Config.MaxMsgs,
	}
}

// fractionOf returns how much of the tighter limit an amount takes.
func (u usage) fractionOf(bytes, messages uint64) float64 {
	fraction := 0.0
	if u.maxBytes > 0 {
		fraction = float64(bytes) / float64(u.maxBytes)
	}
	if u.maxMessages > 0 {
		fraction = max(fraction, float64(messages)/float64(u.maxMessages))
	}
	return fraction
}

func (u usage) fraction() float64 { return u.fractionOf(u.bytes, u.messages) }

// admit returns how many of the cancel records may be written now, counted from the first. If that is
// zero, they are all to be dropped.
func (r *room) admit(ctx context.Context, records []*nats.Msg) (count int, _ error) {
	if r.scarce() {
		r.drop(r.noSharedRoom())
		return 0, nil
	}
	if err := r.granting.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer r.granting.Release(1)
	if r.wasRefused.Swap(false) {
		r.grant = 0
	}
	if r.grant <= 0 || time.Since(r.grantedAt) > grantLife {
		if err := r.renewGrant(ctx); err != nil {
			return 0, err
		}
	}
	for count < len(records) && r.grant > 0 {
		r.grant -= r.granted.fractionOf(uint64(records[count].Size()+storedOverheadBytes), 1)
		count++
	}
	if count == 0 {
		r.drop(r.noOwnRoom())
	}
	return count, nil
}

func (r *room) renewGrant(ctx context.Context) error {
	ctx, stop := context.WithTimeout(ctx, putTimeout)
	defer stop()
	info, err := follow.Info(ctx, r.js, r.kv.Stream)
	if err != nil {
		return err
	}
	r.granted = usageOf(info)
	r.grantedAt = time.Now()
	r.grant = min(skipAbove-r.granted.fraction(), maxGrant)
	if r.granted.fraction() > trimAbove {
		r.crowded.Raise()
	}
	return nil
}

// refused notes that the server has refused a cancel record.
func (r *room) refused(cause error) {
	r.wasRefused.Store(true)
	r.drop(fmt.Sprintf(`bucket %s refuses them (%v); run "delayer doctor" for the fix`, r.kv.Name, cause))
}

func (r *room) noOwnRoom() string {
	return fmt.Sprintf("they may fill only half of bucket %s; "+
		"raise --max-bytes or the bucket's max_bytes, or shorten --history", r.kv.Name)
}

func (r *room) noSharedRoom() string {
	return "the account's or the server's storage is full; raise that limit"
}

// drop notes that cancel records were skipped or purged.
func (r *room) drop(reason string) {
	const what = "cancel records are being dropped, though the cancels apply"
	r.dropWarning.Do(func() { r.logger.Warn(what, "because", reason) })
	r.mu.Lock()
	defer r.mu.Unlock()
	r.dropped = what + ": " + reason
	r.droppedAt = time.Now()
}

func (r *room) problems() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var problems []string
	if time.Since(r.droppedAt) < dropShownFor {
		problems = append(problems, r.dropped)
	}
	if r.nearlyFull != "" {
		problems = append(problems, r.nearlyFull)
	}
	return problems
}

// run purges the oldest cancel records whenever they take too much room, until the context ends.
func (r *room) run(ctx context.Context) {
	ticker := time.NewTicker(roomInterval)
	defer ticker.Stop()
	for {
		if err := r.trim(ctx); err != nil {
			r.logger.Debug("the oldest cancel records were not purged", "bucket", r.kv.Name, "error", err)
			wait.Sleep(ctx, roomInterval)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-r.crowded:
		}
	}
}

// trim purges the oldest cancel records, until the bucket has room again or has none left.
func (r *room) trim(ctx context.Context) error {
	ctx, stop := context.WithTimeout(ctx, trimTimeout)
	defer stop()
	records := r.kv.Root + recordPrefix + ">"
	for {
		stream, err := r.js.Stream(ctx, r.kv.Stream)
		if err != nil {
			return err
		}
		info := stream.CachedInfo()
		now := usageOf(info)
		r.noteUsage(now)

		var reason string
		switch {
		case now.fraction() > trimAbove:
			reason = r.noOwnRoom()
		case now.bytes > scarceBytes && r.scarce():
			reason = r.noSharedRoom()
		default:
			return nil
		}
		oldest, err := follow.Get(ctx, r.js, r.kv.Stream, follow.Query{NextOn: records, Seq: 1})
		if err != nil || oldest.Seq == 0 {
			return err
		}
		// This is the oldest quarter, as far as the sequences tell.
		before := oldest.Seq + (max(info.State.LastSeq, oldest.Seq)-oldest.Seq)/4 + 1
		if err := stream.Purge(ctx, natsjs.WithPurgeSubject(records), natsjs.WithPurgeSequence(before)); err != nil {
			return err
		}
		r.drop(reason)
	}
}

// noteUsage sets or clears the problem that the bucket is nearly full.
func (r *room) noteUsage(now usage) {
	var problem string
	if provision.IsNearLimit(now.bytes, now.maxBytes) || provision.IsNearLimit(now.messages, now.maxMessages) {
		problem = fmt.Sprintf("bucket %s is nearly full, and a full bucket refuses new blocks; raise --max-bytes or the "+
			`bucket's max_bytes, lift blocks with "delayer unblock", or let the sidecar purge stream %s of cancel records`,
			r.kv.Name, r.kv.Stream)
		r.fullWarning.Do(func() { r.logger.Warn(problem) })
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.nearlyFull = problem
}
