package room

import (
	"context"
	"fmt"
	"strconv"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/natsx/buckets"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
)

const (
	// BallastBytes is room for the largest checkpoint, which has 8 MiB of bodies and one more message.
	BallastBytes = 12 << 20
	// maxPieceBytes is the size of a key's value, unless the server's max_payload calls for less.
	maxPieceBytes = 128 << 10
	// piecesInFlight is how many pieces are written at once.
	piecesInFlight = 32
)

// ballast is storage that the deployment takes in order to give it back when it needs the room. It is the
// keys "ballast.0", "ballast.1" and so on in the control bucket. Their values are zeros, which count toward
// a limit like any other bytes, and take no room in a backup.
//
// Its methods may be repeated, and several instances may call them at once.
type ballast struct {
	js     natsjs.JetStream
	bucket provision.Bucket
}

// pile is the ballast at one moment.
type pile struct {
	stream natsjs.Stream
	// pieces has an entry for the subject of each piece.
	pieces     map[string]uint64
	pieceBytes int64
	// bucketLimit is the bucket's max_bytes.
	bucketLimit int64
}

func (p *pile) bytes() int64 { return int64(len(p.pieces)) * p.pieceBytes }

// has reports whether the pile is as large as a size, rounded down to whole pieces.
func (p *pile) has(size int64) bool { return int64(len(p.pieces)) >= size/p.pieceBytes }

func (b ballast) filter() string { return b.bucket.Root + buckets.BallastPrefix + "*" }

// read lists the pieces. stream is the bucket's stream from an earlier pile, or nil.
func (b ballast) read(ctx context.Context, stream natsjs.Stream) (_ *pile, err error) {
	if stream == nil {
		stream, err = b.js.Stream(ctx, b.bucket.Stream)
	}
	var info *natsjs.StreamInfo
	if err == nil {
		info, err = stream.Info(ctx, natsjs.WithSubjectFilter(b.filter()))
	}
	if err == nil {
		err = follow.RequireLeader(info)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the ballast in bucket %s: %w", b.bucket.Name, err)
	}
	return &pile{
		stream:      stream,
		pieces:      info.State.Subjects,
		pieceBytes:  max(min(maxPieceBytes, b.js.Conn().MaxPayload()/2), 1),
		bucketLimit: info.Config.MaxBytes,
	}, nil
}

// grow writes the pieces that a pile lacks to have a size. It stops at the first failure.
func (b ballast) grow(ctx context.Context, from *pile, size int64) error {
	zeros := make([]byte, from.pieceBytes)
	writes, ctx := errgroup.WithContext(ctx)
	writes.SetLimit(piecesInFlight)
	missing := size/from.pieceBytes - int64(len(from.pieces))
	for number := 0; missing > 0 && ctx.Err() == nil; number++ {
		key := buckets.BallastPrefix + strconv.Itoa(number)
		if from.pieces[b.bucket.Root+key] > 0 {
			continue
		}
		missing--
		writes.Go(func() error {
			_, err := b.js.PublishMsg(ctx, b.bucket.PutMsg(key, zeros, 0))
			return err
		})
	}
	if err := writes.Wait(); err != nil {
		return fmt.Errorf("writing ballast to bucket %s: %w", b.bucket.Name, err)
	}
	return nil
}

// shrink purges the pieces beyond a size. A purge needs no room.
func (b ballast) shrink(ctx context.Context, from *pile, size int64) error {
	keep := uint64(size / from.pieceBytes)
	if err := from.stream.Purge(ctx, natsjs.WithPurgeSubject(b.filter()), natsjs.WithPurgeKeep(keep)); err != nil {
		return fmt.Errorf("purging ballast from bucket %s: %w", b.bucket.Name, err)
	}
	return nil
}
