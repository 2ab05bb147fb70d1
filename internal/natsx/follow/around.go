package follow

import (
	"context"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// Around does a binary search by time among a stream's messages that match a filter. It returns the last
// message whose timestamp isEarlier accepts, and the message after that. Either may be the zero value.
func Around(
	ctx context.Context, js natsjs.JetStream, stream, filter string, isEarlier func(time.Time) bool,
) (before, after StoredMessage, _ error) {
	info, err := Info(ctx, js, stream)
	if err != nil {
		return before, after, err
	}
	low, high := info.State.FirstSeq, info.State.LastSeq+1
	for low < high {
		middle := low + (high-low)/2
		msg, err := Get(ctx, js, stream, Query{NextOn: filter, Seq: middle})
		switch {
		case err != nil:
			return before, after, err
		case msg.Seq != 0 && isEarlier(msg.Time):
			before = msg
			low = msg.Seq + 1
		default:
			after = msg
			high = middle
		}
	}
	return before, after, nil
}
