package streamwatch

import (
	"context"
	"log/slog"
	"sync/atomic"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/deadstore"
	"github.com/nats-delayer/delayer/sidecar/internal/health"
)

// sampleBytes is how much the stream may hold and still take letters while the account or the server is full.
// Those letters show the operator what is wrong, and each purge of them lets more leave the pending messages.
const sampleBytes = 1 << 20

// DeadLetters is what is known of the room in the dead-letter stream. A Watcher keeps it up to date, and
// any goroutine may read it. Its zero value has no limit and no problem.
type DeadLetters struct {
	largestKept atomic.Int64
	// sampleRoom is what is left of sampleBytes.
	sampleRoom atomic.Int64
	problem    health.Problem
}

// LargestKept is as deadstore.LargestKept.
func (d *DeadLetters) LargestKept() int64 { return d.largestKept.Load() }

// TakeSample reports whether a letter may be stored although the account or the server is full, and counts it.
func (d *DeadLetters) TakeSample(bytes int) bool {
	return d.sampleRoom.Add(-int64(bytes)) > -int64(bytes)
}

// Problem says that the stream is nearly full. It returns "" if it is not.
func (d *DeadLetters) Problem() string { return d.problem.Text() }

func (d *DeadLetters) observe(info *natsjs.StreamInfo, logger *slog.Logger) {
	d.largestKept.Store(deadstore.LargestKept(&info.Config))
	d.sampleRoom.Store(sampleBytes - int64(info.State.Bytes))
	problem := deadstore.NearlyFull(info)
	if problem == "" {
		d.problem.Clear()
		return
	}
	problem += "; " + deadstore.RoomFix
	if previous := d.problem.Set(problem); previous != problem {
		logger.Warn(problem)
	}
}

// CheckDeadLetters looks at the dead-letter stream at once, ahead of the first Check. It ignores an error,
// since Check looks again.
func (w *Watcher) CheckDeadLetters(ctx context.Context) {
	ctx, stop := context.WithTimeout(ctx, checkTimeout)
	defer stop()
	if stream, err := w.config.JetStream.Stream(ctx, w.config.Names.DeadStream()); err == nil {
		w.DeadLetters.observe(stream.CachedInfo(), w.config.Logger)
	}
}
