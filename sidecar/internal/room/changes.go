package room

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/election"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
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
// room. It waits through an election for as long as the context lasts. Any goroutine may call it.
func (k *Keeper) StoreChange(ctx context.Context, entry *nats.Msg) (*natsjs.PubAck, error) {
	log := k.config.Log
	deadline := time.Now().Add(changeWait)
	backoff := wait.Backoff{Min: 10 * time.Millisecond, Max: closedInterval}
	var tries changeTries
	for {
		if log.IsClosed() {
			if err := k.changes.Wait(ctx); err != nil {
				return nil, err
			}
		}
		ack, err := k.publishChange(ctx, entry, &tries)
		// After either of these errors nothing is stored. Both can mean that the log was just closed or opened.
		isFull := api.IsFull(err)
		if !isFull && !errors.Is(err, natsjs.ErrNoStreamResponse) {
			return ack, err
		}
		k.refusals.note(refusal{happened: isFull})
		mayBeElecting := !isFull && log.Replicated()
		if time.Now().After(deadline) && !mayBeElecting || !backoff.Sleep(ctx) {
			return nil, tries.explain(err)
		}
	}
}

// publishChange publishes a change. If the log would drop a repeat of it, it also repeats a try that an election has
// left in doubt.
func (k *Keeper) publishChange(ctx context.Context, entry *nats.Msg, tries *changeTries) (*natsjs.PubAck, error) {
	log := k.config.Log
	try := func(ctx context.Context) (*natsjs.PubAck, error) {
		attempt := &nats.Msg{Subject: log.SubjectFor(entry.Subject), Header: entry.Header, Data: entry.Data}
		ack, err := k.refusals.PublishMsg(ctx, attempt, natsjs.WithRetryAttempts(0))
		if !api.IsFull(err) && !errors.Is(err, natsjs.ErrNoStreamResponse) {
			tries.inDoubt = true
		}
		return ack, err
	}
	if !log.Deduplicates() || entry.Header.Get(header.MsgID) == "" {
		return try(ctx)
	}
	return election.Await(ctx, k.refusals, log.Name(), try)
}

// changeTries is what the tries at one change have shown.
type changeTries struct {
	// inDoubt is set once a try may have stored the change.
	inDoubt bool
}

// explain returns the error for a change whose last try was refused. If an earlier try is in doubt, it does not wrap
// the refusal, which callers take to mean that nothing is stored.
func (t changeTries) explain(lastRefusal error) error {
	if !t.inDoubt {
		return lastRefusal
	}
	return errors.New("one try got no answer, and the next was refused: " + lastRefusal.Error())
}
