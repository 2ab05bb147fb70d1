package jetstream

import (
	"context"
	"fmt"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
)

const manifestToken = "manifest"

// Manifests are one partition's, in the order in which they were written.
type Manifests struct {
	js      natsjs.JetStream
	stream  pageStream
	subject string
}

// Filed is a stored manifest. Its Seq is zero if there is none.
type Filed struct {
	Seq  uint64
	Time int64
	Data []byte
}

// Describe names a manifest for people.
func (m Manifests) Describe(seq uint64) string {
	return fmt.Sprintf("the manifest at sequence %d of stream %s", seq, m.stream.name)
}

// Newest asks the leader.
func (m Manifests) Newest(ctx context.Context) (Filed, error) {
	return m.get(ctx, follow.Which{LastOn: m.subject})
}

// After returns the first that follows a sequence.
func (m Manifests) After(ctx context.Context, seq uint64) (Filed, error) {
	return m.get(ctx, follow.Which{NextOn: m.subject, Seq: seq + 1})
}

func (m Manifests) get(ctx context.Context, request follow.Which) (Filed, error) {
	stored, err := follow.Get(ctx, m.js, m.stream.name, request)
	return Filed{Seq: stored.Seq, Time: stored.Time.UnixNano(), Data: stored.Data}, err
}

// Append stores a manifest if the one at the sequence after is still the newest. After an error it
// may yet have been stored.
func (m Manifests) Append(ctx context.Context, after uint64, data []byte) (seq uint64, err error) {
	ctx, stop := context.WithTimeout(ctx, storeTimeout)
	defer stop()
	ack, err := m.js.Publish(ctx, m.subject, data, natsjs.WithExpectLastSequencePerSubject(after))
	if err != nil {
		return 0, fmt.Errorf("writing a manifest to stream %s: %w", m.stream.name, err)
	}
	return ack.Sequence, nil
}

// DropBefore removes those before a sequence.
func (m Manifests) DropBefore(ctx context.Context, seq uint64) error {
	return purgeBefore(ctx, m.stream, m.subject, seq)
}
