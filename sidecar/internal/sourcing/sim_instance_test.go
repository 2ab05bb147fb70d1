package sourcing_test

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"maps"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/source"
	"github.com/nats-delayer/delayer/sidecar/internal/sourcing"
)

var (
	errCrashed = errors.New("the instance has crashed")
	errTimeout = errors.New("no reply")
)

// instance runs one keeper as a coroutine, which gives way to the world before and after each call.
type instance struct {
	*world
	name string
	// sleep returns false once the instance has crashed. It is nil in the instance that the audit asks.
	sleep func(time.Duration) bool
	crash func()

	// knownAtChoice is how many messages had been published when the keeper last chose the sources.
	knownAtChoice int
	// shown has the messages that the origins had when this round first asked for their states, by identity.
	shown map[string][]*message
}

func keepSources(stored []source.Source) []source.Source { return stored }

func replaceWith(sources []source.Source) sourcing.Choose {
	return func([]source.Source) []source.Source { return sources }
}

// startInstance starts a keeper. At most two run at once.
func (w *world) startInstance(choose sourcing.Choose) {
	if len(w.instances) == 2 {
		w.instances[0].crash()
		w.instances = w.instances[1:]
	}
	in := &instance{world: w, name: w.newName("keeper "), shown: map[string][]*message{}}
	next, stop := iter.Pull(func(sleep func(time.Duration) bool) {
		in.sleep = sleep
		in.run(choose)
	})
	in.crash = stop
	w.instances = append(w.instances, in)
	w.note("%s starts", in.name)

	var resume func()
	resume = func() {
		if delay, isRunning := next(); isRunning {
			w.after(delay, resume)
		}
	}
	resume()
}

func (w *world) crashAll() {
	for _, in := range w.instances {
		in.crash()
	}
	w.instances = nil
}

func (w *world) reporter() *sourcing.Reporter {
	return sourcing.NewReporter((&instance{world: w}).config())
}

func (in *instance) config() sourcing.Config {
	return sourcing.Config{
		Names:           in.names,
		Partitions:      partitionCount,
		MaxMessageBytes: maxMessageBytes,
		Limits:          in.conditions.limits,
		Log:             logCalls{in},
		Streams:         originCalls{in},
		Store:           storeCalls{in},
		Now:             in.clock,
		NewToken:        func() string { return in.newName("token") },
		Logger:          slog.New(slog.DiscardHandler),
	}
}

func (in *instance) run(choose sourcing.Choose) {
	ctx := context.Background()
	keeper := sourcing.NewKeeper(in.config())
	noteChoice := func(stored []source.Source) []source.Source {
		in.knownAtChoice = len(in.users.messages)
		clear(in.shown)
		return choose(stored)
	}
	for keeper.Open(ctx, noteChoice) != nil {
		if !in.sleep(100 * time.Millisecond) {
			return
		}
	}
	for {
		clear(in.shown)
		pause, err := keeper.Round(ctx)
		if err != nil {
			in.note("%s: %v", in.name, err)
		}
		// A session takes partitions once it has caught up.
		if in.log.atLevelOne && err == nil && pause >= sourcing.RoundPause {
			in.log.claim(level.Current)
		}
		if !in.sleep(pause) {
			return
		}
	}
}

// travel lets the time pass that a request or a reply takes. The instance may freeze meanwhile.
func (in *instance) travel() bool {
	if in.sometimes(in.conditions.freezeOneIn) {
		in.counts[freezes]++
		in.note("%s freezes", in.name)
		return in.sleep(in.faultLength())
	}
	return in.sleep(in.latency())
}

// call has the server do something. If the call fails, that may have happened, may never happen, or may happen later.
func (in *instance) call(serve func() error) error {
	if in.sleep == nil {
		return serve()
	}
	if !in.travel() {
		return errCrashed
	}
	if in.sometimes(in.conditions.failOneIn) {
		in.failCall(func() { _ = serve() }) // The reply is lost.
		return errTimeout
	}
	err := serve()
	if !in.travel() {
		return errCrashed
	}
	return err
}

func (in *instance) failCall(serve func()) {
	kind := pick(in.world, failedCalls, lostReplies, lateCalls)
	in.counts[kind]++
	in.note("%s has one of the %s", in.name, kind)
	switch kind { //nolint:exhaustive // In the third case nothing happens.
	case lostReplies:
		serve()
	case lateCalls:
		in.after(in.faultLength(), serve)
	}
}

// ask is call for a request that changes nothing.
func ask[T any](in *instance, serve func() (T, error)) (T, error) {
	var answer, none T
	err := in.call(func() (err error) {
		answer, err = serve()
		return err
	})
	if err != nil {
		return none, err
	}
	return answer, nil
}

// write is call for a request that the server always accepts.
func (in *instance) write(serve func()) error {
	return in.call(func() error {
		serve()
		return nil
	})
}

// logCalls implements sourcing.Log.
type logCalls struct{ *instance }

func (c logCalls) State(context.Context) (streams.SourcedLog, error) {
	return ask(c.instance, func() (streams.SourcedLog, error) { return c.log.state(), nil })
}

func (c logCalls) TimeOf(_ context.Context, seq uint64) (int64, error) {
	return ask(c.instance, func() (int64, error) { return c.log.timeOf(seq), nil })
}

func (c logCalls) ReadLog(_ context.Context, after, upTo uint64, handle func(*streams.LogHeaders) bool) error {
	if upTo-after > c.conditions.limits.Scan {
		c.counts[readsAhead]++
	}
	entries, err := ask(c.instance, func() ([]streams.LogHeaders, error) {
		return c.log.entries[max(after, c.log.firstSeq-1):], nil
	})
	for i := range entries {
		if !handle(&entries[i]) || entries[i].Seq >= upTo {
			break
		}
	}
	return err
}

func (logCalls) StopReading() {}

func (c logCalls) Configure(_ context.Context, wanted streams.SourcesConfig) error {
	return c.write(func() { c.log.configure(wanted) })
}

func (c logCalls) Announce(_ context.Context, h nats.Header, command []byte) error {
	var failures []error
	for partition := range partitionCount {
		failures = append(failures, c.write(func() { c.log.announce(partition, h, command) }))
	}
	return errors.Join(failures...)
}

func (c logCalls) StoreFetched(_ context.Context, copying streams.Copying, messages []*nats.Msg) error {
	var failures []error
	for _, m := range messages {
		failures = append(failures, c.write(func() { c.log.storeSourced(c.log.targetOf(copying, m.Subject), m.Header, m.Data) }))
	}
	return errors.Join(failures...)
}

// originCalls implements sourcing.Origins.
type originCalls struct{ *instance }

func askOrigin[T any](c originCalls, stream string, serve func(*origin) T) (T, error) {
	return ask(c.instance, func() (none T, _ error) {
		o := c.origin(stream)
		switch {
		case c.now < o.downUntil:
			return none, errTimeout
		case o.identity == "":
			return none, natsjs.ErrStreamNotFound
		}
		return serve(o), nil
	})
}

func (c originCalls) Check(_ context.Context, src source.Source) error {
	_, err := askOrigin(c, src.Stream, (*origin).state)
	return err
}

func (c originCalls) State(_ context.Context, stream string) (streams.Origin, error) {
	var kept []*message
	state, err := askOrigin(c, stream, func(o *origin) streams.Origin {
		kept = o.kept
		return o.state()
	})
	if _, isRepeat := c.shown[state.Identity]; err == nil && c.sleep != nil && !isRepeat {
		c.shown[state.Identity] = kept
	}
	return state, err
}

func (c originCalls) Find(_ context.Context, stream string, query follow.Query) (streams.OriginMessage, error) {
	return askOrigin(c, stream, func(o *origin) streams.OriginMessage { return o.find(query) })
}

func (c originCalls) Get(_ context.Context, stream string, seqs []uint64) ([]streams.OriginMessage, error) {
	return askOrigin(c, stream, func(o *origin) []streams.OriginMessage {
		var messages []streams.OriginMessage
		for _, seq := range seqs {
			messages = append(messages, o.find(follow.Query{Seq: seq}))
		}
		return messages
	})
}

func (c originCalls) List(_ context.Context, query streams.ListQuery) (streams.Listing, error) {
	return askOrigin(c, query.Stream, func(o *origin) streams.Listing { return o.list(query, pick(c.world, 2, query.Limit)) })
}

// storedLedger is the ledger's key in the control bucket.
type storedLedger struct {
	data     []byte
	revision uint64
}

// storeCalls implements sourcing.Store.
type storeCalls struct{ *instance }

func (c storeCalls) Load(context.Context) (data []byte, revision uint64, _ error) {
	stored, err := ask(c.instance, func() (storedLedger, error) { return c.ledger, nil })
	return stored.data, stored.revision, err
}

func (c storeCalls) Save(_ context.Context, data []byte, revision uint64) (saved uint64, _ error) {
	shown, knownAtChoice := maps.Clone(c.shown), c.knownAtChoice
	return revision + 1, c.call(func() error {
		if revision != c.ledger.revision {
			c.counts[conflicts]++
			return sourcing.ErrConflict
		}
		c.note("%s stores %s", c.name, data)
		c.ledger = storedLedger{data: data, revision: revision + 1}
		c.onLedgerStored(shown, knownAtChoice)
		return nil
	})
}
