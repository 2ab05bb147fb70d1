package sourcing

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
)

// round is one go of a keeper over its ledger. A round that fails stores nothing more, and is simply repeated.
type round struct {
	*Config
	storedLedger
	keeper *Keeper
	// log is the state of the log when the round began.
	log *streams.SourcedLog
	now time.Time

	// problems has what went wrong in this round, for each source.
	problems map[*wantedSource]error
	// pause is how long the keeper waits after this round.
	pause time.Duration
}

// begin reads the log's state and the ledger, and makes the ledger fit the log.
func (k *Keeper) begin(ctx context.Context) (*round, error) {
	// The log's config follows the ledger. So a ledger that is read second is never the older of the two.
	log, err := k.config.Log.State(ctx)
	if err != nil {
		return nil, err
	}
	stored, err := loadLedger(ctx, k.config.Store, k.config.Partitions)
	if err != nil {
		return nil, err
	}
	r := &round{
		Config:       &k.config,
		storedLedger: stored,
		keeper:       k,
		log:          &log,
		now:          k.config.Now(),
		problems:     map[*wantedSource]error{},
		pause:        RoundPause,
	}
	if err := r.fitLog(ctx); err != nil {
		return nil, err
	}
	k.hasSources = !r.isEmpty()
	return r, nil
}

func (r *round) run(ctx context.Context) error {
	// What fitLog has changed must be stored before it is announced.
	if err := r.save(ctx); err != nil {
		return err
	}
	publishErr := r.publish(ctx)
	if r.isEmpty() {
		r.Log.StopReading()
		r.pause = idlePause
		if publishErr != nil {
			r.Logger.Warn("the log still has sources that the deployment does not have", "cause", publishErr)
		}
		return r.save(ctx)
	}

	copied, err := r.scan(ctx)
	if err != nil {
		r.keeper.logChecked = false
		return err
	}
	for _, o := range r.Origins {
		r.checkOrigin(ctx, o, copied[o.Stream])
	}
	r.endReadings()
	r.startReadings(ctx)
	forgetEnded(r.keeper.watched, r.Readings)
	forgetEnded(r.keeper.ahead, r.Readings)

	hasMoreToRead := publishErr == nil && r.awaitsPartitions() || !r.hasReadLog()
	if hasMoreToRead && r.hasRoomForGaps() || publishErr == nil && r.Announced < r.Version {
		r.pause = busyPause
	}
	if ctx.Err() != nil {
		return ctx.Err() // The problems would only say that the round was cut short.
	}
	r.noteProblems(publishErr)
	if err := r.save(ctx); err != nil {
		return err
	}
	if r.log.Closed && publishErr == nil {
		// The log can now be truncated, and may be opened before the next round.
		return r.publish(ctx)
	}
	return nil
}

// checkOrigin checks the readings of one origin. copied has the sequences that its readings have just had copies of.
func (r *round) checkOrigin(ctx context.Context, o *origin, copied []streams.Range) {
	if !r.isInUse(o) {
		return
	}
	state, err := r.Streams.State(ctx, o.Stream)
	if err == nil {
		err = r.followOrigin(ctx, o, &state, true)
	}
	if errors.Is(err, errRestoring) {
		return
	}
	if err != nil {
		r.failOrigin(o, err)
		return
	}

	for _, p := range r.readingsOf(o) {
		// The filters of an origin's readings do not overlap, so one reading's messages are not another's.
		if p.Identity == o.Identity && p.Rewritten == nil {
			p.Gaps = without(p.Gaps, copied)
		}
		fellBehind, tailErr := r.checkTail(ctx, p, &state)
		if r.cancelsMayWait(p) {
			r.hurry(settlePause)
		}
		gapsErr := r.checkGaps(ctx, p, &state, fellBehind)
		if err := firstError(tailErr, gapsErr); err != nil {
			r.problems[r.heir(p)] = err
		}
	}
}

// failOrigin notes that an origin cannot be checked.
func (r *round) failOrigin(o *origin, err error) {
	for _, wanted := range r.Sources {
		if wanted.Stream == o.Stream {
			r.problems[wanted] = unreadable(o.Stream, err)
		}
	}
	// If the origin stays out of reach, its gaps must not fill the ledger, or keep a removed source's reading from ending.
	isGone := errors.Is(err, natsjs.ErrStreamNotFound)
	for _, p := range r.readingsOf(o) {
		isRemoved := !slices.Contains(r.Sources, r.heir(p))
		if isGone && !r.hasRoomForGaps() {
			r.miss(p, &streams.Origin{Subjects: []string{">"}}, count(between(p.Gaps, p.CountAfter, endless)), causeReplaced)
			p.Gaps = nil
		}
		if isGone && isRemoved || errors.Is(err, streams.ErrDenied) {
			p.Gaps = nil
		}
	}
}

// forgetEnded removes what is kept about readings that have ended.
func forgetEnded[T any](byToken map[string]T, readings []*pass) {
	maps.DeleteFunc(byToken, func(token string, _ T) bool {
		return find(readings, func(p *pass) bool { return p.Token == token }) == nil
	})
}

func unreadable(stream string, err error) error {
	if errors.Is(err, natsjs.ErrStreamNotFound) {
		return fmt.Errorf("stream %s cannot be read, because it does not exist; create or restore it, or remove the source",
			stream)
	}
	return fmt.Errorf("stream %s cannot be read: %w", stream, err)
}

func (r *round) noteProblems(publishErr error) {
	for _, wanted := range r.Sources {
		var text string
		if err := firstError(publishErr, r.problems[wanted]); err != nil {
			text = err.Error()
		}
		if text != "" && text != wanted.Problem {
			r.Logger.Warn("a source has a problem", "source", wanted.String(), "problem", text)
		}
		wanted.Problem = text
	}
}

// awaitsPartitions reports whether the ledger has yet to read the announcement of its version in some partition.
func (r *round) awaitsPartitions() bool {
	for _, reached := range r.Reached {
		if reached < r.Version {
			return true
		}
	}
	return false
}

// hasReadLog reports whether the ledger covers all that the log had when the round began.
func (r *round) hasReadLog() bool { return r.LogSeq >= r.log.LastSeq }

func (r *round) save(ctx context.Context) error { return r.storedLedger.save(ctx, r.Store) }

func (r *round) hurry(pause time.Duration) { r.pause = min(r.pause, pause) }

func firstError(first, second error) error {
	if first != nil {
		return first
	}
	return second
}
