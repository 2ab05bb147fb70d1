// Package deadstore reads, retries and removes the dead letters in a deployment's dead-letter
// stream. The delayer command, the service API and the dashboard all use it. It needs JetStream,
// but no running sidecar.
package deadstore

import (
	"context"
	"errors"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/deadletter"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// ErrNotFound means that there is no such dead letter. It may have been retried or purged.
var ErrNotFound = natsjs.ErrMsgNotFound

// Letter is a dead letter, with the sequence and the time at which the stream stored it.
type Letter struct {
	deadletter.Letter
	Seq  uint64
	Time time.Time
}

// Config says where the dead letters are.
type Config struct {
	JetStream natsjs.JetStream
	Names     names.Deployment
	// Timeout limits each request to the server. With zero, only the caller's context does.
	Timeout time.Duration
}

// Store is the dead-letter stream. It notes the stream's bounds when it is opened, so open a new
// Store for each command or request. One goroutine uses it at a time.
//
// A pattern in its methods is a valid subject pattern for the letters' targets, such as "orders.>".
type Store struct {
	stream  natsjs.Stream
	names   names.Deployment
	timeout time.Duration
	// opened is the stream's state as Open found it.
	opened natsjs.StreamState
}

// Open looks the stream up. It returns JetStream's error unchanged if the stream does not exist.
func Open(ctx context.Context, config Config) (*Store, error) {
	s := &Store{names: config.Names, timeout: config.Timeout}
	ctx, stop := s.withTimeout(ctx)
	defer stop()
	stream, err := config.JetStream.Stream(ctx, config.Names.DeadStream())
	if err != nil {
		return nil, err
	}
	s.stream = stream
	s.opened = stream.CachedInfo().State
	return s, nil
}

func (s *Store) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if s.timeout == 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, s.timeout)
}

// Count returns how many dead letters there were when the store was opened.
func (s *Store) Count() uint64 { return s.opened.Msgs }

// Get returns the dead letter at a sequence, or ErrNotFound.
func (s *Store) Get(ctx context.Context, seq uint64) (Letter, error) {
	return s.read(ctx, seq)
}

// firstFrom returns the first matching dead letter at or after a sequence, or ErrNotFound.
func (s *Store) firstFrom(ctx context.Context, pattern string, seq uint64) (Letter, error) {
	return s.read(ctx, seq, natsjs.WithGetMsgSubject(s.names.Dead(pattern)))
}

func (s *Store) read(ctx context.Context, seq uint64, options ...natsjs.GetMsgOpt) (Letter, error) {
	ctx, stop := s.withTimeout(ctx)
	defer stop()
	msg, err := s.stream.GetMsg(ctx, seq, options...)
	if err != nil {
		return Letter{}, err
	}
	letter := deadletter.Unwrap(s.names, msg.Subject, msg.Header, msg.Data)
	return Letter{Letter: letter, Seq: msg.Sequence, Time: msg.Time}, nil
}

// Oldest calls visit for up to limit matching dead letters after a sequence, oldest first, and
// reports whether more of them follow. It holds only one letter at a time, since bodies can be large.
func (s *Store) Oldest(ctx context.Context, pattern string, after uint64, limit int, visit func(Letter)) (bool, error) {
	for visited := 0; ; visited++ {
		letter, err := s.firstFrom(ctx, pattern, after+1)
		if errors.Is(err, ErrNotFound) {
			return false, nil
		}
		if err != nil {
			return false, err
		}
		if visited == limit {
			return true, nil
		}
		visit(letter)
		after = letter.Seq
	}
}

// Newest is like Oldest, but goes backwards from the letter before a sequence. If before is zero,
// it starts with the newest dead letter.
func (s *Store) Newest(ctx context.Context, pattern string, before uint64, limit int, visit func(Letter)) (bool, error) {
	if before == 0 || before > s.opened.LastSeq {
		before = s.opened.LastSeq + 1
	}
	for visited := 0; ; visited++ {
		letter, err := s.lastBefore(ctx, pattern, before)
		if errors.Is(err, ErrNotFound) {
			return false, nil
		}
		if err != nil {
			return false, err
		}
		if visited == limit {
			return true, nil
		}
		visit(letter)
		before = letter.Seq
	}
}

// lastBefore returns the last matching dead letter before the sequence end, or ErrNotFound.
//
// The server can only search forwards from a sequence. So lastBefore steps back, doubling the step,
// until it finds some match. Then it does a binary search between that match and the end.
func (s *Store) lastBefore(ctx context.Context, pattern string, end uint64) (Letter, error) {
	var last Letter
	found := false
	start := max(s.opened.FirstSeq, 1)
	for step := uint64(1); start < end; step *= 2 {
		from := end - min(step, end-start)
		if found {
			from = start + (end-start)/2
		}
		letter, err := s.firstFrom(ctx, pattern, from)
		switch {
		case err == nil && letter.Seq < end:
			last = letter
			found = true
			start = letter.Seq + 1
		case err == nil || errors.Is(err, ErrNotFound):
			end = from
		default:
			return Letter{}, err
		}
	}
	if !found {
		return Letter{}, ErrNotFound
	}
	return last, nil
}

// Remove deletes the dead letter at a sequence, or returns ErrNotFound.
func (s *Store) Remove(ctx context.Context, seq uint64) error {
	// The error of a failed delete does not tell a missing message from other causes, so read first.
	if _, err := s.Get(ctx, seq); err != nil {
		return err
	}
	return s.delete(ctx, seq)
}

func (s *Store) delete(ctx context.Context, seq uint64) error {
	ctx, stop := s.withTimeout(ctx)
	defer stop()
	return s.stream.DeleteMsg(ctx, seq)
}

// Purge deletes the matching dead letters, and returns how many there were. It deletes only those
// that it has counted, and leaves any that arrive meanwhile.
func (s *Store) Purge(ctx context.Context, pattern string) (int, error) {
	ctx, stop := s.withTimeout(ctx)
	defer stop()
	filter := s.names.Dead(pattern)
	info, err := s.stream.Info(ctx, natsjs.WithSubjectFilter(filter))
	if err != nil {
		return 0, err
	}
	count := 0
	for _, onSubject := range info.State.Subjects {
		count += int(onSubject)
	}
	if count == 0 {
		return 0, nil
	}
	err = s.stream.Purge(ctx, natsjs.WithPurgeSubject(filter), natsjs.WithPurgeSequence(info.State.LastSeq+1))
	if err != nil {
		return 0, err
	}
	return count, nil
}
