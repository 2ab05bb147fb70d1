package service

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/tracker"
)

// result is what came of the arrival at an index: the tracker's answer, or the log's refusal.
type result struct {
	index   int
	answer  answer
	refusal error
}

// storeAll appends the arrivals that have no outcome yet, in order and without waiting for each, and
// then waits to hear what came of them.
func (s *Service) storeAll(ctx context.Context, arrivals []arrival, dryRun bool) (failure error) {
	results, inbox := make(chan result, len(arrivals)), s.conn.NewInbox()+"."
	asks := make([]string, len(arrivals))
	for i := range arrivals {
		if arrivals[i].outcome == api.Unknown {
			asks[i] = s.expect(arrivals[i].entry, func(a answer) { results <- result{index: i, answer: a} })
		}
	}
	defer func() {
		for _, ask := range asks {
			s.answers.take(ask)
		}
	}()
	// The answer is the proof that an entry is stored, so only a refusal matters here.
	acks, err := s.conn.Subscribe(inbox+"*", func(ack *nats.Msg) {
		i, err := strconv.Atoi(strings.TrimPrefix(ack.Subject, inbox))
		if refusal := refusalIn(ack); refusal != nil && err == nil && i >= 0 && i < len(asks) && s.answers.take(asks[i]) != nil {
			results <- result{index: i, refusal: refusal}
		}
	})
	if err != nil {
		return err
	}
	defer func() { _ = acks.Unsubscribe() }() // fails only on a closed connection

	awaited := 0
	for i := range arrivals {
		switch a := &arrivals[i]; {
		case a.outcome != api.Unknown, failure != nil:
		case a.entry.Size()-len(a.entry.Subject) > s.Log.MaxMessageBytes():
			a.outcome = api.TooLarge
		case dryRun:
			a.outcome = api.Imported
		default:
			a.entry.Reply = inbox + strconv.Itoa(i)
			if failure = s.conn.PublishMsg(a.entry); failure == nil {
				awaited++
			}
		}
	}
	for ; awaited > 0; awaited-- {
		select {
		case r := <-results:
			arrivals[r.index].outcome, err = s.outcomeOf(r)
			failure = cmp.Or(failure, err)
		case <-ctx.Done():
			return cmp.Or[error](failure, errUnconfirmed)
		}
	}
	return failure
}

func refusalIn(ack *nats.Msg) error {
	if len(ack.Data) == 0 {
		return natsjs.ErrNoStreamResponse
	}
	var body struct {
		Error *natsjs.APIError `json:"error"`
	}
	if json.Unmarshal(ack.Data, &body) == nil && body.Error != nil {
		return body.Error
	}
	return nil
}

func (s *Service) outcomeOf(r result) (api.Outcome, error) {
	var refusal *natsjs.APIError
	switch {
	case api.IsTooLarge(r.refusal):
		return api.TooLarge, nil
	case api.IsFull(r.refusal) && errors.As(r.refusal, &refusal):
		return api.Unknown, &api.Error{Code: api.LogFull, Text: fmt.Sprintf("stream %s is full (%s); raise that limit", s.Names.LogStream(), refusal.Description)}
	case r.refusal != nil:
		return api.Unknown, fmt.Errorf("stream %s did not confirm a message: %w", s.Names.LogStream(), r.refusal)
	case r.answer.Message.State == tracker.Pending.String():
		return api.Imported, nil
	case r.answer.Message.State == tracker.Replaced.String():
		return api.StillPending, nil
	case r.answer.Refusal != "":
		return api.Unknown, problem.New(api.DeadLettered, "a message became a dead letter: %s", r.answer.Refusal)
	}
	return api.HasEnded, nil
}
