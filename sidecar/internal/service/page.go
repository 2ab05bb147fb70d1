package service

import (
	"context"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// pageHandlers are the verbs that the dashboard may use. It cannot schedule or apply processors.
// Its own verbs are not served over NATS, where leave to schedule on a subject would be leave to read its bodies.
func (s *Service) pageHandlers() map[string]handler {
	return map[string]handler{
		api.Cancel: s.cancel, api.Move: typed(s.move), api.Pause: typed(s.pause), api.Resume: typed(s.resume),
		api.CancelMatching: typed(s.cancelMatching), api.MoveMatching: typed(s.moveMatching), api.RetryDead: typed(s.retryDead),
		api.ShowProcessors: typed(s.showProcessors), api.ProcessorsHistory: typed(s.processorsHistory), api.RollbackProcessors: typed(s.rollbackProcessors),
		api.CronNext: typed(s.cronNext),

		"overview": typed(s.overview), "search": typed(s.search), "message": typed(s.message),
		"forecast": typed(s.forecast), "activity": typed(s.activity),
		"letters": typed(s.letters), "letter": typed(s.letter), "discard": typed(s.discard),
	}
}

// ForPage answers a request of the dashboard.
func (s *Service) ForPage(ctx context.Context, verb, target string, body []byte) ([]byte, *api.Error) {
	handle := s.page[verb]
	if handle == nil {
		return nil, &api.Error{Status: api.Missing, Code: api.NotFound, Text: "the dashboard has no request " + problem.Quote(verb)}
	}
	if refusal := names.CheckSubject(target); refusal != nil && (target != "" || verb == api.Move || verb == "message") {
		return nil, asError(refusal)
	}
	if !s.admit() {
		return nil, errBusy
	}
	defer s.release()
	ctx, stop := context.WithTimeout(ctx, requestTimeout)
	defer stop()
	reply, err := handle(ctx, target, body)
	if err != nil {
		return nil, asError(err)
	}
	return reply, nil
}

type overview struct {
	api.StatusReply
	Settings api.SettingsReply `json:"settings"`
	Instance string            `json:"instance"`
	// DeadLetters is left out if their stream does not answer.
	DeadLetters *uint64   `json:"dead_letters,omitempty"`
	Now         time.Time `json:"now"`
}

func (s *Service) overview(ctx context.Context, _ string, _ struct{}) (o overview, err error) {
	o.Settings, o.Instance = s.Settings, s.Instance
	o.StatusReply, err = s.status(ctx, "", struct{}{})
	briefly, stop := context.WithTimeout(ctx, statusPatience)
	defer stop()
	if count, err := s.deadLetters(briefly); err == nil {
		o.DeadLetters = &count
	}
	o.Now = s.now()
	return o, err
}

type searchRequest struct {
	api.ListRequest
	ID        string `json:"id"`
	Recurring bool   `json:"recurring"`
	TimeZone  string `json:"time_zone"`
}

type searchReply struct {
	api.ListReply
	// Selection has its times as instants, so that a change of all that match takes the ones that were shown.
	Selection api.Selection `json:"selection"`
	Now       time.Time     `json:"now"`
}

// search lists by the beginning of an ID too. Given the whole ID and its subject, it also finds a message that has ended.
func (s *Service) search(ctx context.Context, _ string, r searchRequest) (reply searchReply, _ error) {
	q, err := s.newListQuery("", r.ListRequest, r.TimeZone)
	if err != nil {
		return reply, err
	}
	q.IDPrefix, q.Recurring, reply.Selection, reply.Now = header.Trim(r.ID), r.Recurring, q.spelled(), s.now()
	if reply.ListReply, err = s.listPage(ctx, q); err != nil {
		return reply, err
	}
	if onlySubject := q.selection == (selection{Pattern: q.Pattern}); q.IDPrefix != "" && names.IsLiteral(q.Pattern) && onlySubject && r.After == "" {
		found, err := s.find(ctx, q.Pattern, q.IDPrefix)
		if err != nil {
			return reply, err
		}
		reply.Messages = append(slices.DeleteFunc(found, isLive), reply.Messages...)
	}
	if len(reply.Messages) == 0 {
		reply.Messages = []api.Message{}
		return reply, s.checkMeant(r.Subject)
	}
	return reply, nil
}
