package service

import (
	"context"
	"errors"
	"math"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
)

// One reply of an export has at most about this many messages and bytes. Replies are kept small,
// because they share a connection with the barriers and records that deliveries wait for.
const (
	exportPageMessages = 1024
	exportPageBytes    = 1 << 20
)

// exporter handles export requests. Each request calls it on its own goroutine.
//
// A request asks for the next page of one partition's pending messages. Pages go by sequence,
// because a message's sequence is the same on every instance, and a move does not change it.
type exporter struct {
	peers    *peer.Client
	validate *validator
}

// export checks a request, and passes it to an instance that follows the partition.
func (e *exporter) export(ctx context.Context, _ string, body []byte) ([]byte, error) {
	r, err := e.validate.parseExport(body)
	if err != nil {
		return nil, err
	}
	return e.peers.Export(ctx, r.partition, body)
}

// Export reads one page of an export from a partition that this instance follows.
func (l *localPartitions) Export(ctx context.Context, body []byte) ([]byte, error) {
	r, err := l.validate.parseExport(body)
	if err != nil {
		return nil, err
	}
	partition, _ := l.lookup(r.partition)
	if partition == nil {
		return nil, ErrMoved
	}
	last, err := l.log.Last(ctx, r.partition, "")
	if err != nil {
		return nil, err
	}
	sweep := &model.Sweep{
		Selector: selectorFor(r.selection),
		Next:     r.from,
		UpTo:     math.MaxUint64,
		Limit:    exportPageMessages,
	}
	extract, err := partition.Extract(ctx, last, sweep, min(l.maxReplyBytes(), exportPageBytes))
	if err != nil {
		return nil, err
	}
	err = l.bodyReader.Fill(ctx, extract)
	if errors.Is(err, checkpoint.ErrStale) {
		return nil, ErrMoved // This error makes the peer client ask again.
	}
	if err != nil {
		return nil, err
	}
	// The messages' own fields already say what delayer's headers asked for. With those headers left
	// out, even the largest message fits in a reply.
	for i := range extract.Bodies {
		extract.Messages[i].Fault = nil
		body := &extract.Bodies[i]
		if body.Lost {
			body.Header = ""
		} else {
			body.Header = userHeaders(body.Header)
		}
	}
	return codec.EncodeExportPage(&extract.ExportPage), nil
}

// userHeaders filters packed headers, and keeps the publisher's own, which a delivery would carry.
func userHeaders(packed string) string {
	var kept strings.Builder
	for line := range strings.Lines(packed) {
		name, _, _ := strings.Cut(line, ":")
		if header.IsUsers(name) {
			kept.WriteString(line)
		}
	}
	return kept.String()
}
