package sidecar

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/source"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar/internal/sourcing"
)

// Source schedules the messages of one of your streams, with no change to the stream or its publishers.
type Source struct {
	// The messages in Stream that match Filter are delivered to Target. Target has the same wildcards as
	// Filter and must not overlap it, as with "orders.later.>" and "orders.due.>".
	Stream, Filter, Target string
	// Delay, if set, applies to messages that have no schedule header. Without it they are dead-lettered.
	Delay time.Duration
	// IDHeader, if set, is the header that gives the ID of a message with no Delayer-Id.
	IDHeader string
	// FromFirst also takes the messages that the stream holds when the source is added. By default only
	// later messages are taken.
	FromFirst bool
	// IDField, if set, is the field of a JSON body that gives the ID of a message with no ID in its headers,
	// as in "order.id". A message that lacks the field is dead-lettered.
	IDField string
	// Cancel makes each message cancel its ID on the target, instead of being delivered there.
	Cancel bool
	// Hold, if set, is how long the source's cancels also catch messages that reach the log after them.
	Hold time.Duration
	// MaxWait, if set, bounds how long messages with the same ID put off a delivery by replacing each other. It
	// applies to messages that have no Delayer-Max-Wait.
	MaxWait time.Duration
}

func (c *Config) sources() []source.Source {
	var sources []source.Source
	for _, s := range c.Sources {
		sources = append(sources, source.Source(s))
	}
	return sources
}

// openSources stores the sources of the instance's Config.
func (s *session) openSources(ctx context.Context) error {
	in := s.instance
	if err := s.sourceKeeper.Open(ctx, in.chooseSources); err != nil {
		return err
	}
	if !in.sourcesApplied {
		for _, warning := range source.Warnings(in.config.sources()) {
			in.logger.Warn("a source may not do what is meant", "cause", warning)
		}
	}
	in.sourcesApplied = true
	return nil
}

// chooseSources returns the instance's own sources in its first session. A later session sets them only if the
// deployment has none, as when its log is new. Otherwise it could undo a change that another instance has made since.
func (in *instance) chooseSources(stored []source.Source) []source.Source {
	own := in.config.sources()
	switch {
	case in.sourcesApplied && stored != nil:
		return stored
	case own != nil || in.config.RemoveSources:
		for _, removed := range source.Unreplaced(stored, own) {
			in.logger.Warn("a source is removed, because this instance's list of sources lacks it", "source", removed.Whole())
		}
		return own
	case stored != nil:
		in.logger.Info("the sources that an earlier start set are still in use; --source none removes them",
			"sources", len(stored))
	}
	return stored
}

// connectSources builds the parts that look after the sources.
func (s *session) connectSources(log *jetstream.Log, sources *jetstream.Sources) {
	in := s.instance
	config := sourcing.Config{
		Names:           in.names,
		Partitions:      log.Partitions(),
		MaxMessageBytes: log.MaxMessageBytes(),
		Limits:          sourcing.DefaultLimits,
		Log:             sources,
		Streams:         jetstream.NewOrigins(private.Key{}, log),
		Store:           sourcing.BucketStore{JetStream: in.js, Bucket: provision.BucketNamed(in.js, in.names.ControlBucket())},
		Now:             time.Now,
		NewToken:        rand.Text,
		Logger:          in.logger,
	}
	s.sourceKeeper = sourcing.NewKeeper(config)
	s.sources = sourcing.NewReporter(config)
}

// keepsSources reports whether this is the instance that checks the sources. That is the owner of the first
// partition that has an owner.
func (s *session) keepsSources() bool {
	for _, slot := range s.member.Plan().Slots {
		if slot.Owner != "" {
			return slot.Owner == s.instance.id
		}
	}
	return false
}
