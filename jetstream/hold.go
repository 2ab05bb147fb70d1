package jetstream

import (
	"context"
	"maps"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/wait"
)

// An edit stores a whole config, and the server has no compare-and-set for it. So a sidecar that closes the log with
// a config from before a raise of max_bytes lowers that limit again, perhaps below what the log holds by then.
//
// A raise therefore puts a hold into the log's metadata, and gives the edits that are under way the time to arrive.
// Any such edit removes the hold, and the raise begins again. No new edit begins while the hold is there.

const (
	// holdKey is the key in the log's metadata that says when a hold runs out, by the server's clock.
	holdKey = "delayer.edits.held_until"
	// editsArriveWithin is the longest that an edit is expected to take from reading the config to storing it.
	editsArriveWithin = 2 * time.Second
	// holdLasts ends the hold of a process that has died.
	holdLasts    = 3 * editsArriveWithin
	holdInterval = 100 * time.Millisecond
)

func isHeld(info *natsjs.StreamInfo) bool {
	until, err := time.Parse(time.RFC3339Nano, info.Config.Metadata[holdKey])
	// The clock of a new leader, or of a server that a backup was restored to, can be behind.
	return err == nil && info.TimeStamp.Before(until) && until.Sub(info.TimeStamp) <= 2*holdLasts
}

// infoToEdit returns a log's info once the log has no hold.
func infoToEdit(ctx context.Context, js natsjs.JetStream, name string) (*natsjs.StreamInfo, error) {
	for {
		info, err := follow.Info(ctx, js, name)
		if err != nil || !isHeld(info) {
			return info, err
		}
		if !wait.Sleep(ctx, holdInterval) {
			return nil, ctx.Err()
		}
	}
}

// raiseUnderHold raises the limit of a log that sidecars may be editing.
func (e limitEditor) raiseUnderHold(ctx context.Context, want natsjs.StreamConfig) error {
	for {
		info, err := infoToEdit(ctx, e.js, want.Name)
		if err != nil || (misfit{info: info, want: want}).mustShrink() || info.Config.MaxBytes == want.MaxBytes {
			return err // Another instance may have been first.
		}
		hold := info.TimeStamp.Add(holdLasts).Format(time.RFC3339Nano)
		config := info.Config
		config.Metadata = map[string]string{}
		maps.Copy(config.Metadata, info.Config.Metadata)
		config.Metadata[holdKey] = hold
		if err := e.update(ctx, config); err != nil {
			return err
		}

		if !wait.Sleep(ctx, editsArriveWithin) {
			return ctx.Err()
		}
		info, err = follow.Info(ctx, e.js, want.Name)
		if err != nil {
			return err
		}
		if info.Config.Metadata[holdKey] == hold && isHeld(info) {
			delete(info.Config.Metadata, holdKey)
			info.Config.MaxBytes = want.MaxBytes
			return e.update(ctx, info.Config)
		}
	}
}
