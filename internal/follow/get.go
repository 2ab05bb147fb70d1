package follow

import (
	"context"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/api"
	"github.com/nats-delayer/delayer/internal/provision"
)

const getTimeout = 10 * time.Second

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
func Get(ctx context.Context, js natsjs.JetStream, stream string, which Which) (Gotten, error) {
	ctx, stop := context.WithTimeout(ctx, getTimeout)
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
