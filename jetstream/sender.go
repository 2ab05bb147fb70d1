package jetstream

import (
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/tracker"
)

// Sender publishes to targets without waiting, and reports what came of each message.
//
// It has a connection of its own, for two reasons. Nothing may be buffered across a reconnect, or
// it would go out late and out of order; and a burst must not queue ahead of barriers and records.
type Sender struct {
	conn   *nats.Conn
	inbox  string
	logger *slog.Logger
	closed chan struct{}

	mu       sync.Mutex
	flights  map[uint64]*flight
	byLane   map[string][]*flight
	lastID   uint64
	progress map[string]progress // by stream
	sweeper  *time.Timer
	sweeping bool
	// lastDenial is the last permissions error that has been acted on.
	lastDenial error
	// marked flights have their mark back, and wait for a denial that may concern them.
	marked        []*flight
	toldUnawaited time.Time
}

// Parcel is one message of a flight.
type Parcel struct {
	Seq   uint64
	Route Route
}

// NewSender opens a second connection with the address and credentials of like.
func NewSender(like *nats.Conn, logger *slog.Logger) (*Sender, error) {
	s := &Sender{
		logger: logger, closed: make(chan struct{}),
		flights: map[uint64]*flight{}, byLane: map[string][]*flight{}, progress: map[string]progress{},
	}
	s.sweeper = time.AfterFunc(time.Hour, s.sweep)
	s.sweeper.Stop()

	options := like.Opts
	options.Name += " (deliveries)"
	options.AllowReconnect, options.MaxReconnect, options.IgnoreAuthErrorAbort = true, -1, true
	options.ReconnectBufSize, options.ReconnectOnFlusherError = -1, true
	options.ReconnectWait = min(options.ReconnectWait, 250*time.Millisecond)
	options.NoEcho, options.RetryOnFailedConnect, options.NoCallbacksAfterClientClose = false, false, false
	options.ConnectedCB, options.ReconnectedCB, options.ReconnectErrCB = nil, nil, nil
	options.DiscoveredServersCB, options.LameDuckModeHandler = nil, nil
	options.AsyncErrorCB = func(_ *nats.Conn, _ *nats.Subscription, err error) { s.onError(err) }
	options.DisconnectedErrCB = func(*nats.Conn, error) { s.onDisconnect() }
	options.ClosedCB = func(*nats.Conn) { close(s.closed) }

	conn, err := options.Connect()
	if err != nil {
		return nil, fmt.Errorf("opening the connection for deliveries: %w", err)
	}
	s.mu.Lock()
	s.conn, s.inbox = conn, conn.NewInbox()+"."
	s.mu.Unlock()
	replies, err := conn.Subscribe(s.inbox+"*", s.onReply)
	if err == nil {
		// The flights are the bound.
		err = replies.SetPendingLimits(-1, -1)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close drops the connection. Flights still in the air end as unsure.
func (s *Sender) Close() {
	s.conn.Close()
	<-s.closed
	s.sweeper.Stop()
}

// Closed is closed once the connection is, which the server can cause too.
func (s *Sender) Closed() <-chan struct{} { return s.closed }

// Connected reports whether a message could be sent now.
func (s *Sender) Connected() bool { return s.conn.IsConnected() }

// Send publishes one lane's parcels in order, as one flight. fill sets the subject, headers and body of
// each; msg is reused, with what fill left in it. done is called once, from any goroutine, with one
// settle for each parcel, and must not block.
func (s *Sender) Send(lane string, parcels []Parcel, fill func(i int, msg *nats.Msg), done func([]tracker.Settle)) {
	f := s.takeOff(lane, parcels, done)
	reply := append(strconv.AppendUint([]byte(s.inbox), f.id, 36), '-')
	var msg nats.Msg
	marked := false
	for i, parcel := range parcels {
		fill(i, &msg)
		msg.Reply = string(strconv.AppendInt(reply, int64(i), 36))
		marked = marked || !parcel.Route.Acked

		if err := s.conn.PublishMsg(&msg); err != nil && !s.onPublishError(f, i, err) {
			break
		}
	}
	// Core NATS answers only if nobody listens. The mark comes back behind any such answer.
	if marked {
		_ = s.conn.Publish(string(reply), nil) // if it is lost, the flight ends as unsure
	}
}

// onPublishError reports whether the rest of the flight may still go.
func (s *Sender) onPublishError(f *flight, i int, err error) bool {
	outcome, fault := classifyPublishError(err)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.land(f, i, outcome, fault)
	if outcome == tracker.Rejected {
		return true
	}
	for i++; i < len(f.parcels); i++ {
		s.land(f, i, tracker.Refused, nil)
	}
	return false
}
