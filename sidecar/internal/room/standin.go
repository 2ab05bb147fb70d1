package room

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/jetstream"
)

const (
	// standInBytes is how much of the publishers' messages may wait for an answer. Further messages get none.
	standInBytes = 16 << 20
	// maxAnswers is how many answers share one look at the log, and lookInterval is the time between two looks.
	maxAnswers   = 16 << 10
	lookInterval = 10 * time.Millisecond
)

// standIn answers the publishers of a closed log, as the server does for a stream that is full. Without it they
// get "no responders", which is also a refusal but does not say why.
//
// Another instance or an operator can open the log at any moment, and a publisher must not be refused a message
// that is stored. So a message is answered only if the log is seen to be closed after the message has arrived.
//
// It has a connection of its own, so that a flood of publishes cannot delay barriers and records.
type standIn struct {
	conn   *nats.Conn
	log    *jetstream.Log
	answer []byte
	looks  *rate.Limiter
	cancel context.CancelFunc
}

func startStandIn(config *Config) (*standIn, error) {
	conn, err := config.Connect()
	if err != nil {
		return nil, fmt.Errorf("opening a connection to answer publishers: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	s := &standIn{
		conn:   conn,
		log:    config.Log,
		answer: api.FullStreamReply(config.Log.Name()),
		looks:  rate.NewLimiter(rate.Every(lookInterval), 1),
		cancel: cancel,
	}
	for _, pattern := range config.Subjects {
		subject := config.Names.Publish(pattern)
		subscription, err := conn.Subscribe(subject, s.newHandler(ctx))
		if err == nil {
			err = subscription.SetPendingLimits(-1, standInBytes/len(config.Subjects))
		}
		if err != nil {
			s.stop()
			return nil, fmt.Errorf("subscribing to %s: %w", subject, err)
		}
	}
	return s, nil
}

// newHandler returns the handler of one subscription. It refuses the messages that are waiting together.
func (s *standIn) newHandler(ctx context.Context) nats.MsgHandler {
	var inboxes []string
	return func(msg *nats.Msg) {
		if msg.Reply != "" {
			inboxes = append(inboxes, msg.Reply)
		}
		// The count includes this message.
		waiting, _, _ := msg.Sub.Pending()
		if len(inboxes) >= maxAnswers || len(inboxes) > 0 && waiting <= 1 {
			s.refuse(ctx, inboxes)
			inboxes = nil
		}
	}
}

func (s *standIn) refuse(ctx context.Context, inboxes []string) {
	ctx, stop := context.WithTimeout(ctx, checkTimeout)
	defer stop()
	if s.looks.Wait(ctx) != nil || !s.log.ConfirmClosed(ctx) {
		return
	}
	for _, inbox := range inboxes {
		_ = s.conn.Publish(inbox, s.answer) // The publisher then times out, which is no false answer.
	}
}

// stop answers the messages that have arrived, and closes the connection. Call it before the log is opened.
func (s *standIn) stop() {
	closed := s.conn.StatusChanged(nats.CLOSED)
	if s.conn.Drain() == nil {
		<-closed
	}
	s.cancel()
	s.conn.Close()
}
