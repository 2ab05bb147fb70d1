package sidecar

import (
	"context"
	"math"

	"github.com/nats-delayer/delayer/internal/archive"
	"github.com/nats-delayer/delayer/jetstream"
)

const (
	// feedDepth is how many messages of the log may wait for a partition, and how many it applies
	// before it looks at what is due.
	feedDepth = 512
	// Messages over smallBytes also share feedBytes among all of an instance's partitions.
	smallBytes = 2 << 10
	feedBytes  = 16 << 20
)

// read feeds the partitions, from the earliest of their checkpoints, until the context ends.
func (s *session) read(ctx context.Context) error {
	reading := jetstream.Reading{Partitions: s.assigned, After: math.MaxUint64, Doubt: s.members.Isolated}
	loaded := map[int]uint64{}
	for number, p := range s.partitions {
		select {
		case <-ctx.Done():
			return nil
		case start := <-p.loaded:
			if loaded[number] = start.seq; start.seq < reading.After {
				reading.After, reading.Stamp = start.seq, start.stamp
			}
		}
	}
	reading.Verify = func(ctx context.Context, lastSeq uint64) error {
		for number, position := range loaded {
			if err := archive.Uncut(ctx, s.log, number, max(lastSeq, position)); err != nil {
				return err
			}
		}
		return nil
	}
	reading.Handle = func(number int, m jetstream.Stored) {
		p := s.partitions[number]
		if p == nil || m.Seq <= loaded[number] {
			return
		}
		if weight := feedWeight(&m); weight > 0 && s.feeding.Acquire(ctx, weight) != nil {
			return
		}
		select {
		case p.feed <- m:
		case <-ctx.Done():
		}
	}
	return s.log.Follow(ctx, reading)
}

func feedWeight(m *jetstream.Stored) int64 {
	if m.Size <= smallBytes {
		return 0
	}
	return int64(min(m.Size, feedBytes))
}

type logPlace struct {
	seq   uint64
	stamp int64
}

// awaitPast reads the endings now, for a message of the log that cannot be applied without them.
func (p *partition) awaitPast(ctx context.Context) bool {
	then, err := p.shelf.ReadPast()(ctx)
	if p.failure = err; err == nil {
		then()
	}
	return err == nil
}

// load builds the tracker from the partition's checkpoint.
func (p *partition) load(ctx context.Context) (err error) {
	p.shelf, err = archive.Load(ctx, archive.Config{
		Log: p.log, Partition: p.number, Budget: p.pageBudget, OnDamage: p.onDamage,
		Aside: func(work archive.Work) {
			p.helpers.Go(func() {
				then := work(ctx)
				p.mail.Put(func() {
					if then(); p.failure == nil && ctx.Err() == nil {
						p.failure = p.shelf.Failure()
					}
					p.onBodies()
				})
			})
		},
	})
	if err != nil {
		return err
	}
	p.tracker = p.shelf.Tracker()
	seq, stamp := p.shelf.Position()
	p.loaded <- logPlace{seq, stamp}
	return nil
}
