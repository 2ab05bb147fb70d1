package fleet

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
)

// PlanKey has a fleet's plan.
const PlanKey = "assignment"

const planFormat = 1

// ErrNoPlan means that no instance of the fleet has ever run.
var ErrNoPlan = errors.New("no assignment is stored")

// Store is where one fleet keeps its plan and its leases.
type Store struct {
	js     natsjs.JetStream
	kv     provision.Bucket
	prefix string
}

// NewStore does no I/O. A consumer group shares its bucket with others, and the sidecar has no group.
func NewStore(js natsjs.JetStream, kv provision.Bucket, group string) Store {
	if group != "" {
		group += "."
	}
	return Store{js, kv, group}
}

func (s Store) subject(key string) string { return s.kv.Root + s.prefix + key }

// get asks the bucket's leader. A key that was removed has a sequence, but no data.
func (s Store) get(ctx context.Context, key string) (follow.Gotten, error) {
	stored, err := follow.Get(ctx, s.js, s.kv.Stream, follow.Which{LastOn: s.subject(key)})
	if h, _ := nats.DecodeHeadersMsg(stored.Headers); provision.IsRemoval(h) {
		stored.Data = nil
	}
	return stored, err
}

// Read returns the plan as it is now.
func (s Store) Read(ctx context.Context) (*Plan, error) {
	plan, _, err := s.read(ctx)
	if err == nil && plan == nil || isBucketMissing(err) {
		return nil, ErrNoPlan
	}
	return plan, err
}

func isBucketMissing(err error) bool {
	var refusal *natsjs.APIError
	return errors.As(err, &refusal) && refusal.ErrorCode == natsjs.JSErrCodeStreamNotFound
}

func (s Store) read(ctx context.Context) (_ *Plan, revision uint64, _ error) {
	stored, err := s.get(ctx, PlanKey)
	if err != nil || stored.Data == nil {
		return nil, stored.Seq, err
	}
	plan := &Plan{}
	switch err := json.Unmarshal(stored.Data, plan); {
	case plan.Format > planFormat:
		return nil, 0, provision.Unusable("the assignment at %s has format %d, and this delayer reads up to %d; upgrade it", s.subject(PlanKey), plan.Format, planFormat)
	case err != nil || plan.Format < 1 || !plan.sound():
		return nil, 0, provision.Unusable("the assignment at %s cannot be read; delete that key, and the instances begin a new one", s.subject(PlanKey))
	}
	return plan, stored.Seq, nil
}

// update stores what change makes of a copy of the plan, or of nil if there is none. If another
// change gets in first, it starts again from that one.
func (s Store) update(ctx context.Context, change func(*Plan) (*Plan, error)) (before, after *Plan, revision uint64, err error) {
	for backoff := (wait.Backoff{Min: 200 * time.Microsecond, Max: 50 * time.Millisecond}); ; {
		if before, revision, err = s.read(ctx); err != nil {
			return nil, nil, 0, err
		}
		if after = nil; before != nil {
			after = before.clone()
		}
		if after, err = change(after); err != nil || after == nil {
			return before, after, revision, err
		}
		if after.Format = planFormat; before == nil || !after.sameSeating(before) {
			after.Version++
		}
		value := encode(after)
		if bytes.Equal(value, encode(before)) {
			return before, after, revision, nil
		}
		ack, err := s.js.PublishMsg(ctx, s.kv.Put(s.prefix+PlanKey, value, 0), natsjs.WithExpectLastSequencePerSubject(revision), natsjs.WithRetryAttempts(0))
		if err == nil {
			return before, after, ack.Sequence, nil
		}
		if !provision.IsOvertaken(err) || !backoff.Sleep(ctx) {
			return nil, nil, 0, fmt.Errorf("storing the assignment in %s: %w", s.kv.Stream, err)
		}
	}
}

func encode(p *Plan) []byte {
	value, _ := json.Marshal(p) // strings and numbers always encode
	return value
}
