package peer

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/sidecar/internal/request"
)

// LocalPartitions answers for the partitions that this instance follows. For any other partition,
// Query and Export return an error with the code [CodeMoved].
type LocalPartitions interface {
	// IsCurrent reports whether this instance follows a partition and has caught up with its log.
	IsCurrent(partition int) bool
	// Query answers a query.
	Query(ctx context.Context, q Query) (Report, error)
	// Export answers an export request, whose body is the JSON that the user sent.
	Export(ctx context.Context, body []byte) ([]byte, error)
}

// LocalInstance answers for this instance as a whole.
type LocalInstance interface {
	// Handle does what the request asks for, and returns the instance's report.
	Handle(ctx context.Context, r InstanceRequest) (InstanceReport, error)
}

// Listener receives what other instances send to this one. Its owner sets every exported field,
// and calls Start and then Stop.
type Listener struct {
	Conn       *nats.Conn
	Names      names.Deployment
	InstanceID string
	Runner     *request.Runner
	Answers    *Answers
	Partitions LocalPartitions
	Instance   LocalInstance

	subscriptions []*nats.Subscription
}

// Start subscribes to the instance's subjects. The context limits the work on the requests that
// arrive. Call Stop even if Start fails.
func (l *Listener) Start(ctx context.Context) error {
	for subject, callback := range map[string]nats.MsgHandler{
		answerSubject(l.Names, l.InstanceID):          l.Answers.receive,
		querySubject(l.Names, l.InstanceID):           l.callback(ctx, request.Typed(l.query)),
		exportSubject(l.Names, l.InstanceID):          l.callback(ctx, l.export),
		instanceRequestSubject(l.Names, l.InstanceID): l.callback(ctx, request.Typed(l.instanceRequest)),
	} {
		subscription, err := l.Conn.Subscribe(subject, callback)
		if err != nil {
			return err
		}
		l.subscriptions = append(l.subscriptions, subscription)
	}
	return nil
}

// Stop ends the subscriptions.
func (l *Listener) Stop() {
	for _, subscription := range l.subscriptions {
		_ = subscription.Unsubscribe() // This fails only on a closed connection.
	}
}

func (l *Listener) callback(ctx context.Context, handle request.Handler) nats.MsgHandler {
	return func(msg *nats.Msg) { l.Runner.Serve(ctx, msg.Reply, "", msg.Data, handle) }
}

func (l *Listener) query(ctx context.Context, _ string, q Query) (Report, error) {
	return l.Partitions.Query(ctx, q)
}

func (l *Listener) export(ctx context.Context, _ string, body []byte) ([]byte, error) {
	return l.Partitions.Export(ctx, body)
}

func (l *Listener) instanceRequest(ctx context.Context, _ string, r InstanceRequest) (InstanceReport, error) {
	return l.Instance.Handle(ctx, r)
}
