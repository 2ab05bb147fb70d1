package streamwatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/sidecar/internal/brokerclock"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/sidecar/internal/health"
)

// maxClockSkew is how far the clocks of the log's server and the bucket's server may differ.
const maxClockSkew = 2 * time.Second

// LostCancels puts back the cancels that the log has lost with its end, as in a power loss, as far as the
// bucket has their cancel records.
//
// Call Restore before a session starts its partitions. The cancels are then ahead of every claim in the log.
// Several instances may do that at once, because a cancel that is repeated changes nothing.
type LostCancels struct {
	JetStream natsjs.JetStream
	Names     names.Deployment
	Streams   checkpoint.Streams
	Bucket    *cancel.Bucket
	Clock     *brokerclock.Clock
	Damage    *health.Damage
}

// hole is a part of the log that is lost.
type hole struct {
	// before is the last message ahead of the hole. after is the first one behind it, or the zero value.
	before, after follow.StoredMessage
}

// Restore reports the loss and appends the cancels again, if the log lacks the bucket's newest cancel.
func (l *LostCancels) Restore(ctx context.Context) error {
	h, err := l.findHole(ctx)
	if h == nil {
		return err
	}
	outcome, err := l.restoreAll(ctx, h)
	if err != nil {
		return err
	}
	l.Damage.Report(fmt.Sprintf("stream %s has lost what it stored after %s, as in a power loss; %s; "+
		"publish again what was scheduled or moved since then, and set sync_interval: always in the server's config",
		l.Names.LogStream(), h.before.Time.UTC().Format(time.RFC3339Nano), outcome))
	return nil
}

// findHole returns nil if the log has the bucket's newest cancel, or had it until it was truncated.
func (l *LostCancels) findHole(ctx context.Context) (*hole, error) {
	logTime, partition, err := l.Bucket.NewestCancel(ctx, l.partitionOf)
	if logTime == 0 || partition < 0 || partition >= l.Streams.Log.Partitions() {
		return nil, err
	}
	covered, err := l.Streams.CoveredUpTo(ctx, partition)
	if err != nil || l.Clock.Shift(covered) >= logTime {
		return nil, err
	}

	isEarlier := func(stored time.Time) bool { return l.logTime(stored) < logTime }
	before, after, err := follow.Around(ctx, l.JetStream, l.Names.LogStream(), ">", isEarlier)
	hasCancel := after.Seq != 0 && l.logTime(after.Time) == logTime
	if err != nil || hasCancel || before.Seq == 0 {
		return nil, err
	}
	return &hole{before: before, after: after}, nil
}

func (l *LostCancels) partitionOf(subject string) int {
	return l.Names.Partition(subject, l.Streams.Log.Partitions())
}

func (l *LostCancels) logTime(stored time.Time) int64 { return l.Clock.Shift(stored.UnixNano()) }

// restoreAll appends the cancels that were in the hole, and says what came of that.
func (l *LostCancels) restoreAll(ctx context.Context, h *hole) (outcome string, _ error) {
	restored := 0
	for record, err := range l.Bucket.RecordsSince(ctx, h.before.Time.Add(-maxClockSkew)) {
		if err != nil {
			return "", err
		}
		at := record.Time.UnixNano()
		inHole := at > l.logTime(h.before.Time) && (h.after.Seq == 0 || at < l.logTime(h.after.Time))
		// A message that was scheduled in the hole is gone, and a new message may have its sequence.
		messageSurvived := record.Seq != 0 && record.Seq <= h.before.Seq
		if !inHole || !messageSurvived || record.Result != api.Cancelled {
			continue
		}

		entry, err := l.Streams.Log.Message(ctx, record.Seq)
		if err != nil {
			return "", err
		}
		id, isSameMessage := idToCancel(record, entry)
		if !isSameMessage {
			continue
		}

		subject := l.Streams.Log.SubjectFor(l.Names.Publish(record.Subject))
		again := &nats.Msg{Subject: subject, Header: nats.Header{header.Cancel: {id}}}
		_, err = l.JetStream.PublishMsg(ctx, again)
		// A full log can only be emptied by the partitions, so they must not wait for this.
		if refusal, refused := errors.AsType[*natsjs.APIError](err); refused {
			return fmt.Sprintf("it refuses the cancels that the bucket still has (%s), so cancel again", refusal.Description), nil
		}
		if err != nil {
			return "", err
		}
		restored++
	}
	return fmt.Sprintf("the cancels that the bucket still had (%d) apply again, and any others are lost", restored), nil
}

// idToCancel returns the ID by which a cancel is repeated. Where it can, it names the message by its sequence, so
// that the cancel cannot meet a message that was scheduled under the same ID after the loss.
//
// entry is what the log has at the record's sequence, or the zero value if that was truncated. It is another
// message if the server's clock went back in the power loss, so that the hole seems to begin later than it does.
func idToCancel(record cancel.Record, entry streams.LogMessage) (id string, isSameMessage bool) {
	bySequence := model.DefaultID(record.Seq)
	entryID := header.Trim(header.Get(entry.Header, header.ID))
	// Only a retry keeps a default ID.
	if entryID == "" || model.IsDefaultID(entryID) && !header.Has(entry.Header, header.Retry) {
		entryID = bySequence
	}
	if record.ID == entryID {
		return bySequence, true
	}

	// A message from a source may have its ID in another header, or in its body.
	isSourced := header.Has(entry.Header, header.StreamSource) || header.Has(entry.Header, header.Fetched)
	isUnknown := entry.Seq == 0 || entryID == bySequence && isSourced
	if seriesID, _, isRun := model.ParseRunID(record.ID); isRun {
		return record.ID, isUnknown || seriesID == entryID // The sequence would name the whole series.
	}
	return bySequence, isUnknown
}
