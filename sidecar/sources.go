package sidecar

import (
	"context"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/source"
	"github.com/nats-delayer/delayer/tracker"
)

// Source has the messages of a stream of yours scheduled, with no change to it or its publishers.
type Source struct {
	// What Filter covers in Stream is delivered to Target, which has the filter's wildcards and lies
	// outside it: "orders.later.>" and "orders.due.>".
	Stream, Filter, Target string
	// Delay, if set, is for messages with no schedule header, which are else dead-lettered.
	Delay time.Duration
	// IDHeader, if set, names the messages that have no Delayer-Id.
	IDHeader string
	// FromFirst takes in what the stream holds when the source is added, and not only what comes later.
	FromFirst bool
}

func (c *Config) sources() (sources []source.Source) {
	for _, s := range c.Sources {
		sources = append(sources, source.Source(s))
	}
	return sources
}

// applySources does so once, unless the log is a new one. Else a reconnect could undo a later change.
func (s *session) applySources(ctx context.Context) error {
	wanted := s.config.sources()
	stored, err := s.log.Sources(ctx)
	if err != nil || wanted == nil && !s.config.RemoveSources || s.sourcesApplied && stored != nil {
		if wanted == nil && stored != nil && !s.sourcesApplied {
			s.logger.Info("the sources that an earlier start set go on; --source none removes them", "sources", len(stored))
		}
		return err
	}
	err = s.log.SetSources(ctx, wanted, func(before []source.Source) error {
		s.logger.Info("changing the sources", "from", before, "to", wanted)
		// What the old ones still bring needs their settings too.
		order := &tracker.Order{Kind: tracker.SetSources}
		for _, each := range slices.Concat(wanted, before) {
			rule := tracker.Source{Stream: each.Stream, Filter: each.Filter, IDHeader: each.IDHeader}
			if each.Delay > 0 {
				rule.Delay = each.Delay.String()
			}
			order.Sources = append(order.Sources, rule)
		}
		for partition := range s.log.Partitions() {
			if _, err := s.js.Publish(ctx, s.log.EverySubject(partition), codec.EncodeOrder(order)); err != nil {
				return err
			}
		}
		return nil
	})
	s.sourcesApplied = err == nil
	return err
}
