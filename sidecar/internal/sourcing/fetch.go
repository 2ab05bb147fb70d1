package sourcing

import (
	"context"
	"maps"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/reading"
)

const (
	// fetchAtOnce is how many messages are in memory together.
	fetchAtOnce = 32
	// maxHeaderBytes is the server's limit on the headers of a stored message.
	maxHeaderBytes = 65535
	// copyHeaderBytes is at least what the server's header adds to a copy, apart from the names in it.
	copyHeaderBytes = 80
	// maxReferenceHeaderBytes is how much of its headers is kept for a message that is too large.
	maxReferenceHeaderBytes = 4 << 10
	// unpublishable holds the names of headers that no client could publish. Admission does not know it, and so
	// dead-letters the message, as it would have done with a copy.
	unpublishable = "Delayer-Bad-Header-Name"
)

// fetch reads missing messages from the origin, and stores them in the log. They lie within a boundary that every
// partition has, so none of them can still be accepted as a copy.
func (r *round) fetch(ctx context.Context, p *pass, state *streams.Origin, missing []streams.Range) error {
	var all []uint64
	for _, gap := range missing {
		for seq := gap.First; seq <= gap.Last; seq++ {
			all = append(all, seq)
		}
	}
	for seqs := range slices.Chunk(all, fetchAtOnce) {
		messages, err := r.Streams.Get(ctx, p.Source.Stream, seqs)
		if err == nil {
			err = r.confirmOrigin(ctx, p.Source.Stream, state)
		}
		if err != nil {
			return err
		}
		messages = slices.DeleteFunc(messages, func(m streams.OriginMessage) bool { return m.Seq == 0 })
		var entries []*nats.Msg
		for i := range messages {
			if r.stopsServer(p, &messages[i]) && messages[i].Seq > r.log.Progress[p.copying(r.Names)].Seq {
				r.closeReading(p)
			}
			entries = append(entries, r.entryFor(p, &messages[i]))
		}
		if err := r.Log.StoreFetched(ctx, p.copying(r.Names), entries); err != nil {
			return err
		}

		p.Gaps = without(p.Gaps, rangesOf(seqs))
		r.heir(p).Fetched += uint64(len(entries))
		r.miss(p, state, uint64(len(seqs)-len(entries)), causeRemoved)
		r.origin(p.Source.Stream).TakenAt = r.log.LastTime
	}
	if len(p.Gaps) > 0 {
		r.raiseVersion(r.log) // The partitions can forget this batch before the next comes.
	}
	r.hurry(busyPause)
	return nil
}

// stopsServer reports whether a message is, or may be, too large for the server to copy.
func (r *round) stopsServer(p *pass, m *streams.OriginMessage) bool {
	name := p.copying(r.Names).Name(p.Identity)
	headerBytes := m.HeaderBytes + copyHeaderBytes + len(name.Stream+name.Filters+name.Destinations+m.Subject)
	return headerBytes > maxHeaderBytes || headerBytes+len(m.Data) > r.MaxMessageBytes
}

// entryFor returns the entry for a fetched message. The entry of a message that is too large only refers to it.
func (r *round) entryFor(p *pass, m *streams.OriginMessage) *nats.Msg {
	h := nats.Header{}
	for _, name := range slices.Sorted(maps.Keys(m.Header)) {
		switch {
		case !header.IsPublishable(name):
			h.Add(unpublishable, name)
		case !header.IsBrokers(name):
			h[name] = m.Header[name]
		}
	}
	fetched := reading.Fetched{Token: p.Token, Seq: m.Seq}
	h.Set(header.Fetched, fetched.String())
	if size := headerBytes(h) + copyHeaderBytes; size <= maxHeaderBytes && size+len(m.Data) <= r.MaxMessageBytes {
		return &nats.Msg{Subject: m.Subject, Header: h, Data: m.Data}
	}

	// The ID is kept, so that a cancel still applies, and a dead letter can be found.
	defaults := p.defaults()
	id, _ := reading.FindID(h, m.Data, &defaults) // Without an ID, the entry is refused as too large anyway.
	if headerBytes(h) > maxReferenceHeaderBytes {
		maps.DeleteFunc(h, func(name string, _ []string) bool { return !header.IsOwn(name) })
	}
	if headerBytes(h) > maxReferenceHeaderBytes {
		clear(h)
	}
	if id != "" && len(id) <= header.MaxNameBytes && !header.Has(h, header.Move) {
		header.Remove(h, header.ID)
		h.Set(header.ID, id)
	}
	fetched.TooLarge = uint64(m.HeaderBytes + len(m.Data))
	h.Set(header.Fetched, fetched.String())
	return &nats.Msg{Subject: m.Subject, Header: h}
}

func headerBytes(h nats.Header) int { return (&nats.Msg{Header: h}).Size() }
