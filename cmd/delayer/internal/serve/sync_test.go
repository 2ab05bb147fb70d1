package serve

import (
	"bytes"
	"log/slog"
	"runtime/trace"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/nats-delayer/delayer/jetstream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
		return value
	}
}

// connectEmbedded starts the server of "serve --embedded --sync interval", and connects to it.
func connectEmbedded(tb testing.TB, interval time.Duration) (*nats.Conn, natsjs.JetStream) {
	tb.Helper()
	config := Config{Listen: "127.0.0.1:0", Store: tb.TempDir(), Sync: interval}
	server := must(startServer(config, slog.New(slog.DiscardHandler)))(tb)
	tb.Cleanup(server.Stop)
	conn := must(nats.Connect(server.ClientURL(), nats.Timeout(time.Minute)))(tb)
	tb.Cleanup(conn.Close)
	return conn, must(natsjs.New(conn, natsjs.WithDefaultTimeout(time.Minute)))(tb)
}

// A test cannot cut the power, but Go's tracer records each system call with its stack. No sidecar
// runs, so the entry is the only write between the start of a trace and the acknowledgement.
func TestTheEmbeddedServerSyncsAnEntryBeforeItAcknowledges(t *testing.T) {
	for interval, wantsSync := range map[time.Duration]bool{0: true, time.Hour: false} {
		_, js := connectEmbedded(t, interval)
		configs := must(jetstream.Deployment{}.StreamConfigs())(t)
		must(js.CreateStream(t.Context(), configs[0]))(t)
		// The first entry also creates a file.
		must(js.Publish(t.Context(), "delay.a", nil))(t)

		for _, headers := range []nats.Header{{"Delayer-In": {"1h"}, "Delayer-Id": {"a"}}, {"Delayer-Cancel": {"a"}}} {
			var recorded bytes.Buffer
			must(0, trace.Start(&recorded))(t)
			_, err := js.PublishMsg(t.Context(), &nats.Msg{Subject: "delay.a", Header: headers})
			trace.Stop()
			must(0, err)(t)
			if synced := bytes.Contains(recorded.Bytes(), []byte("os.(*File).Sync")); synced != wantsSync {
				t.Errorf("with an interval of %v, whether %v was synced is %v", interval, headers, synced)
			}
		}
	}
}
