// Package marker stores small facts that must outlive what they describe.
//
// A loss marker ([Loss]) outlives a KV bucket, and shows that the bucket once held something that
// matters. A stop note ([NoteStop]) outlives a sidecar, and tells people why the sidecar gave up.
// The level marker ([MarkLevel]) shows from which revision of the control bucket on the deployment has
// been at format level 2. The package only stores and reads these facts. Its callers decide what to do about them.
package marker

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// format is the version of the JSON that this package stores.
const format = 1

// Loss is a loss marker. It says that a bucket has held something, such as a block, whose loss
// would let the wrong messages be delivered. An instance calls Set when it first sees such a thing.
// An instance that finds the bucket empty calls IsSet, to tell a new bucket from a lost one.
//
// The marker is stored in the same stream as the checkpoints, so it lasts as long as the pending
// messages do. A Loss is safe for concurrent use. A nil Loss is never set.
type Loss struct {
	js      natsjs.JetStream
	stream  string
	subject string
	// stored is true once this instance's Set has succeeded.
	stored atomic.Bool
}

// OfBlocks returns the loss marker of the cancellation bucket.
func OfBlocks(js natsjs.JetStream, d names.Deployment) *Loss {
	return newLoss(js, d, "blocks")
}

// OfProcessors returns the loss marker of the control bucket, which stores the processors.
func OfProcessors(js natsjs.JetStream, d names.Deployment) *Loss {
	return newLoss(js, d, "processors")
}

func newLoss(js natsjs.JetStream, d names.Deployment, contents string) *Loss {
	// The token "witness" is part of the stored format.
	return &Loss{js: js, stream: d.IndexStream(), subject: d.Inner("witness", "index", contents)}
}

// IsSet reports whether any instance has called Set. Only the existence of the stored message
// counts, and its contents are ignored.
func (l *Loss) IsSet(ctx context.Context) (bool, error) {
	if l == nil {
		return false, nil
	}
	if l.stored.Load() {
		return true, nil
	}
	msg, err := follow.Get(ctx, l.js, l.stream, follow.Query{LastOn: l.subject})
	return msg.Seq > 0, err
}

// Set stores the marker, unless it is stored already.
func (l *Loss) Set(ctx context.Context) error {
	if l == nil || l.stored.Load() {
		return nil
	}
	value, _ := json.Marshal(map[string]int{"format": format}) // A number always encodes.
	_, err := l.js.Publish(ctx, l.subject, value,
		natsjs.WithExpectLastSequencePerSubject(0), natsjs.WithRetryAttempts(0))
	if err != nil && !provision.IsWriteConflict(err) {
		return fmt.Errorf("writing to stream %s: %w", l.stream, err)
	}
	l.stored.Store(true)
	return nil
}
