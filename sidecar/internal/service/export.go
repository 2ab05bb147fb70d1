package service

import (
	"context"
	"errors"
	"math"
	"strings"

	"github.com/nats-delayer/delayer/internal/natsx/blockstore"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/transfer"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
	"github.com/nats-delayer/delayer/sidecar/internal/request"
	"github.com/nats-delayer/delayer/tracker"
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
// because a message's sequence is the same on every instance, and a move does not change it. A
// request can also ask for a page of controls, which are in export_controls.go.
type exporter struct {
	peers    *peer.Client
	validate *validator
	controls *controlExporter
}

func newExporter(
	c Config, peers *peer.Client, leaders *leaders, validate *validator, maxReplyBytes func() int,
) *exporter {
	controls := &controlExporter{
		peers:         peers,
		leaders:       leaders,
		store:         blockstore.New(c.JetStream, c.Names),
		versions:      c.Versions,
		maxReplyBytes: maxReplyBytes,
	}
	return &exporter{peers: peers, validate: validate, controls: controls}
}

// export checks a request, and passes it to an instance that follows the partition if it concerns one.
func (e *exporter) export(ctx context.Context, _ string, body []byte) ([]byte, error) {
	r, err := parseExport(e.validate, body)
	if err != nil {
		return nil, err
	}
	if r.Part == "" || r.Part == api.HoldsPart {
		return e.peers.Export(ctx, r.Partition, body)
	}
	page, err := e.controls.page(ctx, r.Part, r.After)
	if err != nil {
		return nil, err
	}
	return request.Encode(page)
}

// checkedExport is an export request that has been checked.
type checkedExport struct {
	api.ExportRequest
	selection peer.Selection
}

// parseExport decodes and checks the body of an export request.
func parseExport(v *validator, body []byte) (checkedExport, error) {
	r, err := request.Decode[api.ExportRequest](body)
	if err != nil {
		return checkedExport{}, err
	}
	if r.Partition < 0 || r.Partition >= v.partitions {
		return checkedExport{}, request.Invalid("partition %d: use 0 to %d", r.Partition, v.partitions-1)
	}
	selection, err := v.parseSelection(r.Selection, "")
	if err != nil {
		return checkedExport{}, err
	}
	return checkedExport{ExportRequest: r, selection: selection}, v.checkNotMistyped(r.Subject)
}

// Export reads one page of an export from a partition that this instance follows.
func (l *localPartitions) Export(ctx context.Context, body []byte) ([]byte, error) {
	r, err := parseExport(l.validate, body)
	if err != nil {
		return nil, err
	}
	partition, _ := l.lookup(r.Partition)
	if partition == nil {
		return nil, ErrMoved
	}
	if r.Part == api.HoldsPart {
		return l.exportHolds(ctx, r.Partition, partition, r.After)
	}
	page, err := l.exportMessages(ctx, partition, &r)
	if err != nil {
		return nil, err
	}
	if r.Format < transfer.CurrentFormat {
		suitFirstRelease(page)
	} else if err := partition.Inspect(ctx, 0, sparedStep(page)); err != nil {
		return nil, err
	}
	return codec.EncodeExportPage(page), nil
}

func (l *localPartitions) exportMessages(
	ctx context.Context, partition Partition, r *checkedExport,
) (*codec.ExportPage, error) {
	last, err := l.leaders.last(ctx, r.Partition, "")
	if err != nil {
		return nil, err
	}
	sweep := &model.Sweep{
		Selector: selectorFor(r.selection),
		Next:     r.From,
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
	return &extract.ExportPage, nil
}

// sparedStep lists the messages of a page that a hold covers. The export has that hold too, and without
// the mark the hold would cancel them when they are imported.
func sparedStep(page *codec.ExportPage) step {
	return func(t *tracker.Partition) bool {
		for i := range page.Messages {
			if message := &page.Messages[i]; t.IsSpared(message) {
				page.Spared = append(page.Spared, message.Seq)
			}
		}
		return true
	}
}

// suitFirstRelease makes a page readable by the first release's export, which would crash on a mode that
// it does not know. That mode becomes a header of the message. This version's import takes the header
// for the mode, and the first release's import refuses the line by the header's name.
func suitFirstRelease(page *codec.ExportPage) {
	page.IsFirstVersion = true
	for i := range page.Messages {
		message := &page.Messages[i]
		message.Debounce = nil // the due time has been bounded already
		if message.RetryOf != nil {
			message.ID = message.PortableID()
			message.RetryOf = nil
		}
		if mode := header.Mode(message.Mode); mode > header.Core {
			page.Bodies[i].Header += header.Pack(map[string][]string{header.Delivery: {mode.String()}})
			message.Mode = uint8(header.Auto)
		}
	}
}

// userHeaders filters packed headers, and keeps those that a delivery would carry.
func userHeaders(packed string) string {
	var kept strings.Builder
	for line := range strings.Lines(packed) {
		name, _, _ := strings.Cut(line, ":")
		if header.IsUsers(name) || header.IsForTarget(name) {
			kept.WriteString(line)
		}
	}
	return kept.String()
}
