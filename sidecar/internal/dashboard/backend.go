package dashboard

import (
	"context"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/sidecar/internal/request"
	"github.com/nats-delayer/delayer/sidecar/internal/service"
)

// optionalPartTimeout is how long a request waits for something that the page can do without.
const optionalPartTimeout = time.Second

const verbMessage = "message"

// Backend answers the page's requests, by calling the service in the same process. It is safe for
// concurrent use.
//
// The page may use some verbs of the NATS API, but it cannot schedule messages or apply processors.
// It also has verbs of its own, which show message bodies. Those are not served over NATS, where
// permission to schedule on a subject would also allow reading its message bodies.
type Backend struct {
	runner   *request.Runner
	handlers map[string]request.Handler
}

// NewBackend returns the backend for a service. After the service has stopped, it refuses all requests.
func NewBackend(s *service.Service) *Backend {
	overview := &overview{instance: s.Peers.InstanceID, monitor: s.Monitor, queries: s.Queries}
	messages := &messages{queries: s.Queries}
	charts := &charts{peers: s.Peers, now: s.Queries.Now}
	letters := &deadLetters{config: s.DeadLetters, queries: s.Queries}
	return &Backend{
		runner: s.Runner,
		handlers: map[string]request.Handler{
			api.Cancel:             s.Commands.Cancel,
			api.Move:               request.Typed(s.Commands.Move),
			api.Pause:              request.Typed(s.Commands.Pause),
			api.Resume:             request.Typed(s.Commands.Resume),
			api.CancelMatching:     request.Typed(s.Commands.CancelMatching),
			api.MoveMatching:       request.Typed(s.Commands.MoveMatching),
			api.RetryDead:          request.Typed(s.Commands.RetryDead),
			api.ShowProcessors:     request.Typed(s.Processors.Show),
			api.ProcessorsHistory:  request.Typed(s.Processors.History),
			api.RollbackProcessors: request.Typed(s.Processors.Rollback),
			api.CronNext:           request.Typed(s.Queries.CronNext),

			"overview":  request.Typed(overview.get),
			"search":    request.Typed(messages.search),
			verbMessage: request.Typed(messages.get),
			"due":       request.Typed(messages.due),
			"forecast":  request.Typed(charts.forecast),
			"activity":  request.Typed(charts.activity),
			"letters":   request.Typed(letters.list),
			"letter":    request.Typed(letters.get),
			"discard":   request.Typed(letters.remove),
		},
	}
}

// classOf returns the class of a request. The page shares each limit with the NATS API.
func classOf(verb string) request.Class {
	switch verb {
	case "search", "letters", "letter":
		return request.Listing
	case "overview", "forecast", "activity":
		return request.Monitoring
	}
	return request.ClassOf(verb)
}

// Answer handles one request of the page. It is an [AnswerFunc].
func (b *Backend) Answer(ctx context.Context, verb, target string, body []byte) ([]byte, *api.Error) {
	handle := b.handlers[verb]
	if handle == nil {
		return nil, request.NotFound("the dashboard has no request %s", problem.Quote(verb))
	}
	needsTarget := verb == api.Move || verb == verbMessage
	if target != "" || needsTarget {
		if refusal := names.CheckSubject(target); refusal != nil {
			return nil, request.AsError(refusal)
		}
	}
	reply, err := b.runner.Call(ctx, classOf(verb), target, body, handle)
	if err != nil {
		return nil, request.AsError(err)
	}
	return reply, nil
}

// overview answers the request that every view of the page repeats.
type overview struct {
	instance string
	monitor  *service.Monitor
	queries  *service.Queries
}

type overviewReply struct {
	api.StatusReply
	Settings api.SettingsReply `json:"settings"`
	Instance string            `json:"instance"`
	// DeadLetters is left out if their stream does not answer.
	DeadLetters *uint64   `json:"dead_letters,omitempty"`
	Now         time.Time `json:"now"`
}

// get returns the deployment's status, with this instance's settings and the broker's time.
func (o *overview) get(ctx context.Context, _ string, _ struct{}) (overviewReply, error) {
	status, err := o.monitor.Status(ctx, "", struct{}{})
	if err != nil {
		return overviewReply{}, err
	}
	ctx, stop := context.WithTimeout(ctx, optionalPartTimeout)
	defer stop()
	deadLetterCount := o.monitor.CountDeadLetters(ctx)
	return overviewReply{
		StatusReply: status,
		Settings:    o.queries.Settings(),
		Instance:    o.instance,
		DeadLetters: deadLetterCount,
		Now:         o.queries.Now(),
	}, nil
}
