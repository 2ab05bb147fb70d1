package room

import (
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// standInBytes is how much of the publishers' messages may wait for an answer. Further messages get none.
const standInBytes = 16 << 20

// standIn answers the publishers of a closed log, as the server does for a stream that is full. Without it they
// get "no responders", which is also a refusal but does not say why.
//
// It has a connection of its own, so that a flood of publishes cannot delay barriers and records. It must stop
// before the log is opened, or a publisher could be refused a message that is stored.
type standIn struct {
	conn *nats.Conn
}

func startStandIn(connect func() (*nats.Conn, error), d names.Deployment, patterns []string) (*standIn, error) {
	conn, err := connect()
	if err != nil {
		return nil, fmt.Errorf("opening a connection to answer publishers: %w", err)
	}
	answer := api.FullStreamReply(d.LogStream())
	for _, pattern := range patterns {
		subscription, err := conn.Subscribe(d.Publish(pattern), func(msg *nats.Msg) {
			_ = msg.Respond(answer) // The publisher may have asked for no acknowledgement.
		})
		if err == nil {
			err = subscription.SetPendingLimits(-1, standInBytes/len(patterns))
		}
		if err != nil {
			conn.Close()
			return nil, fmt.Errorf("subscribing to %s: %w", d.Publish(pattern), err)
		}
	}
	return &standIn{conn: conn}, nil
}

// stop answers the messages that have arrived, and closes the connection.
func (s *standIn) stop() {
	closed := s.conn.StatusChanged(nats.CLOSED)
	if s.conn.Drain() == nil {
		<-closed
	}
	s.conn.Close()
}
