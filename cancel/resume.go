package cancel

import (
	"context"
	"errors"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
)

var errRewritten = errors.New("the bucket is not the one that was read, so it is read again from the start")

// bookmark is how far the bucket has been read. It lets a new consumer go on from there, so that an election or a
// reconnect does not cost a load of every block. It belongs to the bucket's reader.
//
// A follow.Reader that goes on by itself needs its last message to be there still, and a bucket removes any of them.
type bookmark struct {
	js     natsjs.JetStream
	stream string

	// seq and time are those of the last message that was read. seq is zero if reading begins at the start.
	seq  uint64
	time int64
	// created is when the stream that was read was created.
	created time.Time
}

// verify checks that the stream goes on from what was read. A restore makes a new stream, and a power loss cuts
// off its end and uses those sequences again. verify then resets the bookmark, and returns errRewritten.
func (m *bookmark) verify(ctx context.Context) error {
	ctx, stop := context.WithTimeout(ctx, putTimeout)
	defer stop()
	info, err := follow.Info(ctx, m.js, m.stream)
	if err != nil {
		return err
	}
	if m.seq == 0 {
		m.created = info.Created
		return nil
	}
	later, err := follow.Get(ctx, m.js, m.stream, follow.Query{NextOn: ">", From: time.Unix(0, m.time+1)})
	if err != nil {
		return err
	}
	reusesSequences := info.State.LastSeq < m.seq || later.Seq != 0 && later.Seq <= m.seq
	if reusesSequences || !info.Created.Equal(m.created) {
		m.seq = 0
		return errRewritten
	}
	return nil
}
