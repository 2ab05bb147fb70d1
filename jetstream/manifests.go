package jetstream

import (
	"context"
	"fmt"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/election"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
)

// Manifests gives access to one partition's manifests, in the order in which they were stored.
//
// Append is a compare-and-set, so any instance may write a checkpoint. Every read goes to the
// stream's leader. Manifests is safe for concurrent use.
//
// It is for the sidecar, and is not part of the public API.
type Manifests struct {
	js         natsjs.JetStream
	stream     natsjs.Stream
	streamName string
	subject    string
}

// Describe names the manifest at a sequence, for use in an error or a log line.
func (m Manifests) Describe(seq uint64) string {
	return fmt.Sprintf("the manifest at sequence %d of stream %s", seq, m.streamName)
}

// Newest returns the newest manifest. Its Seq is zero if there is none.
func (m Manifests) Newest(ctx context.Context) (streams.StoredManifest, error) {
	return m.get(ctx, follow.Query{LastOn: m.subject})
}

// After returns the first manifest after a sequence. Its Seq is zero if there is none.
func (m Manifests) After(ctx context.Context, seq uint64) (streams.StoredManifest, error) {
	return m.get(ctx, follow.Query{NextOn: m.subject, Seq: seq + 1})
}

func (m Manifests) get(ctx context.Context, query follow.Query) (streams.StoredManifest, error) {
	msg, err := follow.Get(ctx, m.js, m.streamName, query)
	return streams.StoredManifest{Seq: msg.Seq, Time: msg.Time.UnixNano(), Data: msg.Data}, err
}

// Append stores an encoded manifest and returns its sequence, provided that the manifest at the
// sequence after is still the newest. The manifest may have been stored even if Append returns an
// error.
func (m Manifests) Append(ctx context.Context, after uint64, data []byte) (seq uint64, err error) {
	ctx, stop := wait.Timeout(ctx, "writing "+m.subject, storeTimeout)
	defer stop()
	// A repeat of a manifest that is stored would be refused, as if a rival had won.
	ack, err := election.Once(ctx, m.js, m.streamName, func(ctx context.Context) (*natsjs.PubAck, error) {
		return m.js.Publish(ctx, m.subject, data, natsjs.WithExpectLastSequencePerSubject(after))
	})
	if err != nil {
		return 0, fmt.Errorf("writing a manifest to stream %s: %w", m.streamName, err)
	}
	return ack.Sequence, nil
}

// DropBefore removes the manifests before a sequence.
func (m Manifests) DropBefore(ctx context.Context, seq uint64) error {
	return purgeBefore(ctx, m.js, m.stream, m.subject, seq)
}
