package jetstream

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
)

const (
	// fewGets is the most requests that a listing makes if it can use a consumer instead.
	fewGets = 64
	// listFor is how long a listing goes on before it returns what it has.
	listFor = time.Second
	// noConsumerFor is how long no consumer is tried on an origin after one could not be created.
	noConsumerFor = 5 * time.Minute
)

// List says which messages lie in some ranges of an origin. It takes a request for each range and each
// message. If those are many, it reads the headers through a consumer, where the login and the account allow one.
func (o *Origins) List(ctx context.Context, query streams.ListQuery) (streams.Listing, error) {
	endpoint := "CONSUMER.CREATE." + query.Stream
	if o.isAvoided(endpoint) {
		return o.listByGets(ctx, query)
	}
	if len(query.Ranges) <= fewGets {
		few := query
		few.Limit = fewGets
		listing, err := o.listByGets(ctx, few)
		if err != nil || len(listing.Messages) < fewGets {
			return listing, err
		}
	}

	// A consumer that has nothing to send would not say so.
	first, err := o.Find(ctx, query.Stream, follow.Query{Seq: query.Ranges[0].First, NextOn: query.Filter})
	if end := query.Ranges[len(query.Ranges)-1].Last; err != nil || first.Seq == 0 || first.Seq > end {
		return streams.Listing{UpTo: end}, err
	}
	listing, err := o.listByConsumer(ctx, query, first.Seq)
	if listing.UpTo > 0 {
		return listing, nil
	}
	o.log.logger.Debug("a source's stream is listed without a consumer", "stream", query.Stream, "cause", err)
	o.avoid(endpoint, noConsumerFor)
	return o.listByGets(ctx, query)
}

// listByConsumer lists from the sequence start, which is that of the first message that matches.
func (o *Origins) listByConsumer(ctx context.Context, query streams.ListQuery, start uint64) (streams.Listing, error) {
	ctx, stop := context.WithTimeout(ctx, originTimeout)
	defer stop()
	var listing streams.Listing
	ranges := query.Ranges
	end := ranges[len(ranges)-1].Last
	handle := func(m follow.Message) {
		if ctx.Err() != nil {
			return
		}
		for len(ranges) > 0 && ranges[0].Last < m.Seq {
			ranges = ranges[1:]
		}
		if len(ranges) > 0 && ranges[0].First <= m.Seq {
			listing.Messages = append(listing.Messages, streams.Listed{Seq: m.Seq, Subject: m.Subject})
		}
		listing.UpTo = m.Seq
		if m.Seq >= end || m.Pending == 0 {
			listing.UpTo = end
		}
		if listing.UpTo == end || len(listing.Messages) >= query.Limit {
			stop()
		}
	}
	reader := follow.Reader{
		JetStream:   o.log.js,
		Stream:      query.Stream,
		Filters:     []string{query.Filter},
		Handle:      handle,
		HeadersOnly: true,
		StartSeq:    start,
	}
	err := reader.RunOnce(ctx)
	return listing, err
}

// listByGets looks into several ranges at once.
func (o *Origins) listByGets(ctx context.Context, query streams.ListQuery) (streams.Listing, error) {
	deadline := time.Now().Add(listFor)
	var listing streams.Listing
	for ranges := range slices.Chunk(query.Ranges, maxOriginGets) {
		parts := make([]streams.Listing, len(ranges))
		var gets errgroup.Group
		for i, r := range ranges {
			gets.Go(func() (err error) {
				parts[i], err = o.listRange(ctx, &query, r, deadline)
				return err
			})
		}
		if err := gets.Wait(); err != nil {
			if listing.UpTo > 0 && !errors.Is(err, streams.ErrDenied) {
				break
			}
			return streams.Listing{}, err
		}

		for i, part := range parts {
			listing.Messages = append(listing.Messages, part.Messages...)
			listing.UpTo = part.UpTo
			if part.UpTo < ranges[i].Last || len(listing.Messages) >= query.Limit {
				return listing, nil
			}
		}
		if time.Now().After(deadline) {
			break
		}
	}
	return listing, nil
}

// listRange goes through one range, a message at a time. It makes at least one request.
func (o *Origins) listRange(
	ctx context.Context, query *streams.ListQuery, r streams.Range, deadline time.Time,
) (streams.Listing, error) {
	listing := streams.Listing{UpTo: r.First - 1}
	for listing.UpTo < r.Last {
		next, err := o.Find(ctx, query.Stream, follow.Query{Seq: listing.UpTo + 1, NextOn: query.Filter})
		if err != nil || next.Seq == 0 || next.Seq > r.Last {
			listing.UpTo = r.Last
			return listing, err
		}
		listing.Messages = append(listing.Messages, streams.Listed{Seq: next.Seq, Subject: next.Subject})
		listing.UpTo = next.Seq
		if len(listing.Messages) >= query.Limit || time.Now().After(deadline) {
			break
		}
	}
	return listing, nil
}
