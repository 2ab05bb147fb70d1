package stall

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/nats-delayer/delayer/internal/ops/embedded"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// testBoard is a board on a real connection, with a clock that the test moves.
type testBoard struct {
	*Board
	t    *testing.T
	time time.Time
	log  strings.Builder
}

func newTestBoard(t *testing.T) *testBoard {
	t.Helper()
	server, err := embedded.Start(embedded.OnLoopback(t.TempDir()), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Stop)
	conn, err := nats.Connect(server.ClientURL(), nats.Timeout(time.Minute))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	b := &testBoard{t: t, time: time.Now()}
	b.Board = NewBoard(conn, slog.New(slog.NewTextHandler(&b.log, nil)))
	b.now = func() time.Time { return b.time }
	return b
}

// fail notes a failure once a second, a number of times.
func (b *testBoard) fail(ctx context.Context, work Work, err error, times int) {
	for range times {
		b.time = b.time.Add(time.Second)
		work.Note(b.Attach(ctx), err)
	}
}

func (b *testBoard) require(when string, problems, warnings int) {
	b.t.Helper()
	if got, log := b.Problems(), b.log.String(); len(got) != problems || strings.Count(log, "\n") != warnings {
		b.t.Fatalf("%s: want %d problems and %d warnings, and got %q and:\n%s", when, problems, warnings, got, log)
	}
}

var reading = Work{Failure: "cannot read"}

func TestARefusalStallsWhenItRepeatsAndIsLoggedOnceAMinute(t *testing.T) {
	b := newTestBoard(t)
	b.fail(t.Context(), reading, natsjs.ErrMaximumConsumersLimit, 1)
	b.require("after one refusal", 0, 0)
	b.fail(t.Context(), reading, natsjs.ErrMaximumConsumersLimit, 59)
	b.require("after a minute", 1, 1)
	b.fail(t.Context(), reading, natsjs.ErrMaximumConsumersLimit, 2)
	b.require("in the second minute", 1, 2)
	reading.Note(b.Attach(t.Context()), nil)
	b.require("after a success", 0, 2)
}

func TestSilenceStallsOnlyIfItOutlastsAnElection(t *testing.T) {
	b := newTestBoard(t)
	b.fail(t.Context(), reading, context.DeadlineExceeded, 9)
	b.require("after 8 s", 0, 0)
	b.fail(t.Context(), reading, context.DeadlineExceeded, 2)
	b.require("after 10 s", 1, 1)
}

func TestPartitionsShareOneProblemWhichEndsWhenTheLastGivesUp(t *testing.T) {
	b := newTestBoard(t)
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	for partition := range 2 {
		b.fail(ctx, Work{Failure: "cannot write", Partition: partition}, natsjs.ErrMaximumConsumersLimit, 2)
	}
	b.require("with two partitions", 1, 1)
	b.Clear(Work{Failure: "cannot write"})
	b.require("with one partition", 1, 1)
	giveUp()
	b.require("with none", 0, 1)
}

func TestNeitherALostConnectionNorADecisionOfDelayersIsAStall(t *testing.T) {
	b := newTestBoard(t)
	for range 20 {
		b.time = b.time.Add(time.Second)
		reading.NoteRefusal(b.Attach(t.Context()), errors.New("another instance is behind"))
	}
	b.conn.Close()
	b.fail(t.Context(), reading, context.DeadlineExceeded, 20)
	b.require("at the end", 0, 0)
}

func TestAnErrorThatGivesItsOwnFixKeepsIt(t *testing.T) {
	err := fmt.Errorf("stream A: %w; do this", natsjs.ErrStreamNotFound)
	explained := Explain(t.Context(), err)
	if explained.Error() != err.Error() || !errors.Is(explained, natsjs.ErrStreamNotFound) {
		t.Fatalf("got %q", explained)
	}
}

func TestADeniedSubjectIsNamedAsAPermission(t *testing.T) {
	for subject, want := range map[string]string{
		"$JS.API.CONSUMER.CREATE.LOG.x7.a.b": "$JS.API.CONSUMER.CREATE.LOG.>",
		"$JS.hub.API.$KV.CONTROL.member.x7":  "$JS.hub.API.$KV.CONTROL.>",
		"$JS.API.STREAM.PURGE.LOG":           "$JS.API.STREAM.PURGE.LOG",
		"$JS.FC.LOG.x7.y":                    "$JS.FC.>",
		"_DELAYER.3.rec":                     "_DELAYER.>",
	} {
		if got := asPermission(subject); got != want {
			t.Errorf("%s: got %s, want %s", subject, got, want)
		}
	}
}
