package peer

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

const (
	// lookTimeout is how long a look waits for the servers' reports.
	lookTimeout = time.Second
	// maxReports is how many of those reports may wait to be read.
	maxReports = 64
	// clientKind is nats-server's number for a client's connection.
	clientKind = 0
)

// finder asks the servers whether an instance has the subscription of its [Presence]. It sends a message that they
// only trace. Unlike "no responders", a trace is not misled by a subscriber to ">", and costs the instance nothing.
//
// One goroutine uses it. Call close when done.
type finder struct {
	conn    *nats.Conn
	names   names.Deployment
	inbox   string
	reports chan *nats.Msg
	// subscription is nil if the connection is closed. Every look then fails.
	subscription *nats.Subscription
	looks        int
}

// traceReport is what one server did with a traced message.
type traceReport struct {
	// Hops is the number of servers that it passed the message to. Each sends a report of its own.
	Hops   int          `json:"hops"`
	Events []traceEvent `json:"events"`
}

// traceEvent is the arrival of a traced message at a server ("in"), or its delivery ("eg").
type traceEvent struct {
	Type         string `json:"type"`
	Kind         int    `json:"kind"`
	Subscription string `json:"sub"`
	Error        string `json:"error"`
}

func newFinder(conn *nats.Conn, d names.Deployment) *finder {
	f := &finder{conn: conn, names: d, inbox: conn.NewInbox(), reports: make(chan *nats.Msg, maxReports)}
	f.subscription, _ = conn.ChanSubscribe(f.inbox+".*", f.reports)
	return f
}

func (f *finder) close() { _ = f.subscription.Unsubscribe() } // This fails only on a closed connection.

// look looks for an instance once.
func (f *finder) look(ctx context.Context, instance string) assignment.Look {
	return f.lookFor(ctx, instance, 1)
}

// lookFor is like look, but finds the instance only if it has at least this many subscriptions.
func (f *finder) lookFor(ctx context.Context, instance string, subscriptions int) assignment.Look {
	look := assignment.Look{At: time.Now(), Server: f.conn.ConnectedServerId()}
	if look.Server == "" {
		return look
	}
	f.looks++
	reportTo := f.inbox + "." + strconv.Itoa(f.looks)
	traced := nats.NewMsg(presenceSubject(f.names, instance))
	traced.Header.Set("Nats-Trace-Dest", reportTo)
	traced.Header.Set("Nats-Trace-Only", "true")
	if f.conn.PublishMsg(traced) == nil {
		look.Finding = f.readReports(ctx, reportTo, traced.Subject, subscriptions)
	}
	return look
}

// readReports reads the reports of one look, until they show whether enough subscribe to exactly this subject.
func (f *finder) readReports(ctx context.Context, reportTo, subject string, wanted int) assignment.Finding {
	timeout := time.NewTimer(lookTimeout)
	defer timeout.Stop()
	isDelivery := func(e traceEvent) bool { return e.Type == "eg" && e.Subscription == subject && e.Error == "" }
	isFromClient := func(e traceEvent) bool { return e.Type == "in" && e.Kind == clientKind }
	isFailure := func(e traceEvent) bool { return e.Error != "" }

	// The reports may come in any order.
	hasFirst := false
	for awaited := 1; awaited > 0 || !hasFirst; {
		var msg *nats.Msg
		select {
		case msg = <-f.reports:
		case <-timeout.C:
			return assignment.Unknown
		case <-ctx.Done():
			return assignment.Unknown
		}
		var report traceReport
		if msg.Subject != reportTo || json.Unmarshal(msg.Data, &report) != nil {
			continue
		}
		for _, event := range report.Events {
			if isDelivery(event) {
				wanted--
			}
		}
		if wanted <= 0 {
			return assignment.Found
		}
		if slices.ContainsFunc(report.Events, isFailure) {
			return assignment.Unknown
		}
		hasFirst = hasFirst || slices.ContainsFunc(report.Events, isFromClient)
		awaited += report.Hops - 1
	}
	return assignment.Missing
}
