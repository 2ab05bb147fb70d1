package sidecar

import (
	"context"
	"fmt"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/tracker"
)

// offer is the record in flight.
type offer struct {
	after   uint64
	encoded []byte
	// insistAt is when to stop trusting that the record got through.
	insistAt int64
	stop     context.CancelFunc // set while insisting
}

// append offers a record for the place after the last one read. Whichever record takes that place
// comes to onRecord, and until then no other is offered.
func (p *partition) append(record *tracker.Record) {
	o := &offer{after: p.tracker.LastRecord(), encoded: codec.EncodeRecord(record)}
	o.insistAt = p.clock.now() + int64(p.log.Offer(p.number, o.after, o.encoded))
	p.offered = o
}

// insist repeats a record that is slow to come back. It returns when to be called again.
func (p *partition) insist(ctx context.Context) (wake int64) {
	o := p.offered
	if o == nil || o.stop != nil {
		return tracker.Never
	}
	if p.clock.now() < o.insistAt {
		return o.insistAt
	}
	ctx, o.stop = context.WithCancel(ctx)
	trouble := func(cause error) {
		p.mail.Put(func() {
			text := fmt.Sprintf("stream %s takes no record, so nothing leaves: %v", p.names.LogStream(), cause)
			if p.offered != o {
				return
			}
			if p.refused = api.IsFull(cause); p.trouble.Swap(&text) == nil {
				p.warn("cannot write to the log, so nothing leaves; trying again", "partition", p.number, "error", cause)
			}
		})
	}
	p.helpers.Go(func() {
		if err := p.log.Append(ctx, p.number, o.after, o.encoded, trouble); err != nil {
			p.mail.Put(func() { p.failure = err })
		}
	})
	return tracker.Never
}
