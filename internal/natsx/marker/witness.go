// Package marker keeps what a sidecar must know about a bucket after that is gone, and what people
// must know about a sidecar after it has stopped. It decides nothing.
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

const format = 1

// Witness says that a bucket has held something whose loss would let the wrong messages out. It is
// kept beside the checkpoints, so it lasts as long as those messages do. A nil Witness has seen nothing.
type Witness struct {
	js              natsjs.JetStream
	stream, subject string
	stored          atomic.Bool
}

// OfBlocks is the cancel bucket's.
func OfBlocks(js natsjs.JetStream, d names.Deployment) *Witness { return of(js, d, "blocks") }

// OfProcessors is the control bucket's.
func OfProcessors(js natsjs.JetStream, d names.Deployment) *Witness { return of(js, d, "processors") }

func of(js natsjs.JetStream, d names.Deployment, what string) *Witness {
	return &Witness{js: js, stream: d.IndexStream(), subject: d.Inner("witness", "index", what)}
}

// Saw reports whether any instance has called Note. It goes by the message being there, whatever it says.
func (w *Witness) Saw(ctx context.Context) (bool, error) {
	if w == nil || w.stored.Load() {
		return w != nil, nil
	}
	got, err := follow.Get(ctx, w.js, w.stream, follow.Which{LastOn: w.subject})
	return got.Seq > 0, err
}

// Note stores the witness, once.
func (w *Witness) Note(ctx context.Context) error {
	if w == nil || w.stored.Load() {
		return nil
	}
	value, _ := json.Marshal(map[string]int{"format": format}) // numbers always encode
	_, err := w.js.Publish(ctx, w.subject, value, natsjs.WithExpectLastSequencePerSubject(0), natsjs.WithRetryAttempts(0))
	if err != nil && !provision.IsOvertaken(err) {
		return fmt.Errorf("writing to stream %s: %w", w.stream, err)
	}
	w.stored.Store(true)
	return nil
}
