package sidecar

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
)

const (
	// mergeAfter keeps the merging of readers clear of the handover that made it needed.
	mergeAfter = 500 * time.Millisecond
	mergeCheck = 20 * time.Millisecond
)

// reader is one consumer of the log.
type reader struct {
	partitions []*partition
	stop       context.CancelFunc
	// at is the last sequence that it has passed on. opened is set once the server is sending to it.
	at     atomic.Uint64
	opened atomic.Bool
	// failure is set before ended is closed.
	failure error
	ended   chan struct{}
}

// readers are a session's. At rest there is one, since the server checks each message against each
// consumer. Partitions that come get a reader of their own, so that catching up holds no other back.
// Then one for them all is started, and the others are stopped once it has caught up with them.
type readers struct {
	*session
	running sync.WaitGroup
	serving []*reader
	merged  *reader
	// goal is how far the others had come at the last look.
	goal    uint64
	mergeAt time.Time
}

// read feeds the partitions that are followed, until the context ends.
func (s *session) read(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	rs := &readers{session: s}
	defer rs.running.Wait()
	defer stop()
	for {
		var again <-chan time.Time
		if settled, err := rs.arrange(ctx); err != nil {
			return err
		} else if !settled {
			again = time.After(mergeCheck)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-s.followed.changed:
			rs.mergeAt = time.Now().Add(mergeAfter)
		case <-again:
		}
	}
}

func (rs *readers) arrange(ctx context.Context) (settled bool, _ error) {
	all, moreExpected := rs.followed.list()
	all = slices.DeleteFunc(all, func(p *partition) bool { return wait.Closed(p.ended) })
	if err := rs.retire(all); err != nil {
		return false, err
	}
	unread := slices.DeleteFunc(slices.Clone(all), func(p *partition) bool {
		return slices.ContainsFunc(rs.serving, func(r *reader) bool { return slices.Contains(r.partitions, p) })
	})
	switch {
	case rs.merged != nil:
		rs.finishMerge(all, len(unread) > 0)
	case len(unread) > 0 && !moreExpected:
		rs.serving = append(rs.serving, rs.start(ctx, unread, 0))
	case len(unread) > 0 || len(rs.serving) == 0 || len(rs.serving) == 1 && len(rs.serving[0].partitions) == len(all):
		return true, nil
	case time.Now().After(rs.mergeAt) && !slices.ContainsFunc(all, func(p *partition) bool { return !p.current.Load() }):
		slowest := slices.MinFunc(rs.serving, func(a, b *reader) int { return cmp.Compare(a.at.Load(), b.at.Load()) })
		rs.merged, rs.goal = rs.start(ctx, all, slowest.at.Load()), math.MaxUint64
	}
	return false, nil
}

// retire drops the readers that have ended, or have nothing left to read for.
func (rs *readers) retire(all []*partition) (err error) {
	rs.serving = slices.DeleteFunc(rs.serving, func(r *reader) bool {
		ended := wait.Closed(r.ended)
		if !ended && slices.ContainsFunc(r.partitions, func(p *partition) bool { return slices.Contains(all, p) }) {
			return false
		}
		if r.stop(); ended && !errors.Is(r.failure, checkpoint.ErrCut) {
			err = cmp.Or(err, r.failure)
		}
		return true
	})
	return err
}

func (rs *readers) finishMerge(all []*partition, overtaken bool) {
	switch r := rs.merged; {
	case overtaken || wait.Closed(r.ended) || slices.ContainsFunc(all, func(p *partition) bool { return !slices.Contains(r.partitions, p) }):
		r.stop()
		rs.merged, rs.mergeAt = nil, time.Now().Add(mergeAfter)
	case r.opened.Load() && r.at.Load() >= rs.goal:
		for _, other := range rs.serving {
			other.stop()
		}
		rs.serving, rs.merged = []*reader{r}, nil
	default:
		rs.goal = 0
		for _, p := range r.partitions {
			rs.goal = max(rs.goal, p.Fed())
		}
	}
}

// start reads for partitions that have been fed all that they have up to a sequence. It begins at a
// message of theirs, which comes again as proof that the log is the same.
func (rs *readers) start(ctx context.Context, partitions []*partition, fedUpTo uint64) *reader {
	r, byNumber := &reader{partitions: partitions, ended: make(chan struct{})}, make([]*partition, rs.log.Partitions())
	ctx, r.stop = context.WithCancel(ctx)
	reading := jetstream.Reading{Doubt: rs.member.Isolated}
	var places []*logPlace
	for _, p := range partitions {
		byNumber[p.number], reading.Partitions, places = p, append(reading.Partitions, p.number), append(places, p.feed.last.Load())
	}
	slices.SortFunc(places, func(a, b *logPlace) int { return cmp.Compare(a.seq, b.seq) })
	for i, place := range places {
		if i == 0 || place.seq <= fedUpTo {
			reading.After, reading.Stamp = place.seq, place.stamp
		}
	}
	r.at.Store(reading.After)

	reading.Verify = func(ctx context.Context, lastSeq uint64) (err error) {
		for _, p := range partitions {
			// It starts again from its checkpoint, and the others get a new reader.
			if err = checkpoint.Uncut(ctx, rs.log, p.number, max(lastSeq, p.Fed())); errors.Is(err, checkpoint.ErrCut) {
				rs.warn("the log was cut past what had been read of a partition; loading it again", "partition", p.number)
				p.stop()
			}
			if err != nil {
				return err
			}
		}
		r.opened.Store(true)
		for _, p := range partitions {
			p.feed.open.Store(true)
			p.mail.Ready.Raise()
		}
		return nil
	}
	reading.Handle = func(number int, m jetstream.Stored) {
		if number >= 0 && number < len(byNumber) && byNumber[number] != nil {
			byNumber[number].pass(ctx, &m)
		}
		r.at.Store(m.Seq)
	}
	rs.running.Go(func() {
		r.failure = rs.log.Follow(ctx, reading)
		close(r.ended)
		rs.followed.changed.Raise()
	})
	return r
}
