package checkpoint

import (
	"context"
	"errors"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker"
)

// Load leaves the history out, and it is read afterwards. Until the tracker has it, the store can
// neither take a snapshot nor adopt a checkpoint. Reading it twice does no harm.

// retryKeysPage is the page of a history file that has the keys of its retries.
const retryKeysPage = 1

// loadRetryKeys reads the one part of the history that Load does not leave out.
func (s *BodyStore) loadRetryKeys(ctx context.Context, r reader, restorer *tracker.Restorer) error {
	var lists [][]model.RetryKey
	for _, page := range s.history {
		if !page.HasRetries {
			continue
		}
		id := streams.PageID{File: page.File, Number: retryKeysPage}
		keys, intact, err := readPage(ctx, r, r.index, id, codec.DecodeRetryKeys, keysLost)
		if !intact {
			return err
		}
		lists = append(lists, keys)
	}
	restorer.SetRetryKeys(lists)
	return nil
}

// AttachHistory gives the tracker the history that a job has read, and returns what had waited for it.
func (s *BodyStore) AttachHistory(loader *tracker.HistoryLoader) *model.Effects {
	effects := s.tracker.AttachHistory(loader)
	s.cancels.add(effects.Cancels)
	return effects
}

// historyLoad reads the history pages of one checkpoint. It can run on any goroutine.
type historyLoad struct {
	reader       reader
	pages        []codec.HistoryPage
	contentsFile string
	loader       *tracker.HistoryLoader
}

func (s *BodyStore) newHistoryLoad() historyLoad {
	return historyLoad{
		reader:       s.reader,
		pages:        s.history,
		contentsFile: s.base.File,
		loader:       s.tracker.NewHistoryLoader(),
	}
}

// run fills the loader. It tries again until it succeeds, cannot succeed, or the context ends.
func (l historyLoad) run(ctx context.Context) error {
	backoff := wait.Backoff{Min: 20 * time.Millisecond, Max: time.Second}
	for {
		err := l.reader.reportingOnSuccess(func(r reader) error { return l.readPages(ctx, r) })
		stall.Work{Failure: "cannot read the history"}.NoteRefusal(ctx, err)
		final := err == nil || errors.Is(err, ErrReload) || errors.Is(err, provision.ErrUnusable)
		if final || !backoff.Sleep(ctx) {
			return err
		}
	}
}

func (l historyLoad) readPages(ctx context.Context, r reader) error {
	allIntact := true
	for _, page := range l.pages {
		intact, err := l.readPage(ctx, r, page)
		if err != nil {
			return err
		}
		allIntact = allIntact && intact
	}
	if allIntact {
		return nil
	}
	// A missing page is damage only if the checkpoint still exists.
	return r.requireNotPruned(ctx, l.contentsFile)
}

func (l historyLoad) readPage(ctx context.Context, r reader, page codec.HistoryPage) (intact bool, _ error) {
	id := streams.PageID{File: page.File}
	states, intact, err := readPage(ctx, r, r.index, id, codec.DecodeHistory, historyLost)
	if !intact {
		return false, err
	}
	number := page.First
	for state := range states {
		l.loader.Add(number, state)
		number++
	}
	if number != page.Next {
		return r.classify(r.index.Describe(id), codec.ErrCorrupt, historyLost)
	}
	return true, nil
}
