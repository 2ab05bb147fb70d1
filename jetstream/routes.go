package jetstream

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

const (
	// probeTTL is how long a probe is relied on where nothing would show that it is out of date: to send to core
	// subscribers, and to search for a message in doubt.
	probeTTL = time.Second

	// A message that a probe cannot follow waits for a stream's answer, and counts as delivered if none comes. The
	// wait is shorter once silence has been the answer under the subject's first token, or on the subject itself.
	blindWait         = ackTimeout
	blindWaitInFamily = time.Second
	blindWaitAgain    = 100 * time.Millisecond
	// wildcardEvidence is how many such subjects with one first token must have a stream before the next is
	// expected to have one too.
	wildcardEvidence = 3

	// These bound what the cache remembers. It keeps between once and twice as many.
	maxFindings  = 1 << 13
	maxFamilies  = 1 << 13
	maxHadStream = 1 << 15
)

const (
	cautionExport = "it goes through a stream export, which carries no acknowledgement back; for a stream, " +
		"use a service export or set allow_trace on the import; for core subscribers, set Delayer-Delivery: core"
	cautionImport = "no stream answered, and a probe cannot see past the service import; " +
		"set allow_trace on the export, or set Delayer-Delivery to stream or core"
)

var errExportedOnly = errors.New("the subject leaves the account by a stream export, which carries no " +
	"acknowledgement back; a service export is needed, or allow_trace on the import")

// RouteCache finds out where the messages for a target subject go, and so how to tell that one has arrived.
//
// Try Cached first, which never waits, and call Await if it has no answer. The Sender corrects the cache when a
// route turns out to be wrong. A RouteCache is safe for concurrent use.
//
// It is for the sidecar, and is not part of the public API.
type RouteCache struct {
	// ctx ends when the Sender closes.
	ctx     context.Context
	tracer  *tracer
	catalog *catalog
	address func(subject string) string
	// lookups lets concurrent lookups of a subject share their probes, and firstLookups those of a first token.
	lookups, firstLookups singleflight.Group
	// samplings limits how often a mapping is sampled in full.
	samplings *rate.Limiter

	mu       sync.RWMutex
	findings recent[*finding]
	families recent[family]
	// hadStream has the subjects, after their mapping, that have reached a stream which the catalog does not have.
	hadStream recent[place]
	// acknowledges has the names of the streams that have answered a probe or a delivery.
	acknowledges recent[bool]
	// lastPaths is used only where no probe may be sent.
	lastPaths recent[lastPath]
}

// family is what is known about the subjects with one first token. It is the guess for a new one among them.
type family struct {
	// probed is set once one of them has been probed, and known once that has given a route.
	probed, known bool
	// witness is the last of them that was found to reach a stream which does not capture it by the catalog, and
	// stream is that stream's name.
	witness, stream string
	// core is set if one of them has had only core subscribers.
	core bool
	// irregular is set if one of them has had a route that is no guess for another, and varies if that was
	// because of a weighted mapping.
	irregular, varies bool
	// blindAnswers counts those that a probe could not follow and a stream has answered. blindSilence is set if
	// such a subject has had no answer.
	blindAnswers int
	blindSilence bool
}

func newRouteCache(ctx context.Context, js natsjs.JetStream, tracer *tracer, address func(string) string) *RouteCache {
	return &RouteCache{
		ctx:          ctx,
		tracer:       tracer,
		catalog:      newCatalog(js),
		address:      address,
		samplings:    rate.NewLimiter(1, maxSamplingsAtOnce),
		findings:     recent[*finding]{limit: maxFindings},
		families:     recent[family]{limit: maxFamilies},
		hadStream:    recent[place]{limit: maxHadStream},
		acknowledges: recent[bool]{limit: maxCatalogEntries},
		lastPaths:    recent[lastPath]{limit: maxFindings},
	}
}

// Cached returns a route for a subject without asking the server, if it has one that is safe to send by. It may be
// a guess, which the Sender checks. needsAck is for a message that only a stream's acknowledgement may end.
func (c *RouteCache) Cached(subject string, needsAck bool) (route streams.Route, found bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	f := c.findings.get(subject)
	if f == nil {
		route, found = c.guess(subject)
	} else if f.isSafeToSendBy() {
		route, found = c.routeOf(subject, f), true
	}
	if !needsAck {
		return route, found && !c.cannotConfirm(route)
	}
	return acknowledged(route), found && route.Acked
}

// Await is like Cached, but asks the server if it must. After an error nothing may be sent to the subject.
func (c *RouteCache) Await(ctx context.Context, subject string, needsAck bool) (streams.Route, error) {
	c.awaitKin(ctx, subject)
	if route, found := c.Cached(subject, needsAck); found {
		return route, nil
	}
	return c.Lookup(ctx, subject, needsAck)
}

// awaitKin waits a little for the first probe under a subject's first token. When a burst of new subjects begins,
// that one probe usually gives a guess for them all.
func (c *RouteCache) awaitKin(ctx context.Context, subject string) {
	token := firstToken(subject)
	c.mu.RLock()
	isFirst := !c.families.get(token).probed
	c.mu.RUnlock()
	if !isFirst || c.catalog.hasMQTT.Load() {
		return
	}
	ctx, stop := context.WithTimeout(ctx, hopPatience)
	defer stop()
	select {
	case <-c.firstLookups.DoChan(token, func() (any, error) { return c.find(c.ctx, subject, probeTTL) }):
	case <-ctx.Done():
	}
}

// Lookup returns the route for a subject by a recent probe. After an error nothing may be sent to the subject.
func (c *RouteCache) Lookup(ctx context.Context, subject string, needsAck bool) (streams.Route, error) {
	f, err := c.find(ctx, subject, probeTTL)
	if errors.Is(err, errMayNotProbe) {
		return c.routeWithoutProbe(subject, needsAck)
	}
	if err == nil {
		err = f.err
	}
	if err != nil {
		// To wait for an acknowledgement is safe whatever the route is.
		if needsAck && !errors.Is(err, errStreamGone) && !errors.Is(err, errDenied) {
			return streams.Route{Acked: true}, nil
		}
		return streams.Route{}, err
	}

	c.mu.RLock()
	route := c.routeOf(subject, f)
	c.mu.RUnlock()
	switch {
	case !needsAck && c.cannotConfirm(route):
		return streams.Route{Traced: true, Caution: route.Caution}, nil
	case !needsAck:
		return route, nil
	case route.Caution == cautionExport:
		return streams.Route{}, errExportedOnly
	}
	return acknowledged(route), nil
}

// acknowledged returns a route on which any stream's acknowledgement, and nothing else, ends a message.
func acknowledged(route streams.Route) streams.Route {
	return streams.Route{Acked: true, Traced: route.Traced}
}

// guess returns the route of a subject that has not been probed, if it is likely to reach a stream. Core subscribers
// are never guessed, because no answer would prove that, and a probe afterwards may fail or find that a stream has
// gone with the message. The caller holds c.mu.
func (c *RouteCache) guess(subject string) (_ streams.Route, found bool) {
	if capture := c.catalog.captureOf(subject); capture != nil {
		return streams.Route{Acked: true, Stream: capture.stream, Revisable: true}, !capture.misleads.Load()
	}
	kin := c.families.get(firstToken(subject))
	switch {
	case !kin.known || kin.irregular:
		return streams.Route{}, false
	case c.hadStream.get(subject).stream != "":
		return streams.Route{Acked: true, Revisable: true}, true
	case kin.witness != "" && !kin.core:
		return streams.Route{Acked: true, Revisable: true}, c.acknowledges.get(kin.stream)
	}
	return streams.Route{}, false
}

// routeOf returns the route that follows from a finding. The caller holds c.mu.
func (c *RouteCache) routeOf(subject string, f *finding) streams.Route {
	route := streams.Route{Revisable: true}
	reachesStream := slices.ContainsFunc(f.paths, path.hasStream)
	blind := slices.IndexFunc(f.paths, func(p path) bool { return p.blindImport && !p.hasStream() })
	switch {
	case f.varies && (reachesStream || blind >= 0 || f.sampled.IsZero()):
		// Each message may go another way. Unless every way ends in an acknowledgement, it must be followed.
		route.Acked = !slices.ContainsFunc(f.paths, func(p path) bool { return !p.hasStream() }) && !f.sampled.IsZero()
		route.Traced = !route.Acked || slices.ContainsFunc(f.paths, c.mayNotAcknowledge)
	case reachesStream:
		route.Acked = true
		route.Stream = f.paths[0].place.stream
		route.Traced = c.mayNotAcknowledge(f.paths[0])
	case blind >= 0:
		return c.blindRoute(subject, f)
	default:
		route.Traced = f.unsampled
		route.Unconfirmed = !route.Traced && (time.Since(f.probed) > probeTTL || !f.paths[0].reachesAnyone())
		if slices.ContainsFunc(f.paths, func(p path) bool { return p.blindExport }) {
			route.Caution = cautionExport
		}
	}
	return route
}

// mayNotAcknowledge reports whether a path's stream may store a message and say nothing. The caller holds c.mu.
func (c *RouteCache) mayNotAcknowledge(p path) bool {
	if p.place.isInCatalog() {
		if capture := c.catalog.captureOf(p.place.subject); capture != nil && capture.stream == p.place.stream {
			return capture.noAck.Load()
		}
	}
	return p.place.hidden && p.exported || !c.acknowledges.get(p.place.stream)
}

// blindRoute returns the route of a subject whose probe ends at a service import. Only the answers to deliveries
// show what is behind it. The caller holds c.mu.
func (c *RouteCache) blindRoute(subject string, f *finding) streams.Route {
	kin := c.families.get(firstToken(subject))
	expectsStream := kin.blindAnswers >= wildcardEvidence && !kin.blindSilence && !f.unanswered
	if expectsStream || f.streamIsAway || c.hadStream.get(f.paths[0].subject).stream != "" {
		return streams.Route{Acked: true, Revisable: true}
	}

	route := streams.Route{Revisable: true, Wait: blindWait, Caution: cautionImport}
	switch {
	case f.silent:
		route.Wait = blindWaitAgain
	case kin.blindSilence && kin.blindAnswers == 0:
		route.Wait = blindWaitInFamily
	}
	return route
}

// onAnswer notes that a stream has answered a message for a subject, although the route did not name it.
func (c *RouteCache) onAnswer(subject, stream string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.acknowledges.put(stream, true)
	f := c.findings.get(subject)
	switch {
	case f == nil && c.catalog.captureOf(subject) == nil:
		c.hadStream.put(subject, place{stream: stream, hidden: true})
	case f != nil && f.isBlind():
		if c.hadStream.get(f.paths[0].subject).stream == "" {
			kin := c.families.get(firstToken(subject))
			kin.blindAnswers++
			c.families.put(firstToken(subject), kin)
		}
		c.hadStream.put(f.paths[0].subject, place{stream: stream, hidden: true})
	}
}

// onSilence notes that nothing has answered a message for a subject. delivered says that it counted as delivered.
func (c *RouteCache) onSilence(subject string, delivered bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.findings.get(subject)
	if f == nil {
		return
	}
	for _, p := range f.paths {
		// The stream may have been changed to no_ack. If not, it will answer again.
		c.acknowledges.put(p.place.stream, false)
	}
	if !f.isBlind() {
		return
	}
	changed := *f
	changed.unanswered = true
	changed.silent = changed.silent || delivered
	c.findings.put(subject, &changed)
	if delivered {
		kin := c.families.get(firstToken(subject))
		kin.blindSilence = true
		c.families.put(firstToken(subject), kin)
	}
}

// noteAcknowledges notes that a stream's answers reach the Sender.
func (c *RouteCache) noteAcknowledges(stream string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.acknowledges.put(stream, true)
}

// usedToReachStream reports whether a path's subject is known to have had a stream. It never waits.
func (c *RouteCache) usedToReachStream(p path) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.hadStream.get(p.subject).stream != "" || c.catalog.captureOf(p.subject) != nil
}

// whereabouts says where a subject's earlier messages may be stored.
type whereabouts struct {
	places []place
	// unseen is set if they may also be in a stream that the sidecar cannot name or search.
	unseen bool
	// varies is set if they do not all go the same way, because of a weighted mapping.
	varies bool
}

// locate returns the whereabouts of a subject's messages, by a probe of at most maxAge ago. The subject may also
// be a filter over one of the deployment's own streams.
func (c *RouteCache) locate(ctx context.Context, subject string, maxAge time.Duration) (whereabouts, error) {
	if !names.IsLiteral(subject) {
		stream, err := c.catalog.streamOf(c.ctx, subject)
		if stream == "" {
			return whereabouts{}, err
		}
		c.catalog.config(c.ctx, stream, configTTL)
		return whereabouts{places: []place{{stream: stream, subject: subject}}}, nil
	}
	f, err := c.find(ctx, subject, maxAge)
	if errors.Is(err, errMayNotProbe) {
		return c.locateWithoutProbe(subject)
	}
	if err != nil {
		return whereabouts{}, err
	}
	return f.whereabouts, nil
}

// located is like locate, but never waits.
func (c *RouteCache) located(subject string) (_ whereabouts, found bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	f := c.findings.get(subject)
	if f == nil || f.err != nil {
		return whereabouts{}, false
	}
	maxAge := probeTTL
	if len(f.places) > 0 {
		maxAge = configTTL
	}
	return f.whereabouts, time.Since(f.probed) < maxAge
}

// windowOf returns the duplicate window of a stream, or zero if that is not known.
func (c *RouteCache) windowOf(at place) time.Duration {
	if config := c.catalog.knownConfig(at.stream); config != nil && at.isInCatalog() {
		return config.window
	}
	return 0
}
