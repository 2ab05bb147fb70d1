package deadstore

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/nats-delayer/delayer/internal/ops/embedded"
	"github.com/nats-delayer/delayer/internal/wire/deadletter"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture is a dead-letter stream on a server of its own.
type fixture struct {
	t      *testing.T
	config Config
}

// newFixture stores one dead letter for each target, with the sequences 1, 2, and so on.
func newFixture(t *testing.T, targets ...string) *fixture {
	server, err := embedded.Start(embedded.OnLoopback(t.TempDir()), slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(server.Stop)
	conn, err := nats.Connect(server.ClientURL())
	must(t, err)
	t.Cleanup(conn.Close)
	js, err := natsjs.New(conn)
	must(t, err)
	d, _ := names.New("", "")
	_, err = js.CreateStream(t.Context(), natsjs.StreamConfig{Name: d.DeadStream(), Subjects: []string{d.Dead(">")}})
	must(t, err)
	f := &fixture{t: t, config: Config{JetStream: js, Names: d, Timeout: time.Minute}}
	for _, target := range targets {
		f.add(target)
	}
	return f
}

// add stores a dead letter whose ID is its target.
func (f *fixture) add(target string) {
	packed := header.Pack(nats.Header{header.ID: {target}})
	cause := problem.Error{Code: problem.Undeliverable, Text: "why"}
	_, err := f.config.JetStream.PublishMsg(f.t.Context(), deadletter.Wrap(f.config.Names, target, packed, nil, cause))
	must(f.t, err)
}

func (f *fixture) open() *Store {
	store, err := Open(f.t.Context(), f.config)
	must(f.t, err)
	return store
}

// listFunc is Store.Oldest or Store.Newest.
type listFunc func(context.Context, string, uint64, int, func(Letter)) (bool, error)

func (f *fixture) expectPage(list listFunc, pattern string, from uint64, limit int, wantMore bool, want ...uint64) {
	f.t.Helper()
	var got []uint64
	more, err := list(f.t.Context(), pattern, from, limit, func(letter Letter) { got = append(got, letter.Seq) })
	must(f.t, err)
	if !slices.Equal(got, want) || more != wantMore {
		f.t.Errorf("%s from %d: got %v and more=%t, want %v and more=%t", pattern, from, got, more, want, wantMore)
	}
}

func (f *fixture) expectRemaining(want ...uint64) {
	f.t.Helper()
	f.expectPage(f.open().Oldest, ">", 0, 100, false, want...)
}

func TestPagesGoInBothDirectionsAcrossGaps(t *testing.T) {
	f := newFixture(t, "a", "b", "a", "a", "b", "b", "b", "b", "a", "b")
	store := f.open()
	must(t, store.Remove(t.Context(), 3))

	f.expectPage(store.Oldest, "a", 0, 2, true, 1, 4)
	f.expectPage(store.Oldest, "a", 1, 2, false, 4, 9)
	f.expectPage(store.Newest, "a", 0, 2, true, 9, 4)
	f.expectPage(store.Newest, "a", 9, 2, false, 4, 1)
	f.expectPage(store.Newest, ">", 99, 1, true, 10)
	f.expectPage(store.Newest, "c", 0, 2, false)
}

func TestRemoveAndPurgeDeleteOnlyWhatTheyAreGiven(t *testing.T) {
	f := newFixture(t, "a.x", "b", "a.y", "b")
	store := f.open()
	must(t, store.Remove(t.Context(), 2))
	if err := store.Remove(t.Context(), 2); !errors.Is(err, ErrNotFound) {
		t.Errorf("the second removal gave %v", err)
	}
	for _, want := range []int{2, 0} {
		if got, err := store.Purge(t.Context(), "a.*"); got != want || err != nil {
			t.Errorf("purged %d (%v), want %d", got, err, want)
		}
	}
	f.expectRemaining(4)
}

// fakeScheduler refuses the target "refused", and has a pending message with the ID "pending".
type fakeScheduler struct {
	schedule func(target string) error
}

func (fakeScheduler) Check(_ context.Context, msg *nats.Msg) (string, error) {
	if msg.Subject == "refused" {
		return "", errors.New("not allowed")
	}
	return msg.Header.Get(header.ID), nil
}

func (fakeScheduler) PendingDue(_ context.Context, _, id string) (time.Time, error) {
	if id == "pending" {
		return time.Now(), nil
	}
	return time.Time{}, nil
}

func (s fakeScheduler) Schedule(_ context.Context, msg *nats.Msg) error {
	return s.schedule(msg.Subject)
}

func TestALetterIsRemovedOnlyOnceItsRetryIsStored(t *testing.T) {
	f := newFixture(t, "a")
	store := f.open()
	letter, err := store.Get(t.Context(), 1)
	must(t, err)
	errFull := errors.New("the log is full")
	failing := fakeScheduler{schedule: func(string) error { return errFull }}
	if err := store.Retry(t.Context(), letter, deadletter.Repair{}, failing); !errors.Is(err, errFull) {
		t.Errorf("Retry gave %v", err)
	}
	_, err = store.RetryMatching(t.Context(), BulkRetry{Pattern: ">", TimeLimit: time.Minute}, failing)
	if !errors.Is(err, errFull) {
		t.Errorf("RetryMatching gave %v", err)
	}
	f.expectRemaining(1)

	working := fakeScheduler{schedule: func(string) error { return nil }}
	must(t, store.Retry(t.Context(), letter, deadletter.Repair{}, working))
	f.expectRemaining()
}

func TestABulkRetryKeepsWhatItCannotRetryAndRetriesNothingTwice(t *testing.T) {
	f := newFixture(t, "a", "refused", "pending", "b")
	// Each retry becomes a dead letter again at once.
	scheduler := fakeScheduler{schedule: func(target string) error {
		f.add(target)
		return nil
	}}
	bulk := BulkRetry{Pattern: ">", DryRun: true, TimeLimit: time.Minute}
	reply, err := f.open().RetryMatching(t.Context(), bulk, scheduler)
	must(t, err)
	if reply.Matched != 4 || reply.Done != 0 {
		t.Errorf("the dry run gave %+v", reply)
	}
	f.expectRemaining(1, 2, 3, 4)

	bulk.DryRun = false
	reply, err = f.open().RetryMatching(t.Context(), bulk, scheduler)
	must(t, err)
	if reply.Matched != 4 || reply.Done != 2 || reply.UpTo != 4 || reply.Next != "" || len(reply.Problems) != 2 {
		t.Fatalf("got %+v", reply)
	}
	if !strings.Contains(reply.Problems[0], "2 stays: not allowed") ||
		!strings.Contains(reply.Problems[1], "would replace") {
		t.Errorf("the problems are %q", reply.Problems)
	}
	f.expectRemaining(2, 3, 5, 6)
}
