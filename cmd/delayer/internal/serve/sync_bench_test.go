package serve

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
)

const (
	// serialCount is how many requests are made one at a time.
	serialCount = 1000
	// bulkCount is how many messages are pipelined, or come due together.
	bulkCount = 20_000
	// steadyCount messages come due, steadyGap apart.
	steadyCount = 1000
	steadyGap   = 5 * time.Millisecond
	// deliveryTimeout ends a run whose deliveries have stalled.
	deliveryTimeout = 5 * time.Minute
)

// BenchmarkSync measures what --sync always costs. Each workload runs on a new server that syncs
// always, and then on one that syncs every 2 minutes. The stores are in $TMPDIR, which must be on the
// disk of interest. The sidecar, the server and the client share this process.
func BenchmarkSync(b *testing.B) {
	b.Run("disk", measureDisk)
	for _, workload := range []struct {
		name, unit string
		measure    func(*syncBed) float64
	}{
		{"schedule-serial", "msg/s", (*syncBed).scheduleSerially},
		{"schedule-pipelined", "msg/s", (*syncBed).schedulePipelined},
		{"cancel-serial", "msg/s", (*syncBed).cancelSerially},
		{"lateness-median", "ms", func(bed *syncBed) float64 { return bed.lateness(0.5) }},
		{"lateness-p99", "ms", func(bed *syncBed) float64 { return bed.lateness(0.99) }},
		{"burst", "msg/s", (*syncBed).burst},
	} {
		b.Run(workload.name, func(b *testing.B) {
			var always, interval float64
			for range b.N {
				always += onSyncBed(b, 0, workload.measure)
				interval += onSyncBed(b, 2*time.Minute, workload.measure)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(always/float64(b.N), "always-"+workload.unit)
			b.ReportMetric(interval/float64(b.N), "2m-"+workload.unit)
			b.ReportMetric(always/interval, "ratio")
		})
	}
}

// measureDisk times a small append and its sync, on which all the other figures depend.
func measureDisk(b *testing.B) {
	file := must(os.Create(filepath.Join(b.TempDir(), "synced")))(b)
	defer func() { _ = file.Close() }()
	start := time.Now()
	for range b.N * serialCount {
		must(file.Write(make([]byte, 200)))(b)
		must(0, file.Sync())(b)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(time.Since(start).Seconds()*1000/float64(b.N*serialCount), "ms/sync")
}

// syncBed is an embedded server with a sidecar, and a stream that captures the target "out".
type syncBed struct {
	b      *testing.B
	js     natsjs.JetStream
	client *client.Client
	target natsjs.Stream
}

func onSyncBed(b *testing.B, interval time.Duration, measure func(*syncBed) float64) float64 {
	conn, js := connectEmbedded(b, interval)
	bed := &syncBed{b: b, js: js, client: must(client.New(conn))(b)}
	bed.target = must(js.CreateStream(b.Context(), natsjs.StreamConfig{Name: "OUT", Subjects: []string{"out"}}))(b)

	own := must(conn.Opts.Connect())(b)
	defer own.Close()
	ctx, stop := context.WithCancel(b.Context())
	ready := make(chan struct{})
	stopped := make(chan error, 1)
	config := sidecar.Config{Logger: slog.New(slog.DiscardHandler), OnReady: func() { close(ready) }}
	go func() { stopped <- sidecar.Run(ctx, own, config) }()
	defer stop()
	select {
	case <-ready:
	case err := <-stopped:
		b.Fatal(err)
	}
	figure := measure(bed)
	stop()
	must(0, <-stopped)(b)
	return figure
}

func entryDueAt(id int, due time.Time) *nats.Msg {
	headers := nats.Header{"Delayer-Id": {strconv.Itoa(id)}, "Delayer-At": {due.Format(time.RFC3339Nano)}}
	return &nats.Msg{Subject: "delay.out", Header: headers, Data: fmt.Appendf(nil, "%100d", id)}
}

func perSecond(count int, start time.Time) float64 {
	return float64(count) / time.Since(start).Seconds()
}

// pipeline schedules messages, the first at a time and the others a gap apart, without waiting for
// each acknowledgement.
func (bed *syncBed) pipeline(count int, first time.Time, gap time.Duration) {
	futures := make([]natsjs.PubAckFuture, count)
	for i := range futures {
		entry := entryDueAt(i, first.Add(time.Duration(i)*gap))
		futures[i] = must(bed.js.PublishMsgAsync(entry, natsjs.WithStallWait(time.Minute)))(bed.b)
	}
	for _, future := range futures {
		select {
		case <-future.Ok():
		case err := <-future.Err():
			bed.b.Fatal(err)
		}
	}
}

func (bed *syncBed) scheduleSerially() float64 {
	start := time.Now()
	for i := range serialCount {
		must(bed.js.PublishMsg(bed.b.Context(), entryDueAt(i, start.Add(time.Hour))))(bed.b)
	}
	return perSecond(serialCount, start)
}

func (bed *syncBed) schedulePipelined() float64 {
	start := time.Now()
	bed.pipeline(bulkCount, start.Add(time.Hour), 0)
	return perSecond(bulkCount, start)
}

func (bed *syncBed) cancelSerially() float64 {
	bed.pipeline(serialCount, time.Now().Add(time.Hour), 0)
	start := time.Now()
	for i := range serialCount {
		must(bed.client.Cancel(bed.b.Context(), "out", strconv.Itoa(i)))(bed.b)
	}
	return perSecond(serialCount, start)
}

// lateness returns a quantile, in milliseconds, of the time from the due time until the target has
// stored a message.
func (bed *syncBed) lateness(quantile float64) float64 {
	// The messages must all be stored before the first is due. A trial run shows how long that takes.
	start := time.Now()
	bed.pipeline(steadyCount, start.Add(time.Hour), 0)
	first := time.Now().Add(time.Second + 2*time.Since(start))
	bed.pipeline(steadyCount, first, steadyGap)
	bed.awaitDeliveries(steadyCount)

	late := make([]time.Duration, steadyCount)
	for i := range late {
		stored := must(bed.target.GetMsg(bed.b.Context(), uint64(i+1)))(bed.b)
		late[i] = stored.Time.Sub(first.Add(time.Duration(i) * steadyGap))
	}
	slices.Sort(late)
	return late[int(quantile*steadyCount)].Seconds() * 1000
}

// burst returns the rate at which a backlog reaches the target once its subject is resumed.
func (bed *syncBed) burst() float64 {
	must(0, bed.client.Pause(bed.b.Context(), "out"))(bed.b)
	bed.pipeline(bulkCount, time.Now(), 0)
	start := time.Now()
	must(bed.client.Resume(bed.b.Context(), "out"))(bed.b)
	return bulkCount / bed.awaitDeliveries(bulkCount).Sub(start).Seconds()
}

// awaitDeliveries returns the time at which the target stored the last of a number of messages.
func (bed *syncBed) awaitDeliveries(count uint64) time.Time {
	ctx, stop := context.WithTimeout(bed.b.Context(), deliveryTimeout)
	defer stop()
	for {
		if state := must(bed.target.Info(ctx))(bed.b).State; state.Msgs >= count {
			return state.LastTime
		}
		time.Sleep(100 * time.Millisecond)
	}
}
