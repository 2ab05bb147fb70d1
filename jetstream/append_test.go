package jetstream

import (
	"errors"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// openLog returns a new log on a server of its own, and the log's stream.
func openLog(t *testing.T) (*Log, natsjs.Stream) {
	t.Helper()
	js := startServer(t)
	deployment, err := names.New("", "")
	must(t, err)
	log, _, _, err := OpenStreams(t.Context(), js, streams.Layout{Names: deployment, Subjects: []string{">"}}, quiet)
	must(t, err)
	stream, err := js.Stream(t.Context(), "DELAYER_LOG")
	must(t, err)
	return log, stream
}

func ignoreError(error) {}

func TestOnlyOneRecordTakesAPlace(t *testing.T) {
	log, stream := openLog(t)
	log.AppendNoAck(0, 0, []byte("first"))
	log.AppendNoAck(0, 0, []byte("a rival's record, without an ack"))
	must(t, log.AppendWithAck(t.Context(), 0, 0, []byte("a rival's record, with an ack"), ignoreError))
	must(t, log.AppendWithAck(t.Context(), 0, 1, []byte("second"), ignoreError))

	for seq, want := range map[uint64]string{1: "first", 2: "second"} {
		msg, err := stream.GetMsg(t.Context(), seq)
		if err != nil || string(msg.Data) != want {
			t.Errorf("sequence %d is %+v (%v), want %q", seq, msg, err, want)
		}
	}
}

func TestAppendNoticesThatTheRecordBeforeItIsGone(t *testing.T) {
	log, stream := openLog(t)
	must(t, log.AppendWithAck(t.Context(), 0, 0, []byte("first"), ignoreError))
	must(t, stream.Purge(t.Context()))

	err := log.AppendWithAck(t.Context(), 0, 1, []byte("second"), ignoreError)
	if !errors.Is(err, follow.ErrChanged) {
		t.Fatalf("got %v, want ErrChanged", err)
	}
}
