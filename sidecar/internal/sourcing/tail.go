package sourcing

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/header"
)

// A later copy shows that the server has passed a message. Nothing shows that for the newest messages of an
// origin, which the server may have dropped, may be stuck at, or may be about to copy. This file decides when
// to treat them as a gap. Doing so too early loses nothing and repeats nothing. It can only change the order,
// if the server then copies later messages while the keeper is fetching.

const (
	// stalledAfter is how long a message may wait for the server, for no known reason, before the reading is
	// replaced. The server itself takes 10 s to notice that its consumer is gone.
	stalledAfter = 15 * time.Second
	// watchedWithin is the longest time between two rounds in which an origin counts as watched.
	watchedWithin = 3 * time.Second
	// skipAtOnce is how many sequences are taken together with a message that is too large, in case more are.
	skipAtOnce = 64
)

// observation is what a round saw of a reading.
type observation struct {
	at         time.Time
	originLast uint64
	high       uint64
	progress   streams.Progress
	// waitingSince is set if a message of the origin is waiting to be copied.
	waitingSince time.Time
}

// serverIsIdle reports whether the server believes that it has copied everything.
func (o *observation) serverIsIdle() bool {
	return o.progress.Active && o.progress.Lag == 0 && o.progress.Error == ""
}

// checkTail looks at the origin's messages above a reading's last copy. It reports whether the server was
// behind in the previous round.
func (r *round) checkTail(ctx context.Context, p *pass, state *streams.Origin) (fellBehind bool, _ error) {
	if r.log.Closed {
		// The origin's new messages are meant to wait. Once the log is open, the server is behind.
		r.keeper.watched[p.Token] = observation{progress: streams.Progress{Error: "paused"}}
		return false, nil
	}
	progress, isCopying := r.log.Progress[p.copying(r.Names)]
	if p.Closing || !isCopying || !r.hasReadLog() {
		return false, nil
	}
	before := r.keeper.watched[p.Token]
	now := observation{at: r.now, originLast: state.LastSeq, progress: progress}
	fellBehind = before.progress.Error != "" || !before.waitingSince.IsZero() && !before.serverIsIdle()

	if r.now.Sub(before.at) < settlePause {
		if !before.waitingSince.IsZero() && before.serverIsIdle() {
			r.hurry(settlePause)
		}
		return fellBehind, nil
	}
	var err error
	isFlowing := !before.at.IsZero() && p.High > before.high
	if p.High < state.LastSeq && !isFlowing {
		err = r.checkNext(ctx, p, state, &before, &now)
	}
	now.high = p.High
	r.keeper.watched[p.Token] = now
	return fellBehind, err
}

// cancelsMayWait reports whether a reading has cancels that the server has yet to copy. A starting instance
// waits for those, because it might otherwise deliver the messages that they cancel.
func (r *round) cancelsMayWait(p *pass) bool {
	seen := r.keeper.watched[p.Token]
	isWaiting := !seen.waitingSince.IsZero() || seen.progress.Lag > 0
	return (p.Source.Cancel || p.Source.Hold > 0) && !p.Closing && isWaiting
}

// checkNext looks at the first message that has not been copied. Only what the origin had in the previous
// round can become a gap, because the server has had the time to copy that.
func (r *round) checkNext(ctx context.Context, p *pass, state *streams.Origin, before, now *observation) error {
	settled := min(before.originLast, state.LastSeq)
	staysIdle := before.serverIsIdle() && now.serverIsIdle()
	stream := p.Source.Stream
	next, err := r.Streams.Find(ctx, stream, follow.Query{Seq: p.High + 1, NextOn: p.Source.Filter})
	if errors.Is(err, streams.ErrDenied) && staysIdle {
		p.raiseHigh(settled)
	}
	if err != nil {
		return cannotCheck(stream, err)
	}
	if next.Seq == 0 {
		p.raiseHigh(settled)
		return nil
	}

	now.waitingSince = before.waitingSince
	if now.waitingSince.IsZero() {
		now.waitingSince = r.now
	}
	switch {
	case next.Seq > settled:
		p.raiseHigh(settled)
		if now.serverIsIdle() {
			r.hurry(settlePause)
		}
		return nil
	case next.Seq <= before.progress.Seq:
		p.raiseHigh(min(before.progress.Seq, settled))
	case r.stopsServer(p, &next):
		p.raiseHigh(min(next.Seq+skipAtOnce, settled))
		r.closeReading(p)
	case staysIdle && header.Has(next.Header, header.MsgID), now.progress.NoTier:
		p.raiseHigh(settled)
	case now.progress.Error != "":
		return fmt.Errorf("the server cannot copy from stream %s: %s", stream, now.progress.Error)
	case r.now.Sub(now.waitingSince) > stalledAfter:
		p.raiseHigh(next.Seq)
		r.closeReading(p)
	default:
		return nil
	}
	now.waitingSince = r.now
	return nil
}

func cannotCheck(stream string, err error) error {
	return fmt.Errorf("a message of stream %s that the log drops or refuses cannot be fetched: %w", stream, err)
}
