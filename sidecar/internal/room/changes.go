package room

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
)

const (
	// changesPerSecond limits the entries that an instance stores in a closed log. Checkpoints can then free the
	// room as fast as a flood of cancels takes it.
	changesPerSecond = 5000
	// changeWait is how long a change waits for room.
	changeWait = 3 * time.Second
)

// StoreChange stores an entry that schedules nothing: a cancel, a move or an admin command. Its subject is the
// one that it would have in an open log. StoreChange also works while the log is closed, and waits a little for
// room. Any goroutine may call it.
func (k *Keeper) StoreChange(ctx context.Context, entry *nats.Msg) (*natsjs.PubAck, error) {
	log := k.config.Log
	deadline := time.Now().Add(changeWait)
	backoff := wait.Backoff{Min: 10 * time.Millisecond, Max: closedInterval}
	for {
		if log.IsClosed() {
			if err := k.changes.Wait(ctx); err != nil {
				return nil, err
			}
		}
		attempt := &nats.Msg{Subject: log.SubjectFor(entry.Subject), Header: entry.Header, Data: entry.Data}
		ack, err := k.refusals.PublishMsg(ctx, attempt, natsjs.WithRetryAttempts(0))
		// After either of these errors nothing is stored. Both can mean that the log was just closed or opened.
		isFull := api.IsFull(err)
		if !isFull && !errors.Is(err, natsjs.ErrNoStreamResponse) {
			return ack, err
		}
		k.refusals.note(refusal{happened: isFull})
		if time.Now().After(deadline) || !backoff.Sleep(ctx) {
			return nil, err
		}
	}
}
