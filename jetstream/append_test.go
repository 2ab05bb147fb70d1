package jetstream

import (
	"errors"
	"log/slog"
	"testing"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/ops/embedded"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openLog(t *testing.T) *Log {
	t.Helper()
	quiet := slog.New(slog.DiscardHandler)
	server, err := embedded.Start(embedded.OnLoopback(t.TempDir()), quiet)
	check(t, err)
	t.Cleanup(server.Stop)
	conn, err := nats.Connect(server.ClientURL())
	check(t, err)
	t.Cleanup(conn.Close)
	js, err := natsjs.New(conn)
	check(t, err)
	deployment, err := names.New("", "")
	check(t, err)
	log, err := Open(t.Context(), js, Layout{Names: deployment, Subjects: []string{">"}}, quiet)
	check(t, err)
	return log
}

func streamOf(t *testing.T, log *Log) natsjs.Stream {
	t.Helper()
	stream, err := log.js.Stream(t.Context(), "DELAYER_LOG")
	check(t, err)
	return stream
}

func TestOnlyOneRecordTakesAPlace(t *testing.T) {
	log, ignore := openLog(t), func(error) {}
	log.Offer(0, 0, []byte("first"))
	log.Offer(0, 0, []byte("a rival's offer"))
	check(t, log.Append(t.Context(), 0, 0, []byte("a rival that insists"), ignore))
	check(t, log.Append(t.Context(), 0, 1, []byte("second"), ignore))

	for seq, want := range map[uint64]string{1: "first", 2: "second"} {
		if msg, err := streamOf(t, log).GetMsg(t.Context(), seq); err != nil || string(msg.Data) != want {
			t.Errorf("sequence %d is %+v (%v), want %q", seq, msg, err, want)
		}
	}
}

func TestAppendNoticesThatTheRecordBeforeItIsGone(t *testing.T) {
	log, ignore := openLog(t), func(error) {}
	check(t, log.Append(t.Context(), 0, 0, []byte("first"), ignore))
	check(t, streamOf(t, log).Purge(t.Context()))
	if err := log.Append(t.Context(), 0, 1, []byte("second"), ignore); !errors.Is(err, follow.ErrChanged) {
		t.Fatalf("got %v", err)
	}
}
