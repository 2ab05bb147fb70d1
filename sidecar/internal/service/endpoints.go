package service

import (
	"context"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

func (s *Service) addEndpoints(ctx context.Context) error {
	for _, e := range []struct {
		name, verb, target string
		handle             handler
	}{
		{"schedule", api.Schedule, ">", typed(s.schedule)},
		{"cancel", api.Cancel, ">", s.cancel},
		{"cancel-everywhere", api.Cancel, "", s.cancel},
		{"move", api.Move, ">", typed(s.move)},
		{"get", api.Get, ">", typed(s.get)},
		{"list", api.List, ">", typed(s.list)},
		{"list-everywhere", api.List, "", typed(s.list)},
		{api.CancelMatching, api.CancelMatching, "", typed(s.cancelMatching)},
		{api.MoveMatching, api.MoveMatching, "", typed(s.moveMatching)},
		{api.RetryDead, api.RetryDead, "", typed(s.retryDead)},
		{api.Export, api.Export, "", s.export},
		{api.Import, api.Import, "", s.importBatch},
		{api.Pause, api.Pause, "", typed(s.pause)},
		{api.Resume, api.Resume, "", typed(s.resume)},
		{api.CronNext, api.CronNext, "", typed(s.cronNext)},
		{"status", api.Status, "", typed(s.status)},
		{"settings", api.Settings, "", typed(s.settings)},
		{api.ApplyProcessors, api.ApplyProcessors, "", typed(s.applyProcessors)},
		{api.RollbackProcessors, api.RollbackProcessors, "", typed(s.rollbackProcessors)},
		{api.ClearProcessors, api.ClearProcessors, "", typed(s.clearProcessors)},
		{api.DiffProcessors, api.DiffProcessors, "", typed(s.diffProcessors)},
		{api.ShowProcessors, api.ShowProcessors, "", typed(s.showProcessors)},
		{api.ProcessorsHistory, api.ProcessorsHistory, "", typed(s.processorsHistory)},
		{api.TestProcessors, api.TestProcessors, "", typed(s.testProcessors)},
	} {
		root := s.Names.API(e.verb, "")
		handle := micro.HandlerFunc(func(r micro.Request) {
			target := strings.TrimPrefix(r.Subject()[len(root):], ".")
			if e.verb != api.Cancel || !s.offerCancel(ctx, r.Reply(), target, r.Data()) {
				s.serve(ctx, r.Reply(), target, r.Data(), e.handle)
			}
		})
		// No pending limit, because micro would stop whole at one. serve never blocks, and has its own.
		if err := s.micro.AddEndpoint(e.name, handle, micro.WithEndpointSubject(s.Names.API(e.verb, e.target)), micro.WithEndpointPendingLimits(-1, -1)); err != nil {
			return err
		}
	}
	return nil
}

// serve runs one request on a goroutine of its own, or refuses it at once.
func (s *Service) serve(ctx context.Context, replyTo, target string, body []byte, handle handler) {
	if !s.admit() {
		s.reply(replyTo, errBusy.Msg())
		return
	}
	go func() {
		defer s.release()
		ctx, stop := context.WithTimeout(ctx, requestTimeout)
		defer stop()
		if target != "" {
			if err := names.CheckSubject(target); err != nil {
				s.reply(replyTo, asError(err).Msg())
				return
			}
		}
		reply, err := handle(ctx, target, body)
		s.respond(replyTo, reply, err)
	}()
}

func (s *Service) respond(to string, reply []byte, err error) {
	if err != nil {
		s.reply(to, asError(err).Msg())
	} else {
		s.reply(to, &nats.Msg{Data: reply})
	}
}

// reply does without micro's Respond, which is not safe once its handler has returned.
func (s *Service) reply(to string, msg *nats.Msg) {
	if msg.Subject = to; to == "" {
		return
	}
	if err := s.conn.PublishMsg(msg); err != nil {
		s.Logger.Debug("a reply was not sent", "error", err)
	}
}

func (s *Service) replyBudget() int { return int(s.conn.MaxPayload()) - 256 }

func (s *Service) settings(context.Context, string, struct{}) (api.SettingsReply, error) {
	return s.Settings, nil
}

func (s *Service) cronNext(_ context.Context, _ string, r api.CronRequest) (api.CronReply, error) {
	return api.NextRuns(r, s.now())
}
