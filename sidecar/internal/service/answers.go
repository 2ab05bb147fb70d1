package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/tracker"
)

var (
	errUnconfirmed = &api.Error{
		Status: api.Unconfirmed, Code: "unconfirmed",
		Text: "the request is stored and will apply in its turn, but its result is not known yet; ask again, or see the status",
	}
	validInstance = regexp.MustCompile(`^[a-z0-9]{1,32}$`)
)

// answer is a tracker.Answer on its way to the instance that asked.
type answer struct {
	Ask     string      `json:"ask"`
	Done    int         `json:"done"`
	TooLate int         `json:"too_late"`
	Message api.Message `json:"message"`
	Refusal string      `json:"refusal,omitempty"`
}

func (a answer) reply(done string) api.Reply {
	switch {
	case a.TooLate > 0:
		return api.Reply{Result: api.TooLate}
	case a.Done > 0:
		return api.Reply{Result: done}
	}
	return api.Reply{Result: api.NotFound, State: a.Message.State}
}

// answers has what to do with each one that is waited for. That must not block.
type answers struct {
	mu      sync.Mutex
	waiting map[string]func(answer)
}

// expect puts an ask on an entry, so that its answer finds the way back, through a handover too.
func (s *Service) expect(entry *nats.Msg, then func(answer)) (ask string) {
	ask = s.askPrefix + strconv.FormatUint(s.asks.Add(1), 36)
	entry.Header.Set(header.Ask, ask)
	s.answers.mu.Lock()
	defer s.answers.mu.Unlock()
	s.answers.waiting[ask] = then
	return ask
}

// redirect returns nil if the answer has come.
func (w *answers) redirect(ask string) <-chan answer {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting[ask] == nil {
		return nil
	}
	arrived := make(chan answer, 1)
	w.waiting[ask] = func(a answer) { arrived <- a }
	return arrived
}

// take leaves nothing for a second answer. A standby that follows the partition sends the same one.
func (w *answers) take(ask string) func(answer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	then := w.waiting[ask]
	delete(w.waiting, ask)
	return then
}

func (w *answers) deliver(a answer) {
	if then := w.take(a.Ask); then != nil {
		then(a)
	}
}

// submit appends an entry to the log and waits to hear what came of it.
func (s *Service) submit(ctx context.Context, msg *nats.Msg) (answer, error) {
	if _, err := header.Parse(msg.Header, len(msg.Data) > 0, s.now()); err != nil {
		return answer{}, err
	}
	return s.store(ctx, msg)
}

func (s *Service) order(ctx context.Context, partition int, o *tracker.Order) (answer, error) {
	return s.store(ctx, &nats.Msg{Subject: s.Log.EverySubject(partition), Header: nats.Header{}, Data: codec.EncodeOrder(o)})
}

func (s *Service) store(ctx context.Context, msg *nats.Msg) (answer, error) {
	arrived := make(chan answer, 1)
	s.expect(msg, func(a answer) { arrived <- a })
	return s.confirm(ctx, msg, arrived)
}

func (s *Service) confirm(ctx context.Context, msg *nats.Msg, arrived <-chan answer) (answer, error) {
	ask := msg.Header.Get(header.Ask)
	defer func() { s.answers.take(ask) }()
	ack, err := s.JetStream.PublishMsg(ctx, msg)
	var refusal *natsjs.APIError
	switch {
	case len(arrived) > 0:
		return <-arrived, nil
	case errors.As(err, &refusal) && refusal.Code == http.StatusBadRequest && slices.ContainsFunc(slices.Collect(maps.Keys(msg.Header)), header.IsBrokers):
		return answer{}, badRequest("stream %s refused the message: %s; remove the Nats- header that asks for it", s.Names.LogStream(), refusal.Description)
	case api.IsFull(err):
		return answer{}, &api.Error{Status: api.Unavailable, Code: api.LogFull, Text: api.LogFullText(s.Names.LogStream(), refusal.Description)}
	case refusal != nil:
		return answer{}, fmt.Errorf("stream %s refused the request: %s", s.Names.LogStream(), refusal.Description)
	case err != nil:
		return answer{}, fmt.Errorf("stream %s did not confirm that it stored the request: %w", s.Names.LogStream(), err)
	case ack.Duplicate && msg.Header.Get(header.MsgID) != ask:
		return answer{}, problem.New(problem.Conflict, "%s %s: a recent message, #%d, had the same, so this one was dropped; use a new one to schedule again",
			header.MsgID, problem.Quote(msg.Header.Get(header.MsgID)), ack.Sequence)
	}
	select {
	case a := <-arrived:
		return a, nil
	case <-ctx.Done():
		return answer{}, errUnconfirmed
	}
}

// Answer passes a tracker's answer to the instance that waits for it.
func (s *Service) Answer(from *tracker.Answer) {
	a := answer{Ask: from.Ask, Done: from.Done, TooLate: from.TooLate, Message: describe(&from.Message)}
	if from.Refusal != nil {
		a.Refusal = from.Refusal.Text
	}
	switch instance, _, _ := strings.Cut(a.Ask, "."); {
	case instance == s.Instance:
		s.answers.deliver(a)
	// Any publisher can set the header, so it must not choose the subject freely.
	case validInstance.MatchString(instance):
		if body, err := json.Marshal(a); err == nil {
			s.reply(s.answerSubject(instance), &nats.Msg{Data: body})
		}
	}
}

func (s *Service) onAnswer(msg *nats.Msg) {
	var a answer
	if json.Unmarshal(msg.Data, &a) == nil {
		s.answers.deliver(a)
	}
}

func (s *Service) answerSubject(instance string) string {
	return s.Names.Inner("answer", "to", instance)
}
