package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"github.com/nats-delayer/delayer/internal/wire/names"
)

const (
	lookupTimeout = time.Second
	// A wrong "stream" shows at the next publish and is then forgotten. A wrong "none" does not show.
	streamTTL   = 30 * time.Second
	noStreamTTL = time.Second
	// maxUncovered bounds the cache of subjects that no stream covers.
	maxUncovered = 1 << 16
)

// Route says how to know that a message arrived.
type Route struct {
	// Acked is true if a stream's acknowledgement must come. Otherwise having a subscriber is enough.
	Acked bool
	// Stream is the one expected to answer, if it is known.
	Stream string
	// window is that stream's for duplicates.
	window time.Duration
}

// Routes finds out which stream covers a subject, and remembers it.
type Routes struct {
	js      natsjs.JetStream
	lookups singleflight.Group
	reading *semaphore.Weighted

	mu        sync.RWMutex
	streams   []coverage
	uncovered map[string]time.Time // a subject, or a first token and ">", and when that was seen
	failures  map[string]failure   // of searches, by stream
}

type coverage struct {
	route    Route
	subjects []string
	seen     time.Time
}

// NewRoutes returns an empty cache.
func NewRoutes(js natsjs.JetStream) *Routes {
	return &Routes{js: js, reading: semaphore.NewWeighted(maxReading), uncovered: map[string]time.Time{}, failures: map[string]failure{}}
}

// Cached answers without waiting, if it can.
func (r *Routes) Cached(subject string) (route Route, fresh bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, stream := range r.streams {
		if names.MatchAny(stream.subjects, subject) {
			return stream.route, time.Since(stream.seen) < streamTTL
		}
	}
	return Route{}, time.Since(r.uncovered[subject]) < noStreamTTL || time.Since(r.uncovered[family(subject)]) < noStreamTTL
}

// Lookup asks the server if it must. An error means unknown, not none.
func (r *Routes) Lookup(ctx context.Context, subject string) (Route, error) {
	cached, fresh := r.Cached(subject)
	// One answer for the first token often settles a whole burst of different subjects.
	if !fresh && !r.knowsStreamIn(family(subject)) {
		if _, err := r.ask(ctx, family(subject)); err == nil {
			cached, fresh = r.Cached(subject)
		}
	}
	if fresh {
		return cached, nil
	}
	// The answer itself counts, not the cache, which may have forgotten it again by now.
	switch route, err := r.ask(ctx, subject); {
	case err == nil:
		return route, nil
	case cached.Acked:
		return cached, nil
	default:
		return Route{}, fmt.Errorf("could not find out whether a stream covers the subject: %w", err)
	}
}

func (r *Routes) knowsStreamIn(filter string) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.ContainsFunc(r.streams, func(c coverage) bool {
		return slices.ContainsFunc(c.subjects, func(subject string) bool { return family(subject) == filter })
	})
}

func (r *Routes) ask(ctx context.Context, filter string) (Route, error) {
	ctx, stop := context.WithTimeout(ctx, lookupTimeout)
	defer stop()
	shared, err, _ := r.lookups.Do(filter, func() (any, error) { return r.learn(ctx, filter) })
	route, _ := shared.(Route)
	return route, err
}

// Forget drops what is known about a subject, after a publish by that route has failed.
func (r *Routes) Forget(subject string, route Route) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forget(route.Stream)
	delete(r.uncovered, subject)
	delete(r.uncovered, family(subject))
}

func (r *Routes) forget(stream string) {
	r.streams = slices.DeleteFunc(r.streams, func(c coverage) bool { return c.route.Stream == stream })
}

func (r *Routes) learn(ctx context.Context, filter string) (Route, error) {
	name, err := r.js.StreamNameBySubject(ctx, filter)
	if errors.Is(err, natsjs.ErrStreamNotFound) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if len(r.uncovered) >= maxUncovered {
			clear(r.uncovered)
		}
		r.uncovered[filter] = time.Now()
		r.dropStale()
		return Route{}, nil
	}
	if err != nil {
		return Route{}, err
	}
	stream, err := r.js.Stream(ctx, name)
	if err != nil {
		return Route{}, err
	}
	config := stream.CachedInfo().Config
	r.mu.Lock()
	defer r.mu.Unlock()
	r.dropStale()
	r.forget(name)
	route := Route{Acked: !config.NoAck, Stream: name, window: config.Duplicates}
	r.streams = append(r.streams, coverage{route, config.Subjects, time.Now()})
	// What was uncovered a moment ago may be this stream's now, and must not show if it is forgotten.
	clear(r.uncovered)
	return route, nil
}

// dropStale is for when the server answers: a stale entry is only worth keeping while it does not.
func (r *Routes) dropStale() {
	r.streams = slices.DeleteFunc(r.streams, func(c coverage) bool { return time.Since(c.seen) >= streamTTL })
}

func family(subject string) string {
	if first, _, more := strings.Cut(subject, "."); more {
		return first + ".>"
	}
	return subject
}
