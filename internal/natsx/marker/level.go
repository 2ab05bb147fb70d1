package marker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// levelKey is the key of the level marker in the control bucket.
const levelKey = "level"

// levelMarker is the stored form of the level marker.
type levelMarker struct {
	Format int         `json:"format"`
	Level  level.Level `json:"level"`
}

// MarkLevel stores the level marker, unless it is stored already. It returns the marker's revision, and
// whether this call stored it. What an instance of level 1 writes to the bucket after that revision is
// to be ignored.
func MarkLevel(ctx context.Context, js natsjs.JetStream, d names.Deployment) (revision uint64, first bool, _ error) {
	revision, err := levelRevision(ctx, js, d)
	if err != nil || revision > 0 {
		return revision, false, err
	}

	bucket := provision.BucketNamed(js, d.ControlBucket())
	value, _ := json.Marshal(levelMarker{Format: format, Level: level.Current}) // Numbers always encode.
	ack, err := js.PublishMsg(ctx, bucket.PutMsg(levelKey, value, 0),
		natsjs.WithExpectLastSequencePerSubject(0), natsjs.WithRetryAttempts(0))
	if provision.IsWriteConflict(err) {
		return MarkLevel(ctx, js, d) // Another instance was first.
	}
	if err != nil {
		return 0, false, fmt.Errorf("writing to stream %s: %w", bucket.Stream, err)
	}
	return ack.Sequence, true, nil
}

// RefuseNewerLevel returns an error only if the level marker names a later level than this delayer reads. It writes
// nothing. It ignores a failure to read, since a new deployment has no bucket, and MarkLevel reads the marker again.
func RefuseNewerLevel(ctx context.Context, js natsjs.JetStream, d names.Deployment) error {
	if _, err := levelRevision(ctx, js, d); errors.Is(err, provision.ErrUnusable) {
		return err
	}
	return nil
}

// levelRevision returns the revision of the level marker, or 0 if there is none.
func levelRevision(ctx context.Context, js natsjs.JetStream, d names.Deployment) (uint64, error) {
	bucket := provision.BucketNamed(js, d.ControlBucket())
	msg, err := follow.Get(ctx, js, bucket.Stream, follow.Query{LastOn: bucket.Root + levelKey})
	if err != nil {
		return 0, err
	}
	var stored levelMarker
	_ = json.Unmarshal(msg.Data, &stored) // Apart from a later level, only the revision matters.
	if stored.Level > level.Current {
		return 0, provision.Unusable("the deployment is at format level %d, and this delayer reads up to %d; upgrade delayer",
			stored.Level, level.Current)
	}
	return msg.Seq, nil
}
