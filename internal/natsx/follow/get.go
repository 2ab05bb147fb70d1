package follow

import (
	"context"
	"errors"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/election"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
)

// shortGetTimeouts has the timeouts of the first attempts that Get makes. They are short, because a request
// can also be lost with no election, as on a route that breaks.
var shortGetTimeouts = [...]time.Duration{time.Second, 2 * time.Second}

// lastGetTimeout is the usual timeout of the last attempt.
const lastGetTimeout = 7 * time.Second

// Query selects one message of a stream. It is the body of JetStream's STREAM.MSG.GET request.
type Query struct {
	// Seq alone selects the message with that sequence.
	Seq uint64 `json:"seq,omitempty"`
	// LastOn selects the last message on a subject.
	LastOn string `json:"last_by_subj,omitempty"`
	// NextOn selects the first message on a subject whose sequence is Seq or higher.
	NextOn string `json:"next_by_subj,omitempty"`
	// From takes the place of Seq. It selects the first message that was stored at that time or later.
	From time.Time `json:"start_time,omitzero"`
}

// StoredMessage is a message as the stream stores it, with its headers not yet decoded. A Seq of
// zero means that there is no such message.
type StoredMessage struct {
	Subject string    `json:"subject"`
	Seq     uint64    `json:"seq"`
	Time    time.Time `json:"time"`
	Headers []byte    `json:"hdrs"`
	Data    []byte    `json:"data"`
}

// Get asks the stream's leader for one message. If there is no such message, it returns the zero
// StoredMessage and no error. It waits through an election.
//
// nats.go's own GetMsg is not used, for two reasons. It fails on headers that it cannot decode. And
// if the stream allows direct gets, it asks any replica, which may be behind the leader.
func Get(ctx context.Context, js natsjs.JetStream, stream string, query Query) (StoredMessage, error) {
	try := func(ctx context.Context) (StoredMessage, error) { return getOnce(ctx, js, stream, query) }
	for _, timeout := range shortGetTimeouts {
		attempt, stop := context.WithTimeout(ctx, timeout)
		msg, err := election.Await(attempt, js, stream, try)
		stop()
		attemptTimedOut := errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil
		if !attemptTimedOut {
			return msg, err
		}
	}
	ctx, stop := wait.Timeout(ctx, fmt.Sprint("getting from ", stream, query), lastGetTimeout)
	defer stop()
	return election.Await(ctx, js, stream, try)
}

func getOnce(ctx context.Context, js natsjs.JetStream, stream string, query Query) (StoredMessage, error) {
	type response struct {
		Message StoredMessage    `json:"message"`
		Error   *natsjs.APIError `json:"error"`
	}
	subject := provision.APIPrefix(js) + "STREAM.MSG.GET." + stream
	reply, err := api.Call[response](ctx, js.Conn(), subject, query)
	if reply.Error != nil && reply.Error.ErrorCode != natsjs.JSErrCodeMessageNotFound {
		err = reply.Error
	}
	if err != nil {
		return StoredMessage{}, fmt.Errorf("reading from %s: %w", stream, err)
	}
	return reply.Message, nil
}

// Info returns a stream's config and state. It fails unless the answer came from the stream's
// leader.
func Info(ctx context.Context, js natsjs.JetStream, name string) (*natsjs.StreamInfo, error) {
	stream, err := election.Resend(ctx, js, name, func(ctx context.Context) (natsjs.Stream, error) {
		return js.Stream(ctx, name)
	})
	if err != nil {
		return nil, err
	}
	info := stream.CachedInfo()
	return info, RequireLeader(info)
}

// RequireLeader returns an error if a stream's info may be out of date. While a stream has no
// leader, each replica answers a request for the info with its own state, which may be behind.
func RequireLeader(info *natsjs.StreamInfo) error { return election.RequireLeader(info) }
