package room

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/sidecar/internal/health"
)

const (
	// These are the times between two checks. shortestInterval also gives a purge the time to take effect.
	openInterval     = 5 * time.Second
	closedInterval   = 250 * time.Millisecond
	shortestInterval = 50 * time.Millisecond

	checkTimeout = 10 * time.Second
	// prepareTimeout bounds the first check, for which a start waits. A later check writes the rest of the ballast.
	prepareTimeout = 3 * time.Second
	hurryFor       = 500 * time.Millisecond
	// pressureLasts is how long storage counts as short after a refusal.
	pressureLasts = 2 * time.Second
	// emptyingFor is how long after a refusal the checkpoints may have the room to themselves.
	emptyingFor = 10 * time.Second
	// retryDeniedAfter is the pause after the login was not allowed to close the log.
	retryDeniedAfter = 10 * time.Second
)

// Config is what a Keeper needs.
type Config struct {
	Refusals *Refusals
	Names    names.Deployment
	// Subjects are the patterns of the targets that the log captures.
	Subjects []string
	Log      *jetstream.Log
	// BallastBytes is the size of the ballast where there is room for it.
	BallastBytes int64
	// Connect opens another connection with the sidecar's login.
	Connect func() (*nats.Conn, error)
	// OnPressure is called after each check.
	OnPressure func(checkpoint.Pressure)
	Logger     *slog.Logger
}

// Keeper closes and opens the log, and keeps the ballast. Every instance has one. Any of them closes the log
// and gives up ballast, because any may need the room. Only the chosen one opens the log.
//
// A session calls Prepare, and then Run. Any goroutine may call the other methods.
type Keeper struct {
	config   Config
	refusals *Refusals
	reserve  *reserve
	changes  *rate.Limiter
	// checked is raised after each check.
	checked  wait.Signal
	problem  health.Problem
	warnings rate.Sometimes
	// crowding is set while dead letters take most of a storage that has lately been full.
	crowding         health.Problem
	crowdingWarnings rate.Sometimes
	// sharedIsFull is set while the problem is the account's or the server's limit.
	sharedIsFull atomic.Bool

	// mu is held during a check, and guards the fields below.
	mu sync.Mutex
	// refusedAt is when a write was last refused, and refusedShared whether the account or the server refused it.
	refusedAt     time.Time
	refusedShared bool
	// sharedFullAt is when the account or the server was last seen to be full.
	sharedFullAt time.Time
	// denial is set, since deniedAt, while the log should be closed and the login may not close it.
	denial   error
	deniedAt time.Time
	// wasChosen is set if the last check found the log closed, and this instance chosen.
	wasChosen bool
	// standIn is nil unless this instance answers the publishers.
	standIn *standIn
}

// NewKeeper returns a keeper that has read nothing yet.
func NewKeeper(config Config) *Keeper {
	// A refusal of ballast is an answer, and not a need for room. So it does not go through Refusals.
	js := config.Refusals.JetStream
	control := provision.BucketNamed(js, config.Names.ControlBucket())
	return &Keeper{
		config:   config,
		refusals: config.Refusals,
		reserve:  newReserve(ballast{js: js, bucket: control}, config.Names, config.BallastBytes),
		changes:  rate.NewLimiter(changesPerSecond, changesPerSecond/5),
		checked:  wait.NewSignal(),
		warnings: rate.Sometimes{Interval: time.Minute},

		crowdingWarnings: rate.Sometimes{Interval: time.Minute},
	}
}

// Problem says why new schedules are refused, or else that dead letters have filled the storage. It returns "" if
// neither is so.
func (k *Keeper) Problem() string { return cmp.Or(k.problem.Text(), k.crowding.Text()) }

// IsSharedStorageFull reports whether the account or the server is short of room.
func (k *Keeper) IsSharedStorageFull() bool { return k.sharedIsFull.Load() }

// HistoryBytes returns how much of the storage the history may take, in the tracker's estimate. It returns zero if
// no limit is known.
func (k *Keeper) HistoryBytes() int64 { return k.reserve.historyBytes.Load() }

// BodyLimit returns the max_bytes of the stream of bodies, or zero if it has none.
func (k *Keeper) BodyLimit() int64 { return k.reserve.bodyLimit.Load() }

// Wake has the storage checked now.
func (k *Keeper) Wake() { k.refusals.wake.Raise() }

// Hurry returns once a closed log has had its chance to be opened, or after a short time. An instance calls it before
// it says that it is ready, so that the first publisher is not refused for storage that is no longer full.
func (k *Keeper) Hurry() {
	timeout := time.After(hurryFor)
	// The first signal may be old, and opening takes two checks.
	for checks := 0; checks < 3 && k.config.Log.IsClosed(); checks++ {
		k.Wake()
		select {
		case <-k.checked:
		case <-timeout:
			return
		}
	}
}

// role is what an instance may do in a check, besides closing the log and giving up ballast.
type role int

const (
	bystander role = iota
	// A starting instance writes the ballast of an open log, so that it is there once an instance is ready.
	starting
	// The chosen instance does that too, and also answers publishers and opens the log.
	chosen
)

// Prepare makes room if the last session could not open without it, or else writes the ballast.
func (k *Keeper) Prepare(ctx context.Context) {
	ctx, stop := context.WithTimeout(ctx, prepareTimeout)
	defer stop()
	k.check(ctx, starting)
}

// Run checks the storage until the context ends.
func (k *Keeper) Run(ctx context.Context, isChosen func() bool) {
	defer func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.stopStandIn()
	}()
	timer := time.NewTimer(openInterval)
	defer timer.Stop()
	for wait.Sleep(ctx, shortestInterval) {
		if k.problem.Text() != "" {
			timer.Reset(closedInterval)
		} else {
			timer.Reset(openInterval)
		}
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case <-k.refusals.wake:
		}
		if isChosen() {
			k.check(ctx, chosen)
		} else {
			k.check(ctx, bystander)
		}
		k.checked.Raise()
	}
}

// BeforeTruncation must succeed before the log is truncated. Truncation gives publishers room, so it closes the
// log if the page store could not take what they would store.
func (k *Keeper) BeforeTruncation(ctx context.Context) error {
	if !k.reserve.hasPageLimit.Load() {
		return nil
	}
	usage, err := k.config.Log.Usage(ctx)
	if err != nil || usage.Closed || !mustClose(&usage) {
		return err
	}
	defer k.Wake()
	k.mu.Lock()
	defer k.mu.Unlock()
	err = k.closeLog(ctx)
	if errors.Is(err, streams.ErrDenied) && k.wasJustRefused() {
		return nil // Nothing can be delivered until the log has room, so the publishers get it too.
	}
	return err
}

func (k *Keeper) wasJustRefused() bool { return time.Since(k.refusedAt) < pressureLasts }

func (k *Keeper) check(ctx context.Context, as role) {
	ctx, stop := context.WithTimeout(ctx, checkTimeout)
	defer stop()
	k.mu.Lock()
	defer k.mu.Unlock()

	refused := k.refusals.take()
	if refused.happened {
		k.refusedAt = time.Now()
		k.refusedShared = refused.shared
	}
	usage, err := k.reserve.read(ctx, k.config.Log)
	// The context may be that of one check. The work is never given up.
	stall.Work{Failure: "cannot check how much storage is left"}.NoteRefusal(context.WithoutCancel(ctx), err)
	if err != nil {
		// It could not confirm that the log is closed, and "no responders" is better than no answer.
		k.stopStandIn()
		k.config.Logger.Debug("the storage was not checked; trying again", "error", err)
		return
	}
	if !usage.Closed || as != chosen {
		k.stopStandIn()
	}

	switch {
	case refused.shared:
		err = k.giveUpBallast(ctx, &usage)
	case refused.happened, mustClose(&usage):
		err = k.closeLog(ctx)
	case usage.Closed && as == chosen:
		err = k.tryToOpen(ctx, &usage)
	case !usage.Closed && as != bystander:
		err = k.keepBallast(ctx, &usage)
	}
	if k.config.Log.IsClosed() && as == chosen {
		k.startStandIn()
	}
	k.checkCrowding(ctx, &usage)
	k.report(&usage, err)
	if refused.happened {
		k.config.Logger.Debug("a write was refused for lack of room", "closed", k.config.Log.IsClosed(),
			"log", usage.Log.Bytes, "pages", usage.Bodies.Bytes, "index", usage.Index.Bytes,
			"ballast", k.reserve.held.bytes(), "capacity", k.reserve.capacity)
	}
}

// closeLog closes the log, unless it is closed already.
func (k *Keeper) closeLog(ctx context.Context) error {
	if k.denial != nil && time.Since(k.deniedAt) < retryDeniedAfter {
		return k.denial
	}
	k.denial = nil
	err := k.config.Log.SetClosed(ctx, true)
	if err != nil {
		err = fmt.Errorf("stream %s cannot be closed to publishers: %w", k.config.Log.Name(), err)
	}
	if errors.Is(err, streams.ErrDenied) {
		k.denial = err
		k.deniedAt = time.Now()
	}
	return err
}

// giveUpBallast frees most of the ballast, once publishers cannot take its room.
func (k *Keeper) giveUpBallast(ctx context.Context, usage *streams.Usage) error {
	err := k.closeLog(ctx)
	if errors.Is(err, streams.ErrDenied) {
		// Publishers may take this room. The other half is for when the permission has been given.
		return errors.Join(err, k.reserve.shrinkTo(ctx, k.reserve.size(usage)/2))
	}
	if err != nil {
		return err
	}
	if err := k.reserve.shrinkTo(ctx, k.reserve.held.bytes()/4); err != nil {
		return err
	}
	// The chosen instance may have opened the log meanwhile. Either it sees that ballast is gone, or this sees the log.
	return k.closeLog(ctx)
}

// keepBallast completes the ballast of an open log. If there is no room for it, there is none for schedules either.
func (k *Keeper) keepBallast(ctx context.Context, usage *streams.Usage) error {
	_, err := k.reserve.complete(ctx, usage, false)
	work := stall.Work{Failure: "cannot write the ballast, so full storage could stop deliveries"}
	work.NoteRefusal(context.WithoutCancel(ctx), err)
	if !errors.Is(err, errNoRoom) {
		return err
	}
	k.refusedAt = time.Now()
	return k.giveUpBallast(ctx, usage)
}

// tryToOpen opens the log if the streams have room, and the ballast is whole again.
func (k *Keeper) tryToOpen(ctx context.Context, usage *streams.Usage) error {
	// The instance that was chosen before needs one check to stop answering publishers.
	if !k.wasChosen || keepsClosed(usage) != "" {
		return nil
	}
	if k.isRoomInUse(usage) {
		return nil
	}
	isWhole, err := k.reserve.complete(ctx, usage, true)
	if errors.Is(err, errNoRoom) {
		k.refusedAt = time.Now()
		k.refusedShared = true
		return k.giveUpBallast(ctx, usage)
	}
	if !isWhole {
		return err
	}

	k.refusals.take() // Writes that were refused while the ballast grew will find room now.
	k.stopStandIn()
	if err := k.config.Log.SetClosed(ctx, false); err != nil {
		return fmt.Errorf("stream %s cannot be opened to publishers: %w", k.config.Log.Name(), err)
	}
	// Another instance may have given up ballast meanwhile. See giveUpBallast.
	if isWhole, err := k.reserve.isStillWhole(ctx, usage); !isWhole {
		return errors.Join(err, k.closeLog(ctx))
	}
	k.refusedAt = time.Time{}
	return nil
}

// isRoomInUse reports whether the room that the ballast gave may still be needed. New ballast would then make the
// very writes fail that free storage. Any instance's checkpoints may need it, until they have emptied the log.
func (k *Keeper) isRoomInUse(usage *streams.Usage) bool {
	sinceRefusal := time.Since(k.refusedAt)
	if k.refusedShared && sinceRefusal < closedInterval {
		return true
	}
	size := k.reserve.size(usage)
	// A log that cannot be truncated, for whatever reason, must not stay closed for ever.
	return !k.reserve.held.has(size) && usage.Log.Bytes > size/4 && sinceRefusal < emptyingFor
}

func (k *Keeper) startStandIn() {
	if k.wasChosen {
		return
	}
	k.wasChosen = true
	var err error
	k.standIn, err = startStandIn(&k.config)
	if err != nil {
		k.config.Logger.Debug(`publishers get "no responders" while the log is closed`, "cause", err)
	}
}

func (k *Keeper) stopStandIn() {
	if k.standIn != nil {
		k.standIn.stop()
	}
	k.standIn = nil
	k.wasChosen = false
}

// deadLettersFix is the advice when dead letters have filled the storage.
const deadLettersFix = `run "delayer dead ls" and then "delayer dead purge", or give the dead letters a limit with --max-bytes`

// checkCrowding looks for dead letters that take more than the pending messages, in storage that has lately been
// full. Nothing but an operator frees them.
func (k *Keeper) checkCrowding(ctx context.Context, usage *streams.Usage) {
	if k.sharedIsFull.Load() || k.refusedShared && k.wasJustRefused() {
		k.sharedFullAt = time.Now()
	}
	if time.Since(k.sharedFullAt) > capacityLasts || allLimited(usage) {
		k.crowding.Clear()
		return
	}
	k.reserve.kept.read(ctx)
	if k.reserve.kept.deadBytes <= max(totalBytes(usage), k.reserve.size(usage)/2) {
		k.crowding.Clear()
		return
	}
	text := "dead letters take most of the deployment's storage, which has lately been full; " + deadLettersFix
	if previous := k.crowding.Set(text); previous == "" {
		k.crowdingWarnings.Do(func() { k.config.Logger.Warn(text) })
	}
}

// report tells the checkpoints and the operator what a check has found.
func (k *Keeper) report(usage *streams.Usage, err error) {
	isFull := k.config.Log.IsClosed() || k.wasJustRefused()
	k.sharedIsFull.Store(isFull && k.fullStream(usage) == "")
	switch {
	case isFull || mustClose(usage):
		k.config.OnPressure(checkpoint.StorageLow)
	case isScarce(usage):
		k.config.OnPressure(checkpoint.StorageScarce)
	default:
		k.config.OnPressure(checkpoint.StorageAmple)
	}

	if !isFull && !errors.Is(err, streams.ErrDenied) {
		k.problem.Clear()
		if err != nil {
			k.config.Logger.Debug("the ballast is not whole; trying again", "error", err)
		}
		return
	}
	text := k.describe(usage, err)
	if previous := k.problem.Set(text); previous != text {
		k.warnings.Do(func() { k.config.Logger.Warn("storage is full", "problem", text) })
	}
}

// fullStream names the stream whose own limit has made storage full. It returns "" if a shared limit has.
func (k *Keeper) fullStream(usage *streams.Usage) string {
	if stream := keepsClosed(usage); stream != "" {
		return stream
	}
	// The log may have been truncated since it refused a write.
	hasLimit := usage.Log.MaxBytes > 0 || usage.Log.MaxMsgs > 0
	if hasLimit && !k.refusedShared && k.reserve.held.has(k.reserve.size(usage)) {
		return usage.Log.Stream
	}
	return ""
}

// describe words the problem of full storage. The doctor knows it by the words "storage is full".
func (k *Keeper) describe(usage *streams.Usage, err error) string {
	cause := "the account or the server has no more room"
	fix := "raise its limit, or remove other data from it"
	if stream := k.fullStream(usage); stream != "" {
		cause = "stream " + stream + " has reached its limit"
		fix = "raise --max-bytes, or that stream's limit"
	} else if k.crowding.Text() != "" {
		cause += ", and dead letters take most of the deployment's storage"
		fix = deadLettersFix
	}
	if err != nil {
		return fmt.Sprintf("storage is full: %s, and deliveries may stop: %v", cause, err)
	}
	return fmt.Sprintf("storage is full: %s, so new schedules are refused until deliveries and cancels have made "+
		"room; to hold more, %s", cause, fix)
}
