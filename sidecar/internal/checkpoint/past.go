package checkpoint

import (
	"context"
	"errors"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/jetstream"
)

// ReadPast returns the work of giving the tracker its endings. Until that is done, the shelf can
// neither draft nor adopt a checkpoint. Doing it twice does no harm.
func (s *Shelf) ReadPast() func(context.Context) (then func(), _ error) {
	past, history, file := s.tracker.NewPast(), s.history, s.base.File
	read := func(ctx context.Context, r reader) error {
		lost := false
		for _, stretch := range history {
			page := jetstream.Page{File: stretch.File}
			endings, whole, err := readPage(ctx, r, r.store.Index, page, codec.DecodeEndings, historyLost)
			if err != nil {
				return err
			}
			next := stretch.First
			if whole {
				for e := range endings {
					past.Add(next, e)
					next++
				}
			}
			if whole && next != stretch.Next {
				whole, _ = r.judge(r.store.Index.Describe(page), codec.ErrCorrupt, historyLost)
			}
			lost = lost || !whole
		}
		if lost {
			return r.requireFiled(ctx, file)
		}
		return nil
	}
	return func(ctx context.Context) (func(), error) {
		for backoff := (wait.Backoff{Min: 20 * time.Millisecond, Max: time.Second}); ; {
			err := reader{s.store, s.OnDamage}.confirming(func(r reader) error { return read(ctx, r) })
			if err == nil || errors.Is(err, ErrReload) || errors.Is(err, provision.ErrUnusable) || !backoff.Sleep(ctx) {
				return func() { s.tracker.TakePast(past) }, err
			}
		}
	}
}
