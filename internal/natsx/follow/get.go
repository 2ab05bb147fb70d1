package follow

import (
	"context"
	"errors"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/api"
)

// patiences are those of a get's tries. The first are short, since a request that meets an election is never answered.
var patiences = [...]time.Duration{time.Second, 2 * time.Second, 7 * time.Second}

// Which picks a message: by sequence, the last on a subject, or the next on one from a sequence.
type Which struct {
	Seq    uint64 `json:"seq,omitempty"`
	LastOn string `json:"last_by_subj,omitempty"`
	NextOn string `json:"next_by_subj,omitempty"`
}

// Gotten is a message with its headers as they are stored.
type Gotten struct {
	Seq     uint64    `json:"seq"`
	Time    time.Time `json:"time"`
	Headers []byte    `json:"hdrs"`
	Data    []byte    `json:"data"`
}

// Get asks the stream's leader for one message, and returns the zero value if there is none. nats.go's
// own would fail on headers that it cannot decode, and would ask a replica that may lag if the stream
// allowed that.
func Get(ctx context.Context, js natsjs.JetStream, stream string, which Which) (m Gotten, err error) {
	for _, patience := range patiences {
		if m, err = get(ctx, js, stream, which, patience); !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			break
		}
	}
	return m, err
}

func get(ctx context.Context, js natsjs.JetStream, stream string, which Which, patience time.Duration) (Gotten, error) {
	ctx, stop := context.WithTimeout(ctx, patience)
	defer stop()
	type response struct {
		Message Gotten           `json:"message"`
		Error   *natsjs.APIError `json:"error"`
	}
	reply, err := api.Call[response](ctx, js.Conn(), provision.APIPrefix(js)+"STREAM.MSG.GET."+stream, which)
	if reply.Error != nil && reply.Error.ErrorCode != natsjs.JSErrCodeMessageNotFound {
		err = reply.Error
	}
	if err != nil {
		return Gotten{}, fmt.Errorf("reading from %s: %w", stream, err)
	}
	return reply.Message, nil
}
