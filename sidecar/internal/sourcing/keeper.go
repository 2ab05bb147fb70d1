package sourcing

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/source"
	"github.com/nats-delayer/delayer/sidecar/internal/health"
)

// These are the pauses between two rounds.
const (
	// busyPause comes after a round that has left work to do.
	busyPause = 5 * time.Millisecond
	// settlePause gives the server the time to copy a message that is new in its origin.
	settlePause = 250 * time.Millisecond
	// RoundPause is the usual pause.
	RoundPause = 500 * time.Millisecond
	// idlePause is for a deployment that has no sources.
	idlePause = 5 * time.Second
)

const (
	saveTimeout = 2 * time.Second
	// failingAfter is how long the rounds may fail before that is a problem. An election takes less.
	failingAfter = 10 * time.Second
	// catchUpFor is the longest that a starting instance checks the sources before it takes partitions.
	catchUpFor = 3 * time.Second
)

// Log is the log's side of the sources. See jetstream.Sources for the methods.
type Log interface {
	State(ctx context.Context) (streams.SourcedLog, error)
	TimeOf(ctx context.Context, seq uint64) (int64, error)
	ReadLog(ctx context.Context, after, upTo uint64, handle func(*streams.LogHeaders) bool) error
	StopReading()
	Configure(ctx context.Context, wanted streams.SourcesConfig) error
	Announce(ctx context.Context, h nats.Header, command []byte) error
	StoreFetched(ctx context.Context, copying streams.Copying, messages []*nats.Msg) error
}

// Origins reads the users' streams. See jetstream.Origins for the methods.
type Origins interface {
	Check(ctx context.Context, src source.Source) error
	State(ctx context.Context, stream string) (streams.Origin, error)
	Find(ctx context.Context, stream string, query follow.Query) (streams.OriginMessage, error)
	Get(ctx context.Context, stream string, seqs []uint64) ([]streams.OriginMessage, error)
	List(ctx context.Context, query streams.ListQuery) (streams.Listing, error)
}

// Limits bound the work of a round, and the size of the ledger.
type Limits struct {
	// Scan is the most messages of the log that one round reads.
	Scan uint64
	// Gaps is about the most gaps that the ledger holds. With that many, the scan waits.
	Gaps int
	// Fetches is about the most messages that are fetched for a reading in one round. A partition remembers
	// each of them until the next announcement.
	Fetches int
}

const maxGaps = 4096

// DefaultLimits are the limits of a sidecar.
var DefaultLimits = Limits{Scan: 100_000, Gaps: maxGaps, Fetches: 1024}

// Config is what a Keeper and a Reporter need.
type Config struct {
	Names      names.Deployment
	Partitions int
	// MaxMessageBytes is the size of the largest message that the log accepts.
	MaxMessageBytes int

	Limits Limits

	Log     Log
	Streams Origins
	Store   Store
	Now     func() time.Time
	// NewToken returns a text that nobody can guess.
	NewToken func() string
	Logger   *slog.Logger
}

// Keeper changes a deployment's sources, and checks what the server copies from them.
//
// A session calls Open, then CatchUp, and then Run. Only one goroutine at a time may use a Keeper.
type Keeper struct {
	config Config
	// hasSources is set if the ledger had sources when it was last read.
	hasSources bool
	// logChecked is set once the log is known to be the one that the ledger describes.
	logChecked bool
	// watched has what the last rounds saw of each reading's origin, by the reading's token.
	watched map[string]observation
	// ahead has what was found by reading ahead, by the reading's token.
	ahead map[string]lookAhead
	// originsSeen has when each origin's state was last read.
	originsSeen map[string]time.Time
	// grown has when each origin that may be being restored last grew, and to which sequence.
	grown map[string]sighting
	// startsMovedAt is when the keeper last tried to move the JetStream sources' starts forward.
	startsMovedAt time.Time

	problem health.Problem
}

// NewKeeper returns a keeper that has read nothing yet.
func NewKeeper(config Config) *Keeper {
	return &Keeper{
		config:      config,
		watched:     map[string]observation{},
		ahead:       map[string]lookAhead{},
		grown:       map[string]sighting{},
		originsSeen: map[string]time.Time{},
	}
}

// Problem says why the rounds keep failing, or returns "". Any goroutine may call it.
func (k *Keeper) Problem() string { return k.problem.Text() }

// Choose is given a deployment's sources, and returns those that it is to have.
type Choose func(stored []source.Source) []source.Source

// Open stores the sources that choose returns, and makes sure that the partitions are told of them before
// anything else is written to the log. A source that cannot work gives an error that matches provision.ErrUnusable.
func (k *Keeper) Open(ctx context.Context, choose Choose) error {
	defer k.config.Log.StopReading()
	for {
		err := k.open(ctx, choose)
		if !errors.Is(err, ErrConflict) {
			return err
		}
	}
}

func (k *Keeper) open(ctx context.Context, choose Choose) error {
	r, err := k.begin(ctx)
	if err != nil {
		return err
	}
	changed, err := r.setSources(ctx, choose(r.sources()))
	if err != nil {
		return err
	}
	k.hasSources = !r.isEmpty()
	r.startReadings(ctx)
	// A partition that has lost its checkpoints has lost its readings too, so each start repeats them.
	for _, p := range r.Readings {
		p.Unmarked = true
		r.raiseVersion(r.log)
	}

	err = r.save(ctx)
	if err == nil {
		err = r.publish(ctx)
	}
	if err == nil {
		_ = r.save(ctx) // Otherwise the readings are announced again.
		return nil
	}
	isFirstAnnouncement := r.Announced == 0 && r.Version > 0
	if changed || isFirstAnnouncement || errors.Is(err, ErrConflict) {
		return err
	}
	// An instance must start even if the storage is full. The rounds try again, and report the problem.
	return nil
}

// CatchUp runs rounds until no work is left, or for a few seconds. A cancel that did not reach the log while
// no sidecar ran is then stored before its message can be delivered.
func (k *Keeper) CatchUp(ctx context.Context) {
	if !k.hasSources {
		return
	}
	ctx, stop := context.WithTimeout(ctx, catchUpFor)
	defer stop()
	defer k.config.Log.StopReading()
	for {
		pause, err := k.Round(ctx)
		if errors.Is(err, ErrConflict) {
			pause = settlePause // Another instance is at work, and may not have finished.
		}
		if pause >= RoundPause || !wait.Sleep(ctx, pause) {
			return
		}
	}
}

// Run runs rounds whenever isChosen reports true, until the context ends. It fails only if the ledger has a
// newer format.
func (k *Keeper) Run(ctx context.Context, isChosen func() bool) error {
	defer k.config.Log.StopReading()
	lastWorked := k.config.Now()
	for pause := busyPause; wait.Sleep(ctx, pause); {
		var err error
		if isChosen() {
			pause, err = k.Round(ctx)
		} else {
			k.config.Log.StopReading()
			pause = RoundPause
		}

		switch {
		case errors.Is(err, provision.ErrUnusable):
			return err
		case err == nil || !k.hasSources:
			lastWorked = k.config.Now()
			k.problem.Clear()
		case ctx.Err() == nil && k.config.Now().Sub(lastWorked) > failingAfter:
			err = stall.Explain(ctx, err)
			text := "the sources are not checked for dropped messages, and the log is not truncated: " + err.Error()
			if k.problem.Set(text) == "" {
				k.config.Logger.Warn("the sources cannot be checked; trying again", "error", err)
			}
		}
	}
	return nil
}

// Round does one round, and returns how long to wait before the next.
func (k *Keeper) Round(ctx context.Context) (pause time.Duration, _ error) {
	r, err := k.begin(ctx)
	if err != nil {
		return RoundPause, err
	}
	if err := r.run(ctx); err != nil {
		clear(k.originsSeen) // What the round saw of the origins is not in the ledger.
		return RoundPause, err
	}
	return r.pause, nil
}
