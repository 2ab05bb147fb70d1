package fleet

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/internal/wire/level"
)

// These are the formats of the plans that this version creates, and the newest that it reads. The format of
// the sidecars' plan is their format level. Consumer groups have no levels.
const (
	sidecarPlanFormat = int(level.Current)
	groupPlanFormat   = 1
)

// Store is the part of a KV bucket that holds one fleet's plan and heartbeats. It has no state of
// its own, so any goroutine may use it. An instance joins the fleet with NewMember. An operator's
// command calls Describe, Try or Apply, which need no running instance.
//
// Store is for the sidecar, and is not part of the public API.
type Store struct {
	js     natsjs.JetStream
	bucket provision.Bucket
	// keyPrefix comes before each key, because all consumer groups share one bucket.
	keyPrefix string
	// format is sidecarPlanFormat or groupPlanFormat.
	format int
}

// NewStore returns the store of a consumer group, or of the sidecars if group is "". It does no I/O.
//
// NewStore is for the sidecar, and is not part of the public API.
func NewStore(js natsjs.JetStream, bucket provision.Bucket, group string) Store {
	if group == "" {
		return Store{js: js, bucket: bucket, format: sidecarPlanFormat}
	}
	return Store{js: js, bucket: bucket, keyPrefix: group + ".", format: groupPlanFormat}
}

// isOutdated reports whether a plan belongs to sidecars of an earlier format level.
func (s Store) isOutdated(plan *assignment.Plan) bool { return plan.Format < s.format }

// counts reports whether the sender of a heartbeat can be a member. A sidecar of an earlier format level
// cannot, although it renews its lease until it notices that it has to stop.
func (s Store) counts(heartbeat assignment.Heartbeat) bool {
	return s.format != sidecarPlanFormat || heartbeat.Level >= level.Current
}

// subject returns the subject under which the bucket stores one of the fleet's keys.
func (s Store) subject(key string) string {
	return s.bucket.Root + s.keyPrefix + key
}

func (s Store) connected() bool {
	return s.js.Conn().IsConnected()
}

// get reads a key from the bucket's leader. A key that was deleted has a sequence, but no data.
func (s Store) get(ctx context.Context, key string) (follow.StoredMessage, error) {
	stored, err := follow.Get(ctx, s.js, s.bucket.Stream, follow.Query{LastOn: s.subject(key)})
	header, _ := nats.DecodeHeadersMsg(stored.Headers)
	if provision.IsRemoval(header) {
		stored.Data = nil
	}
	return stored, err
}

// Read returns the current plan, or [assignment.ErrNoPlan] if none is stored.
func (s Store) Read(ctx context.Context) (*assignment.Plan, error) {
	plan, _, err := s.readRevision(ctx)
	switch {
	case isBucketMissing(err):
		return nil, assignment.ErrNoPlan
	case err != nil:
		return nil, err
	case plan == nil:
		return nil, assignment.ErrNoPlan
	}
	return plan, nil
}

func isBucketMissing(err error) bool {
	var refusal *natsjs.APIError
	return errors.As(err, &refusal) && refusal.ErrorCode == natsjs.JSErrCodeStreamNotFound
}

// readRevision returns the plan and its key's revision. The plan is nil if none is stored.
func (s Store) readRevision(ctx context.Context) (*assignment.Plan, uint64, error) {
	stored, err := s.get(ctx, assignment.PlanKey)
	if err != nil || stored.Data == nil {
		return nil, stored.Seq, err
	}
	plan := &assignment.Plan{}
	err = json.Unmarshal(stored.Data, plan)
	// The format comes first: a newer plan may well fail to decode, and must not be deleted.
	if plan.Format > s.format {
		return nil, 0, provision.Unusable(
			"the assignment at %s has format %d, and this delayer reads up to %d; upgrade delayer",
			s.subject(assignment.PlanKey), plan.Format, s.format)
	}
	if err != nil || plan.Format < 1 || !plan.Valid() {
		return nil, 0, provision.Unusable(
			"the assignment at %s cannot be read; delete that key, and the instances will create a new assignment",
			s.subject(assignment.PlanKey))
	}
	return plan, stored.Seq, nil
}

// editFunc changes a copy of the stored plan, and returns the plan to store. It gets nil if no
// plan is stored, and may return nil to store nothing.
type editFunc func(*assignment.Plan) (*assignment.Plan, error)

// update reads the plan, edits it, and stores the result by compare-and-set. If another writer
// gets in first, update starts again, so edit may be called several times. If edit changes nothing,
// nothing is written. update returns the plan before and after, and the revision of the latter.
func (s Store) update(ctx context.Context, edit editFunc) (assignment.Outcome, uint64, error) {
	backoff := wait.Backoff{Min: 200 * time.Microsecond, Max: 50 * time.Millisecond}
	for {
		before, revision, err := s.readRevision(ctx)
		if err != nil {
			return assignment.Outcome{}, 0, err
		}
		after, err := s.nextVersion(before, edit)
		if err != nil {
			return assignment.Outcome{}, 0, err
		}
		outcome := assignment.Outcome{Before: before, After: after}
		value := encode(after)
		if after == nil || bytes.Equal(value, encode(before)) {
			return outcome, revision, nil
		}

		put := s.bucket.PutMsg(s.keyPrefix+assignment.PlanKey, value, 0)
		ack, err := s.js.PublishMsg(ctx, put,
			natsjs.WithExpectLastSequencePerSubject(revision), natsjs.WithRetryAttempts(0))
		if err == nil {
			return outcome, ack.Sequence, nil
		}
		if !provision.IsWriteConflict(err) || !backoff.Sleep(ctx) {
			return assignment.Outcome{}, 0, fmt.Errorf("storing the assignment in %s: %w", s.bucket.Stream, err)
		}
	}
}

// nextVersion edits a copy of a plan, which may be nil, and sets the result's version. A new plan gets
// the current format. A stored plan keeps its format unless the edit changes that.
func (s Store) nextVersion(before *assignment.Plan, edit editFunc) (*assignment.Plan, error) {
	var clone *assignment.Plan
	if before != nil {
		clone = before.Clone()
	}
	after, err := edit(clone)
	if err != nil || after == nil {
		return nil, err
	}
	after.Format = cmp.Or(after.Format, s.format)
	if before == nil || !sameAssignment(before, after) {
		after.Version++
	}
	return after, nil
}

// sameAssignment reports whether two plans agree on the count, the mapping, the members and the
// indexes that each member holds. The plans may differ in how far their handovers have come.
func sameAssignment(a, b *assignment.Plan) bool {
	sameCount := a.Count == b.Count && a.RequestedCount == b.RequestedCount && a.Fixed == b.Fixed
	sameMembers := slices.EqualFunc(a.Members, b.Members, func(x, y assignment.Member) bool {
		return x.ID == y.ID && slices.Equal(x.Held, y.Held)
	})
	return sameCount && a.Mapping == b.Mapping && sameMembers
}

func encode(plan *assignment.Plan) []byte {
	value, _ := json.Marshal(plan) // Strings and numbers always encode.
	return value
}

// putHeartbeat renews a member's lease, and returns the heartbeat's revision.
func (s Store) putHeartbeat(ctx context.Context, heartbeat assignment.Heartbeat) (uint64, error) {
	heartbeat.Format = heartbeatFormat
	value, _ := json.Marshal(heartbeat) // Strings and numbers always encode.
	put := s.bucket.PutMsg(s.keyPrefix+heartbeatPrefix+heartbeat.ID, value, heartbeatTTL)
	ack, err := s.js.PublishMsg(ctx, put, natsjs.WithRetryAttempts(0))
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}

// deleteHeartbeat ends a member's lease at once.
func (s Store) deleteHeartbeat(ctx context.Context, id string, conditions ...natsjs.PublishOpt) error {
	deletion := s.bucket.DeleteMsg(s.keyPrefix+heartbeatPrefix+id, heartbeatTTL)
	_, err := s.js.PublishMsg(ctx, deletion, append(conditions, natsjs.WithRetryAttempts(0))...)
	return err
}

// silentMembers lists the IDs of the plan's members whose leases have run out. It reads each
// heartbeat from the bucket, so it works in a command, which does not watch the heartbeats.
func (s Store) silentMembers(ctx context.Context, plan *assignment.Plan) ([]string, error) {
	stream, err := s.js.Stream(ctx, s.bucket.Stream)
	if err != nil {
		return nil, err
	}
	brokerNow := stream.CachedInfo().TimeStamp
	var silent []string
	for _, member := range plan.Members {
		heartbeat, err := s.get(ctx, heartbeatPrefix+member.ID)
		if err != nil {
			return nil, err
		}
		if heartbeat.Data == nil || brokerNow.Sub(heartbeat.Time) > leaseDuration {
			silent = append(silent, member.ID)
		}
	}
	return silent, nil
}
