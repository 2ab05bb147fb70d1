package sidecar

import (
	"context"
	"log/slog"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/source"
	"github.com/nats-delayer/delayer/jetstream"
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
}

func (c *Config) sources() []source.Source {
	var sources []source.Source
	for _, s := range c.Sources {
		sources = append(sources, source.Source(s))
	}
	return sources
}

// sourceUpdater sets the log's sources to those of an instance's Config.
type sourceUpdater struct {
	wanted []source.Source
	// remove is set if the log's sources are to be removed when none is wanted.
	remove  bool
	js      natsjs.JetStream
	logger  *slog.Logger
	applied bool
}

// apply sets the sources in the instance's first session. A later session sets them only if the log has
// none, as when it is new. Otherwise it could undo a change that another instance has made since.
func (u *sourceUpdater) apply(ctx context.Context, log *jetstream.Log, sources *jetstream.Sources) error {
	stored, err := sources.List(ctx)
	if err != nil {
		return err
	}
	if u.applied && stored != nil {
		return nil
	}
	if u.wanted == nil && !u.remove {
		if stored != nil {
			u.logger.Info("the sources that an earlier start set are still in use; --source none removes them",
				"sources", len(stored))
		}
		return nil
	}

	err = sources.Set(ctx, u.wanted, func(before []source.Source) error {
		u.logger.Info("changing the sources", "from", before, "to", u.wanted)
		// Messages from the old sources may still arrive, and they need their defaults too.
		return u.storeDefaults(ctx, log, slices.Concat(u.wanted, before))
	})
	u.applied = err == nil
	return err
}

// storeDefaults writes each source's delay and ID header to every partition's log, as an admin command.
// They must be there before the source's first message, so that every replay reads it in the same way.
func (u *sourceUpdater) storeDefaults(ctx context.Context, log *jetstream.Log, sources []source.Source) error {
	command := &model.AdminCommand{Kind: model.SetSources}
	for _, s := range sources {
		defaults := model.SourceDefaults{Stream: s.Stream, Filter: s.Filter, IDHeader: s.IDHeader}
		if s.Delay > 0 {
			defaults.Delay = s.Delay.String()
		}
		command.Sources = append(command.Sources, defaults)
	}
	encoded := codec.EncodeAdminCommand(command)
	for partition := range log.Partitions() {
		if _, err := u.js.Publish(ctx, log.PartitionWideSubject(partition), encoded); err != nil {
			return err
		}
	}
	return nil
}
