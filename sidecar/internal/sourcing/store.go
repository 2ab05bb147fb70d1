package sourcing

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
)

const (
	// ledgerKey is the key of the ledger in the control bucket.
	ledgerKey    = "sources"
	ledgerFormat = 1
)

// ErrConflict means that another instance has stored the ledger since it was read.
var ErrConflict = errors.New("another instance has changed the sources' ledger")

// Store keeps the ledger.
type Store interface {
	// Load returns the ledger's bytes, which are empty if there is none, and its revision.
	Load(ctx context.Context) (data []byte, revision uint64, _ error)
	// Save replaces the given revision, or fails with ErrConflict.
	Save(ctx context.Context, data []byte, revision uint64) (saved uint64, _ error)
}

// BucketStore is the Store in the control bucket.
type BucketStore struct {
	JetStream natsjs.JetStream
	Bucket    provision.Bucket
}

// Load implements Store.
func (s BucketStore) Load(ctx context.Context) (data []byte, revision uint64, _ error) {
	msg, err := follow.Get(ctx, s.JetStream, s.Bucket.Stream, follow.Query{LastOn: s.Bucket.Root + ledgerKey})
	return msg.Data, msg.Seq, err
}

// Save implements Store.
func (s BucketStore) Save(ctx context.Context, data []byte, revision uint64) (saved uint64, _ error) {
	ctx, stop := wait.Timeout(ctx, "saving the ledger", saveTimeout)
	defer stop()
	ack, err := s.JetStream.PublishMsg(ctx, s.Bucket.PutMsg(ledgerKey, data, 0),
		natsjs.WithExpectLastSequencePerSubject(revision), natsjs.WithRetryAttempts(0))
	if provision.IsWriteConflict(err) {
		return 0, ErrConflict
	}
	if errors.Is(err, nats.ErrMaxPayload) {
		return 0, fmt.Errorf("the sources' ledger has %d bytes; raise the server's max_payload, or use fewer sources", len(data))
	}
	if err != nil {
		return 0, fmt.Errorf("writing to stream %s: %w", s.Bucket.Stream, err)
	}
	return ack.Sequence, nil
}

// storedLedger is a ledger together with the form in which it was read.
type storedLedger struct {
	// ledger is nil if none is stored, or if what is stored is not a ledger.
	*ledger
	data     []byte
	revision uint64
}

func loadLedger(ctx context.Context, store Store, partitions int) (storedLedger, error) {
	data, revision, err := store.Load(ctx)
	if err != nil {
		return storedLedger{}, err
	}
	var l ledger
	err = json.Unmarshal(data, &l)
	if l.Format > ledgerFormat {
		return storedLedger{}, provision.Unusable("the key %q of the control bucket has format %d, and this delayer reads "+
			"up to %d; upgrade delayer", ledgerKey, l.Format, ledgerFormat)
	}
	stored := storedLedger{data: data, revision: revision}
	if err == nil && l.isWhole(partitions) {
		stored.ledger = &l
	}
	return stored, nil
}

// isWhole reports whether a ledger has all the parts that the rounds rely on.
func (l *ledger) isWhole(partitions int) bool {
	for _, o := range l.Origins {
		if o == nil {
			return false
		}
	}
	for _, wanted := range l.Sources {
		if wanted == nil || len(wanted.Takes) == 0 || l.origin(wanted.Stream) == nil {
			return false
		}
	}
	for _, p := range l.Readings {
		if p == nil || len(p.Marks) != partitions || l.origin(p.Source.Stream) == nil {
			return false
		}
	}
	return l.Format == ledgerFormat && len(l.Reached) == partitions
}

// save stores the ledger if it has changed.
func (s *storedLedger) save(ctx context.Context, store Store) error {
	data, _ := json.Marshal(s.ledger) // Strings and numbers always encode.
	if string(data) == string(s.data) {
		return nil
	}
	revision, err := store.Save(ctx, data, s.revision)
	if err == nil {
		s.data = data
		s.revision = revision
	}
	return err
}
