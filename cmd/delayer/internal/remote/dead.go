package remote

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/natsx/deadstore"
	"github.com/nats-delayer/delayer/internal/wire/deadletter"
	"github.com/nats-delayer/delayer/internal/wire/header"
)

// DeadLetters opens the deployment's dead-letter stream. That needs no running sidecar.
func (d *Deployment) DeadLetters(ctx context.Context) (*deadstore.Store, error) {
	js, err := d.Conn.JetStream()
	if err != nil {
		return nil, err
	}
	store, err := deadstore.Open(ctx, deadstore.Config{JetStream: js, Names: d.Names, Timeout: d.timeout})
	if err != nil {
		return nil, fmt.Errorf(`stream %s: %w; run "delayer serve" once, or check --name`, d.Names.DeadStream(), err)
	}
	return store, nil
}

// RetryDeadLetter schedules a dead letter again through the client, and removes it from the store.
func (d *Deployment) RetryDeadLetter(
	ctx context.Context, store *deadstore.Store, letter deadstore.Letter, repair deadletter.Repair,
) (client.Receipt, error) {
	scheduler := &clientScheduler{deployment: d}
	err := store.Retry(ctx, letter, repair, scheduler)
	return scheduler.receipt, err
}

// clientScheduler is the deadstore.Scheduler for one retry. It keeps the new message's receipt.
type clientScheduler struct {
	deployment *Deployment
	receipt    client.Receipt
}

func (s *clientScheduler) Check(ctx context.Context, msg *nats.Msg) (string, error) {
	if err := s.deployment.checkAllowed(ctx, msg.Subject); err != nil {
		return "", err
	}
	// Only the ID is needed here. The client reports bad headers when the message is scheduled.
	command, _ := header.Parse(msg.Header, true, time.Now())
	return command.ID, nil
}

func (s *clientScheduler) PendingDue(ctx context.Context, target, id string) (time.Time, error) {
	ctx, stop := s.deployment.WithTimeout(ctx)
	defer stop()
	message, err := s.deployment.Client.Get(ctx, target, id)
	if message.State == client.StatePending {
		return message.Due, nil
	}
	// A target that is not valid cannot have a pending message.
	if errors.Is(err, client.ErrNotFound) || errors.Is(err, client.ErrInvalid) {
		return time.Time{}, nil
	}
	return time.Time{}, err
}

func (s *clientScheduler) Schedule(ctx context.Context, msg *nats.Msg) error {
	ctx, stop := s.deployment.WithTimeout(ctx)
	defer stop()
	receipt, err := s.deployment.Client.ScheduleMsg(ctx, msg)
	s.receipt = receipt
	return err
}
