package dashboard

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/deadstore"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/sidecar/internal/request"
	"github.com/nats-delayer/delayer/sidecar/internal/service"
)

const lettersPerPage = 25

// deadLetters answers the page's requests about dead letters. A retry goes to the API's own verb.
type deadLetters struct {
	config  deadstore.Config
	queries *service.Queries
}

// shownLetter is a dead letter as the page shows it. In a list, it has no content.
type shownLetter struct {
	Seq     uint64    `json:"seq"`
	Time    time.Time `json:"time"`
	Subject string    `json:"subject"`
	ID      string    `json:"id"`
	Code    string    `json:"code"`
	Error   string    `json:"error"`
	Content *excerpt  `json:"content,omitempty"`
}

func showLetter(letter deadstore.Letter) shownLetter {
	// Only the ID is needed here. If the headers are invalid, the letter's own error says so.
	parsed, _ := header.Parse(letter.Header, true, letter.Time)
	return shownLetter{
		Seq:     letter.Seq,
		Time:    letter.Time,
		Subject: problem.Clip(letter.Target, 1024),
		ID:      parsed.ID,
		Code:    letter.Code,
		Error:   letter.Error,
	}
}

type lettersRequest struct {
	Subject string `json:"subject"`
	// Before is the last sequence of the previous page, or zero for the first page.
	Before uint64 `json:"before"`
}

type lettersReply struct {
	Letters []shownLetter `json:"letters"`
	More    bool          `json:"more"`
}

// list returns one page of dead letters, newest first.
func (d *deadLetters) list(ctx context.Context, _ string, r lettersRequest) (lettersReply, error) {
	pattern, err := service.ParsePattern(cmp.Or(header.Trim(r.Subject), ">"))
	if err != nil {
		return lettersReply{}, err
	}
	store, err := deadstore.Open(ctx, d.config)
	if err != nil {
		return lettersReply{}, err
	}
	letters := []shownLetter{}
	more, err := store.Newest(ctx, pattern, r.Before, lettersPerPage, func(letter deadstore.Letter) {
		letters = append(letters, showLetter(letter))
	})
	if err != nil {
		return lettersReply{}, err
	}
	// Check this only if nothing matched, since a mistyped subject may be the cause of a dead letter.
	if len(letters) == 0 {
		if err := d.queries.CheckNotMistyped(r.Subject); err != nil {
			return lettersReply{}, err
		}
	}
	return lettersReply{Letters: letters, More: more}, nil
}

type letterRequest struct {
	Seq uint64 `json:"seq"`
}

// get returns one dead letter with its content.
func (d *deadLetters) get(ctx context.Context, _ string, r letterRequest) (shownLetter, error) {
	store, err := d.openFor(ctx, r)
	if err != nil {
		return shownLetter{}, err
	}
	letter, err := store.Get(ctx, r.Seq)
	if err != nil {
		return shownLetter{}, explainNotFound(err, r.Seq)
	}
	shown := showLetter(letter)
	shown.Content = newExcerpt(sortedHeaders(letter.Header), letter.Body)
	return shown, nil
}

// remove deletes one dead letter.
func (d *deadLetters) remove(ctx context.Context, _ string, r letterRequest) (struct{}, error) {
	store, err := d.openFor(ctx, r)
	if err != nil {
		return struct{}{}, err
	}
	return struct{}{}, explainNotFound(store.Remove(ctx, r.Seq), r.Seq)
}

// openFor checks a request for one dead letter, and opens the store.
func (d *deadLetters) openFor(ctx context.Context, r letterRequest) (*deadstore.Store, error) {
	if r.Seq == 0 {
		return nil, request.Invalid("give a dead letter's number")
	}
	return deadstore.Open(ctx, d.config)
}

func explainNotFound(err error, seq uint64) error {
	if errors.Is(err, deadstore.ErrNotFound) {
		return request.NotFound("there is no dead letter %d; it may have been retried or purged", seq)
	}
	return err
}

// sortedHeaders yields each value of each header, in the order of the names.
func sortedHeaders(h nats.Header) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for _, name := range slices.Sorted(maps.Keys(h)) {
			for _, value := range h[name] {
				if !yield(name, value) {
					return
				}
			}
		}
	}
}
