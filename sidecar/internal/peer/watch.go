package peer

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/jetstream"
)

const (
	// lookInterval is the time between two looks for an instance that is not missing.
	lookInterval = 100 * time.Millisecond
	// choiceInterval is how often the instances to watch are chosen again.
	choiceInterval = 500 * time.Millisecond
	// maxWatched is how many instances each instance watches, so that the looks grow only as fast as the fleet.
	maxWatched = 4
	// endTimeout bounds the write that ends a lease, and is also the pause after one that has failed.
	endTimeout = time.Second
)

// Watch ends the lease of an instance whose process has died, so that its partitions need not wait for the lease to
// run out. [assignment.Search] has the rule. Fill in the fields, and call Run.
type Watch struct {
	Presence *Presence
	Fleet    *fleet.Member
	Logger   *slog.Logger
}

// Run keeps one goroutine for each instance that is to be watched, until the context ends.
func (w *Watch) Run(ctx context.Context) {
	var searches sync.WaitGroup
	defer searches.Wait()
	stops := map[string]context.CancelFunc{}
	for {
		watched := toWatch(w.Fleet.Live(), w.Presence.instance)
		for id, stop := range stops {
			if !slices.Contains(watched, id) {
				stop()
				delete(stops, id)
			}
		}
		for _, id := range watched {
			if stops[id] == nil && w.Presence.works.Load() {
				searching, stop := context.WithCancel(ctx)
				stops[id] = stop
				searches.Go(func() { w.search(searching, id) })
			}
		}
		if !wait.Sleep(ctx, choiceInterval) {
			return
		}
	}
}

// toWatch returns the IDs of the instances that follow self in the order of their IDs, which wraps around.
func toWatch(live []assignment.Heartbeat, self string) []string {
	var before, after []string
	for _, heartbeat := range live {
		switch id := heartbeat.ID; {
		case heartbeat.Connection.Server == "" || !validInstanceID.MatchString(id):
		case id < self:
			before = append(before, id)
		case id > self:
			after = append(after, id)
		}
	}
	watched := slices.Concat(after, before)
	return watched[:min(len(watched), maxWatched)]
}

// search looks for one instance until the context ends.
func (w *Watch) search(ctx context.Context, id string) {
	finder := newFinder(w.Presence.conn, w.Presence.names)
	defer finder.close()
	var search assignment.Search
	for {
		last := w.Fleet.LastHeartbeat(id)
		look := finder.look(ctx, id)
		var step assignment.Step
		search, step = search.After(look, last)
		switch step {
		case assignment.AskItsServer:
			search = w.askItsServer(ctx, search, last)
		case assignment.EndLease:
			search = w.endLease(ctx, search, last)
		case assignment.LookAgain:
		}
		pause := lookInterval
		if look.Finding == assignment.Missing {
			pause = assignment.MissingFor
		}
		if !wait.Sleep(ctx, pause) {
			return
		}
	}
}

// askItsServer looks for an instance through a new connection to its server, and acts on the result at once.
func (w *Watch) askItsServer(ctx context.Context, search assignment.Search, last assignment.Heartbeat) assignment.Search {
	conclude := func(look assignment.Look) {
		look.Dialed = true
		var step assignment.Step
		search, step = search.After(look, last)
		if step != assignment.EndLease {
			w.Logger.Debug("an instance is missing, but may be alive, so its lease decides", "other", last.ID)
			return
		}
		search = w.endLease(ctx, search, last)
	}
	reached := false
	jetstream.VisitServer(ctx, private.Key{}, w.Presence.conn, last.Connection.Server, func(conn *nats.Conn) {
		reached = true
		finder := newFinder(conn, w.Presence.names)
		defer finder.close()
		conclude(finder.look(ctx, last.ID))
	})
	if !reached {
		conclude(assignment.Look{})
	}
	return search
}

// endLease ends an instance's lease, and returns the search with which to go on.
func (w *Watch) endLease(ctx context.Context, search assignment.Search, last assignment.Heartbeat) assignment.Search {
	writing, stop := context.WithTimeout(ctx, endTimeout)
	defer stop()
	ended, err := w.Fleet.EndLease(writing, last)
	if err != nil {
		w.Logger.Debug("the lease of a missing instance was not ended", "other", last.ID, "error", err)
		wait.Sleep(ctx, endTimeout)
	}
	if !ended {
		return assignment.Search{}
	}
	w.Logger.Info("an instance has lost its connection, so its lease is ended", "other", last.ID, "host", last.Host)
	return search
}
