package sourcing

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// A server that has lost its position, as after a restore, copies again from the start in the log's config.
// The partitions ignore those copies, but new messages wait behind them. So the start is moved forward once
// it is maxReplay behind, though not more often than every moveStartsEvery. A closed log's start is
// always moved, because a replay could fill the log again as soon as it is opened.
const (
	maxReplay       = 50_000
	moveStartsEvery = time.Minute
)

// publish tells the partitions and the server what the stored ledger says. The partitions come first, because
// they ignore the copies of a reading that they do not know.
func (r *round) publish(ctx context.Context) error {
	if r.Announced < r.Version {
		command := &model.AdminCommand{Kind: model.SetReadings, Version: r.Version}
		// The scan reads no bodies, so the headers repeat what it needs.
		h := nats.Header{header.Readings: {strconv.FormatUint(r.Version, 10)}}
		for _, p := range r.Readings {
			command.Readings = append(command.Readings, p.forPartitions(r.Names))
			h.Add(header.Boundary, p.Token+" "+strconv.FormatUint(p.Boundary, 10))
		}
		if err := r.Log.Announce(ctx, h, codec.EncodeAdminCommand(command)); err != nil {
			return fmt.Errorf("the partitions cannot be told of a change: %w", err)
		}
		r.Announced = r.Version
	}

	wanted := streams.SourcesConfig{Sources: r.sources(), Version: r.Version, Starts: map[streams.Copying]uint64{}}
	differs := !slices.Equal(wanted.Sources, r.log.Sources)
	startIsFarBehind := false
	for _, p := range r.Readings {
		if p.Closing {
			continue
		}
		copying := p.copying(r.Names)
		wanted.Starts[copying] = p.checked()
		start, isCopying := r.log.Starts[copying]
		differs = differs || !isCopying || r.log.Closed && start < p.checked()
		startIsFarBehind = startIsFarBehind || start+maxReplay < p.checked()
	}

	switch {
	case differs || len(wanted.Starts) != len(r.log.Starts):
		if err := r.Log.Configure(ctx, wanted); err != nil {
			return fmt.Errorf("the sources of stream %s cannot be set: %w", r.Names.LogStream(), err)
		}
		r.hurry(busyPause)
	case startIsFarBehind && r.now.Sub(r.keeper.startsMovedAt) > moveStartsEvery:
		r.keeper.startsMovedAt = r.now
		_ = r.Log.Configure(ctx, wanted) // This only shortens a replay.
	}
	return nil
}
