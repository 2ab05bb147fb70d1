package main

import (
	"bytes"
	"context"
	"fmt"
	"time"
)

// checkReach requires that a message can be got at wherever in a backlog it lies: the first, a
// middle one and the last are fetched, moved to now and delivered, and their neighbours cancelled.
func (d delayer) checkReach(ctx context.Context, b *batch) error {
	ctx, stop := context.WithTimeout(ctx, 2*time.Minute)
	defer stop()
	if err := d.awaitReady(ctx); err != nil {
		return err
	}
	moved, cancelled := []int{0, b.count / 2, b.count - 1}, []int{1, b.count/2 + 1, b.count - 2}
	for _, number := range moved {
		if err := d.checkMove(ctx, job{b, number}); err != nil {
			return err
		}
	}
	for _, number := range cancelled {
		if err := d.cancel(ctx, job{b, number}); err != nil {
			return err
		}
	}
	pending, err := d.pending(ctx)
	if want := b.count - len(moved) - len(cancelled); err == nil && pending != want {
		return fmt.Errorf("%d messages are pending after the moves and cancels, not %d", pending, want)
	}
	return err
}

func (d delayer) checkMove(ctx context.Context, j job) error {
	if err := d.expect(ctx, "get."+j.subject(), `{"id":"`+j.id()+`"}`, `"state":"pending"`); err != nil {
		return err
	}
	if err := d.expect(ctx, "move."+j.subject(), `{"id":"`+j.id()+`","in":"0s"}`, `"result":"moved"`); err != nil {
		return err
	}
	return poll(ctx, "the delivery of "+j.id(), func() error {
		msg, err := d.target.GetLastMsgForSubject(ctx, j.subject())
		if err != nil {
			return err
		}
		if id := msg.Header.Get("Delayer-Id"); id != j.id() || !bytes.Equal(msg.Data, j.body()) {
			return fmt.Errorf("the last on its subject is %s, with the body %x", id, msg.Data)
		}
		return nil
	})
}
