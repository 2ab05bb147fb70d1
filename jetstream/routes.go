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
	"golang.org/x/sync/singleflight"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

const (
	lookupTimeout = time.Second

	// streamTTL is how long the cache believes that a stream captures a subject. It can be long: if
	// the stream is gone, the next publish fails, and the caller then has the cache forget the
	// stream.
	streamTTL = 30 * time.Second
	// noStreamTTL is how long the cache believes that no stream captures a subject. It must be
	// short, because no failed publish would show that a stream has been created since.
	noStreamTTL = time.Second

	// maxUncaptured bounds the number of subjects that the cache remembers as having no stream.
	maxUncaptured = 1 << 16
)

// RouteCache finds out which stream captures a target subject, if any does, and remembers the
// answer.
//
// Try Cached first, which never waits. If its answer is not fresh, call Lookup. Call Forget after a
// publish has failed. A RouteCache is safe for concurrent use.
//
// It is for the sidecar, and is not part of the public API.
type RouteCache struct {
	js natsjs.JetStream
	// lookups lets concurrent lookups of the same filter share their requests.
	lookups singleflight.Group

	mu    sync.RWMutex
	known []knownStream
	// uncaptured has the filters that no stream captures, and when the server said so. A filter is a
	// subject, or the result of firstTokenFilter.
	uncaptured map[string]time.Time
}

// knownStream is a stream that a lookup has found.
type knownStream struct {
	route    streams.Route
	subjects []string
	seen     time.Time
}

func (k *knownStream) isFresh() bool { return time.Since(k.seen) < streamTTL }

// NewRouteCache returns an empty cache.
//
// It is for the sidecar, and is not part of the public API.
func NewRouteCache(_ private.Key, js natsjs.JetStream) *RouteCache {
	return &RouteCache{js: js, uncaptured: map[string]time.Time{}}
}

// Cached returns the route that the cache has for a subject, without asking the server. The route
// can be relied on only if fresh is true.
func (c *RouteCache) Cached(subject string) (route streams.Route, fresh bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for i := range c.known {
		stream := &c.known[i]
		if names.MatchAny(stream.subjects, subject) {
			return stream.route, stream.isFresh()
		}
	}
	return streams.Route{}, c.isUncaptured(subject) || c.isUncaptured(firstTokenFilter(subject))
}

// isUncaptured reports whether the server has just said that no stream captures a filter. The caller
// holds c.mu.
func (c *RouteCache) isUncaptured(filter string) bool {
	return time.Since(c.uncaptured[filter]) < noStreamTTL
}

// Lookup returns the route for a subject, and asks the server if the cache has no fresh answer. An
// error means that the route is unknown. It does not mean that there is no stream.
func (c *RouteCache) Lookup(ctx context.Context, subject string) (streams.Route, error) {
	cached, fresh := c.Cached(subject)
	if fresh {
		return cached, nil
	}

	// Ask about everything under the subject's first token. In a burst of many different subjects,
	// that one answer often covers them all.
	wideFilter := firstTokenFilter(subject)
	if !c.knowsStreamUnder(wideFilter) {
		if _, err := c.askShared(ctx, wideFilter); err == nil {
			cached, fresh = c.Cached(subject)
		}
		if fresh {
			return cached, nil
		}
	}

	// Return the server's answer itself, because the cache may already have forgotten it again.
	route, err := c.askShared(ctx, subject)
	if err == nil {
		return route, nil
	}
	// A stale route that expects an acknowledgement is safe to use. If it is wrong, the publish
	// fails.
	if cached.Acked {
		return cached, nil
	}
	return streams.Route{}, fmt.Errorf("could not find out whether a stream covers the subject: %w", err)
}

// Forget drops what the cache knows about a subject. Call it after a publish by that route has
// failed.
func (c *RouteCache) Forget(subject string, route streams.Route) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropStream(route.Stream)
	delete(c.uncaptured, subject)
	delete(c.uncaptured, firstTokenFilter(subject))
}

// knowsStreamUnder reports whether the cache has a stream that captures a subject with the same
// first token as a result of firstTokenFilter.
func (c *RouteCache) knowsStreamUnder(filter string) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, stream := range c.known {
		for _, subject := range stream.subjects {
			if firstTokenFilter(subject) == filter {
				return true
			}
		}
	}
	return false
}

// askShared calls ask, or waits for the result of a call with the same filter that is in progress.
func (c *RouteCache) askShared(ctx context.Context, filter string) (streams.Route, error) {
	ctx, stop := context.WithTimeout(ctx, lookupTimeout)
	defer stop()
	result, err, _ := c.lookups.Do(filter, func() (any, error) { return c.ask(ctx, filter) })
	route, _ := result.(streams.Route)
	return route, err
}

// ask asks the server for a stream that captures subjects which match a filter, and caches the
// answer.
func (c *RouteCache) ask(ctx context.Context, filter string) (streams.Route, error) {
	name, err := c.js.StreamNameBySubject(ctx, filter)
	if errors.Is(err, natsjs.ErrStreamNotFound) {
		c.rememberUncaptured(filter)
		return streams.Route{}, nil
	}
	if err != nil {
		return streams.Route{}, err
	}
	stream, err := c.js.Stream(ctx, name)
	if err != nil {
		return streams.Route{}, err
	}
	config := stream.CachedInfo().Config
	route := streams.Route{Acked: !config.NoAck, Stream: name, DuplicateWindow: config.Duplicates}
	c.rememberStream(route, config.Subjects)
	return route, nil
}

func (c *RouteCache) rememberUncaptured(filter string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.uncaptured) >= maxUncaptured {
		clear(c.uncaptured)
	}
	c.uncaptured[filter] = time.Now()
	c.dropStale()
}

func (c *RouteCache) rememberStream(route streams.Route, subjects []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropStale()
	c.dropStream(route.Stream)
	c.known = append(c.known, knownStream{route: route, subjects: subjects, seen: time.Now()})
	// This stream may capture subjects that had no stream a moment ago. Those old answers must not
	// come back into view if the stream is forgotten.
	clear(c.uncaptured)
}

// dropStream removes a stream from the cache. The caller holds c.mu.
func (c *RouteCache) dropStream(name string) {
	c.known = slices.DeleteFunc(c.known, func(k knownStream) bool { return k.route.Stream == name })
}

// dropStale removes the streams that are no longer fresh. It is called when the server has answered,
// because a stale stream is only useful while the server does not answer. The caller holds c.mu.
func (c *RouteCache) dropStale() {
	c.known = slices.DeleteFunc(c.known, func(k knownStream) bool { return !k.isFresh() })
}

// firstTokenFilter returns "orders.>" for "orders.due.eu". A subject of one token is returned
// unchanged.
func firstTokenFilter(subject string) string {
	if first, _, hasMore := strings.Cut(subject, "."); hasMore {
		return first + ".>"
	}
	return subject
}
