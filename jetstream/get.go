package jetstream

import (
	"context"
	"fmt"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/api"
	"github.com/nats-delayer/delayer/internal/provision"
)

// Last is the sequence of a target's newest entry or, with no target, of the partition's newest
// message. The stream's leader answers, so whatever was acknowledged before is at or below it.
func (l *Log) Last(ctx context.Context, partition int, target string) (uint64, error) {
	if target == "" {
		return l.lastOn(ctx, l.layout.Names.InPartition(partition, ">"))
	}
	return l.lastOn(ctx, l.layout.Names.InPartition(partition, entryToken+"."+target))
}

func (l *Log) lastOn(ctx context.Context, subject string) (uint64, error) {
	stored, err := l.get(ctx, getRequest{LastOn: subject})
	return stored.Seq, err
}

type getRequest struct {
	Seq    uint64 `json:"seq,omitempty"`
	LastOn string `json:"last_by_subj,omitempty"`
}

type gotten struct {
	Seq     uint64 `json:"seq"`
	Headers []byte `json:"hdrs"`
}

// get returns the zero value if there is no such message. nats.go's own would fail on headers that
// it cannot decode, and would ask a replica that may lag if the stream allowed that.
func (l *Log) get(ctx context.Context, request getRequest) (gotten, error) {
	type response struct {
		Message gotten           `json:"message"`
		Error   *natsjs.APIError `json:"error"`
	}
	stream := l.layout.Names.LogStream()
	reply, err := api.Call[response](ctx, l.js.Conn(), provision.APIPrefix(l.js)+"STREAM.MSG.GET."+stream, request)
	if reply.Error != nil && reply.Error.ErrorCode != natsjs.JSErrCodeMessageNotFound {
		err = reply.Error
	}
	if err != nil {
		return gotten{}, fmt.Errorf("reading from %s: %w", stream, err)
	}
	return reply.Message, nil
}
