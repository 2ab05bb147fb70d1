package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// This file probes a subject for the RouteCache, and judges what the probes show.

const (
	// A weighted mapping chooses for each message, and a trace does not show the weights. fullSample probes find a
	// destination of 1%, which is the least that the server allows, 99 times in 100.
	fullSample = 512
	// smallSample is taken instead, under a first token that has a weighted mapping, when full samples have run out.
	// There are maxSamplingsAtOnce of those, and one more each second.
	smallSample        = 16
	maxSamplingsAtOnce = 16
	sampleTTL          = time.Minute
)

var (
	errDenied     = errors.New("the sidecar's permissions do not allow it to publish to the subject")
	errStreamGone = errors.New("if it is gone for good, set Delayer-Delivery: core, or restart the sidecar")
	errSilentHop  = errors.New("a server on the way to the subject did not answer a probe; see that its link is up " +
		"and lets the sidecar's inbox through, or set Delayer-Delivery to stream or core")
)

// finding is what probes have shown about a subject. It is not modified once the cache has it.
type finding struct {
	// paths has one path for each destination of the subject's mapping. The first is the latest probe's.
	paths []path
	// sampled is when the mapping was last sampled in full, and is zero if it never was.
	probed, sampled time.Time
	// unsampled is set if the subject is mapped and has had only one probe, which showed no stream. The mapping may
	// have other destinations.
	unsampled bool
	// streamIsAway is set if a stream belongs behind the service import at which the probe ended.
	streamIsAway bool
	whereabouts
	// err says why nothing may be sent to the subject.
	err error

	// unanswered is set once a delivery through a blind import has had no answer, and silent once such a delivery
	// has counted as delivered.
	unanswered, silent bool
}

func (f *finding) isBlind() bool {
	return !f.varies && f.paths[0].blindImport && !f.paths[0].hasStream()
}

// isSafeToSendBy reports whether a message may be sent without another probe.
func (f *finding) isSafeToSendBy() bool {
	awaitsSample := f.unsampled && time.Since(f.probed) > probeTTL
	return f.err == nil && f.paths[0].reachesAnyone() && !awaitsSample
}

// isCore reports whether the subject has core subscribers, and no stream that is known or may be hidden.
func (f *finding) isCore() bool {
	return f.err == nil && len(f.places) == 0 && !f.unseen && f.paths[0].reachesAnyone()
}

func (p place) isInCatalog() bool { return !p.elsewhere && !p.hidden }

// sameWay reports whether two paths are by the same destination of a mapping.
func (p path) sameWay(other path) bool {
	return p.subject == other.subject && (!p.hasStream() || !other.hasStream() || p.place == other.place)
}

// find returns a finding about a subject, from a probe of at most maxAge ago.
func (c *RouteCache) find(ctx context.Context, subject string, maxAge time.Duration) (*finding, error) {
	c.mu.RLock()
	earlier := c.findings.get(subject)
	c.mu.RUnlock()
	// What stands in a message's way may be gone by its next attempt.
	if earlier != nil && earlier.isSafeToSendBy() && time.Since(earlier.probed) < maxAge {
		return earlier, nil
	}

	select {
	case result := <-c.lookups.DoChan(subject, func() (any, error) { return c.examine(subject, earlier) }):
		if result.Err != nil {
			return nil, fmt.Errorf("could not find out whether a stream covers the subject: %w", result.Err)
		}
		f, _ := result.Val.(*finding)
		return f, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// examine probes a subject, and caches the finding. earlier is nil if there has been none.
func (c *RouteCache) examine(subject string, earlier *finding) (*finding, error) {
	wasCore := earlier != nil && earlier.isCore()
	patience := ackTimeout
	if wasCore {
		patience = hopPatience
	}
	paths, err := c.probe(subject, 1, patience)
	if err != nil {
		return nil, err
	}
	f := &finding{paths: paths, probed: time.Now()}
	if c.isMapped(subject, paths[0]) {
		if err := c.sample(subject, f, earlier); err != nil {
			return nil, err
		}
	}

	for _, p := range f.paths {
		// A server that is frozen must not stop the messages for subscribers on the others.
		p.incomplete = p.incomplete && !wasCore
		if err := c.judge(subject, p, f); err != nil {
			return nil, err
		}
	}
	c.remember(subject, f)
	return f, nil
}

// isMapped reports whether a path has met a mapping that may have several destinations. The mapping that takes a
// domain's prefix off a subject is the server's own, and has one.
func (c *RouteCache) isMapped(subject string, p path) bool {
	return p.mapped && c.address(subject) == subject
}

func (c *RouteCache) probe(subject string, count int, patience time.Duration) ([]path, error) {
	hasMQTT, err := c.catalog.findMQTT(c.ctx)
	if err != nil {
		return nil, err
	}
	var paths []path
	if hasMQTT {
		paths, err = c.inPlaceOfProbe(subject)
	} else {
		// The catalog knows whether its own streams acknowledge.
		asks := c.catalog.captureOf(subject) == nil
		paths, err = c.tracer.probe(c.ctx, c.address(subject), count, patience, asks)
	}
	for i := range paths {
		p := &paths[i]
		if !p.hasStream() && p.blindImport && c.catalog.isImported() {
			// The catalog describes what is behind the import.
			p.place.subject = p.subject
			p.place.stream, err = c.catalog.streamOf(c.ctx, p.subject)
		}
		if err != nil {
			return nil, err
		}
		p.place = c.placeOf(p.place)
	}
	return paths, err
}

// placeOf has the catalog read a stream that a probe has reached, if that may be one of the log's JetStream. That
// also tells a stream of the sidecar's own account from one behind an import or an export.
func (c *RouteCache) placeOf(at place) place {
	mayBeImported := at.hidden && c.catalog.isImported()
	if at.stream == "" || at.elsewhere && !mayBeImported {
		return at
	}
	config := c.catalog.config(c.ctx, at.stream, configTTL)
	if !at.hidden && !names.MatchAny(config.subjects, at.subject) {
		// The stream has been created, or given the subject, since the catalog last asked.
		config = c.catalog.config(c.ctx, at.stream, listingTTL)
	}
	if names.MatchAny(config.subjects, at.subject) {
		at.hidden = false
		at.elsewhere = false
	}
	// A leaf node and its hub can each have a JetStream with no domain.
	at.hidden = at.hidden || errors.Is(config.err, natsjs.ErrStreamNotFound)
	return at
}

// sample adds the other destinations of a subject's mapping to a finding that has one.
func (c *RouteCache) sample(subject string, f, earlier *finding) error {
	var others []path
	if earlier != nil && !earlier.sampled.IsZero() && slices.ContainsFunc(earlier.paths, f.paths[0].sameWay) {
		others = earlier.paths
		f.sampled = earlier.sampled
	}
	c.mu.RLock()
	kinVaries := c.families.get(firstToken(subject)).varies
	c.mu.RUnlock()

	count := 0
	// The trouble of another destination is over only when a probe has gone that way.
	isStale := time.Since(f.sampled) > sampleTTL || earlier.err != nil && earlier.varies
	switch {
	case isStale && c.samplings.Allow():
		count = fullSample
		f.sampled = time.Now()
	case kinVaries && f.sampled.IsZero():
		count = smallSample
		f.varies = true
	case f.sampled.IsZero():
		f.unsampled = !f.paths[0].hasStream()
	}
	if count > 0 {
		var err error
		others, err = c.probe(subject, count, ackTimeout)
		if err != nil {
			return err
		}
	}

	for _, p := range others {
		if !slices.ContainsFunc(f.paths, p.sameWay) {
			f.paths = append(f.paths, p)
		}
	}
	f.varies = f.varies || len(f.paths) > 1
	return nil
}

// judge adds what one of a subject's paths means to a finding. It fails if the catalog cannot be read.
func (c *RouteCache) judge(subject string, p path, f *finding) error {
	if p.hasStream() {
		f.add(p.place)
		return nil
	}

	// A stream that has no leader, or is being restored, does not listen. A probe then shows only its taps.
	former, err := c.formerPlace(subject, p)
	if err != nil {
		return err
	}
	if former.stream != "" {
		f.add(former)
	}
	f.unseen = f.unseen || p.blindImport || p.incomplete

	switch {
	case p.denied && p.mapped:
		f.err = fmt.Errorf("%w that it is mapped to", errDenied)
	case p.denied:
		f.err = errDenied
	case former.hidden && p.blindImport:
		// Only a delivery can show whether the stream is still there.
		f.streamIsAway = true
	case former.stream != "" && !p.reachesAnyone():
		f.err = fmt.Errorf("no stream or subscriber listens on the subject; it had stream %s, and %w",
			problem.Clip(former.stream, maxDescriptionBytes), errStreamGone)
	case former.stream != "":
		f.err = fmt.Errorf("stream %s is not taking the subject now; %w",
			problem.Clip(former.stream, maxDescriptionBytes), errStreamGone)
	case p.incomplete:
		f.err = errSilentHop
	}
	return nil
}

func (f *finding) add(at place) {
	if at.hidden {
		f.unseen = true
	} else if !slices.Contains(f.places, at) {
		f.places = append(f.places, at)
	}
}

// formerPlace returns the stream that a path should have reached and did not, if there is one.
func (c *RouteCache) formerPlace(subject string, p path) (place, error) {
	c.mu.RLock()
	former, kin := c.hadStream.get(p.subject), c.families.get(firstToken(subject))
	c.mu.RUnlock()
	if former.stream != "" {
		return former, nil
	}
	stream, err := c.catalog.streamOf(c.ctx, p.subject)
	if err != nil || stream != "" {
		return place{stream: stream, subject: p.subject}, err
	}
	if !p.reachesAnyone() || p.incomplete || kin.witness == "" || kin.core || c.catalog.hasMQTT.Load() {
		return place{}, nil
	}

	// The patterns of a stream in another domain or account are unknown. But all of the subject's kin went to that
	// stream, so the subject is taken for one of its own for as long as the stream is away.
	witness, err := c.probe(kin.witness, 1, ackTimeout)
	if err != nil || witness[0].hasStream() || !c.usedToReachStream(witness[0]) {
		return place{}, err
	}
	return place{stream: kin.stream, hidden: true}, nil
}

// remember caches a finding, and what it says about the subject's kin.
func (c *RouteCache) remember(subject string, f *finding) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if earlier := c.findings.get(subject); earlier != nil && f.isBlind() {
		f.unanswered = earlier.unanswered
		f.silent = earlier.silent
	}
	c.findings.put(subject, f)
	kin := c.families.get(firstToken(subject))
	kin.probed = true
	if f.err != nil {
		c.families.put(firstToken(subject), kin)
		return
	}
	for _, p := range f.paths {
		if p.hasStream() && c.catalog.captureOf(p.subject) == nil {
			c.hadStream.put(p.subject, p.place)
		}
	}

	first := f.paths[0]
	kin.known = true
	kin.varies = kin.varies || f.varies
	capture := c.catalog.captureOf(subject)
	switch {
	case capture != nil:
		if route := c.routeOf(subject, f); !route.Acked || route.Traced {
			capture.misleads.Store(true)
		}
	case f.varies || !first.hasStream() && (first.blindImport || first.blindExport):
		kin.irregular = true
	case first.hasStream():
		kin.witness = subject
		kin.stream = first.place.stream
		kin.irregular = kin.irregular || first.place.hidden && first.exported
	case first.subscribers:
		kin.core = true
	}
	c.families.put(firstToken(subject), kin)
}
