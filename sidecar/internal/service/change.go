package service

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

func (s *Service) schedule(ctx context.Context, target string, r api.ScheduleRequest) (api.Message, error) {
	if r.Body != "" && r.BodyBase64 != nil {
		return api.Message{}, badRequest(`both "body" and "body_base64" are given; keep one`)
	}
	if err := s.Names.CheckAllowed(target, s.Settings.AllowTargets); err != nil {
		return api.Message{}, err
	}
	h := nats.Header{}
	r.When.AddTo(h)
	r.Recurrence.AddTo(h)
	for name, value := range r.Headers {
		// Leave to schedule is not leave to cancel or move.
		if header.IsOwn(name) {
			return api.Message{}, badRequest(`header %s: use the request's own fields, not "headers"`, problem.Quote(name))
		}
		h.Set(name, value)
	}
	header.AddGiven(h, header.ID, r.ID)
	header.AddGiven(h, header.Tags, strings.Join(r.Tags, ","))
	header.AddGiven(h, header.IfExists, r.IfExists)
	header.AddGiven(h, header.Expires, r.Expires)
	header.AddGiven(h, header.Delivery, r.Delivery)
	a, err := s.submitTo(ctx, target, h, append(r.BodyBase64, r.Body...))
	return a.Message, err
}

func (s *Service) move(ctx context.Context, target string, r api.MoveRequest) (api.Reply, error) {
	h := nats.Header{}
	r.AddTo(h)
	h.Set(header.Move, r.ID)
	a, err := s.submitTo(ctx, target, h, nil)
	reply := a.reply(api.Moved)
	if reply.Result == api.Moved {
		reply.Due = a.Message.Due
	}
	return reply, err
}

func (s *Service) checkCaptured(target string) *problem.Error {
	if !names.MatchAny(s.Settings.Subjects, target) {
		return problem.New(problem.BadTarget, "target %s: this deployment captures only %s; ask the one that captures it",
			problem.Quote(target), strings.Join(s.Settings.Subjects, ", "))
	}
	return nil
}

func (s *Service) submitTo(ctx context.Context, target string, h nats.Header, body []byte) (answer, error) {
	if refusal := s.checkCaptured(target); refusal != nil {
		return answer{}, refusal
	}
	return s.submit(ctx, &nats.Msg{Subject: s.Names.Publish(target), Header: h, Data: body})
}

func (s *Service) submitEverywhere(ctx context.Context, h nats.Header) (answer, error) {
	return s.everywhere(func(partition int) (answer, error) {
		return s.submit(ctx, &nats.Msg{Subject: s.Log.EverySubject(partition), Header: maps.Clone(h)})
	})
}

// everywhere writes one entry to each partition. One that fails does not stop the others.
func (s *Service) everywhere(submit func(partition int) (answer, error)) (answer, error) {
	answers := make([]answer, s.Log.Partitions())
	failures := make([]error, len(answers))
	var group errgroup.Group
	for partition := range answers {
		group.Go(func() error {
			answers[partition], failures[partition] = submit(partition)
			return failures[partition]
		})
	}
	err := group.Wait()
	var total answer
	for partition, a := range answers {
		total.Done, total.TooLate, total.Refusal = total.Done+a.Done, total.TooLate+a.TooLate, cmp.Or(total.Refusal, a.Refusal)
		// "Stored, but unconfirmed" may only be said if it is true of every partition.
		if failure := failures[partition]; failure != nil && !errors.Is(failure, errUnconfirmed) {
			err = failure
		}
	}
	return total, err
}
