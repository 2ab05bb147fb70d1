package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wait"
)

const (
	// minDuplicateWindow is the shortest duplicate window that is relied on at all.
	minDuplicateWindow = time.Minute
	// defaultDuplicateWindow is the server's default. It is assumed for a stream that cannot be
	// looked up.
	defaultDuplicateWindow = 2 * time.Minute
	// windowTTL is how long a search believes what it has read about a stream's duplicate window.
	windowTTL = 250 * time.Millisecond
	// maxClockSkew is how far the clocks of the log's server and the target's server may differ.
	maxClockSkew = 2 * time.Second

	// maxSearchRequests is how many requests all searches together may have in flight.
	maxSearchRequests    = 16
	searchRequestTimeout = 2 * time.Second

	// searchPatience is how long a search that has no second chance repeats a request that gets no answer.
	// A server is often slow just after it has started.
	searchPatience = 30 * time.Second

	// failureTTL is how long requests to a stream fail at once, after one of them has failed.
	// Without it, each of the stream's subjects would wait for its own timeout.
	failureTTL = time.Second
	// maxFailures bounds the number of streams whose failure is remembered.
	maxFailures = 1 << 16
)

const doubtUnseen = "its stream is in another account, or no probe can reach it, so it cannot be searched"

// errNoAnswer begins the error of a request that timed out.
var errNoAnswer = errors.New("no answer came")

// Searcher looks in a target stream for messages that may have been sent to it before.
//
// A message that is possibly sent is sent again with the same Nats-Msg-Id, and the target's
// duplicate window normally drops the repeat. After a long outage the window no longer covers the
// first attempt. Search then reads the stream, so that the message is not stored twice. A Searcher
// is safe for concurrent use.
//
// It is for the sidecar, and is not part of the public API.
type Searcher struct {
	js       natsjs.JetStream
	routes   *RouteCache
	requests *semaphore.Weighted

	mu sync.RWMutex
	// failures has the last failed request to each stream.
	failures map[string]failure
}

type failure struct {
	err error
	at  time.Time
}

// NewSearcher returns a Searcher that uses routes to find the streams of a subject.
//
// It is for the sidecar, and is not part of the public API.
func NewSearcher(_ private.Key, js natsjs.JetStream, routes *RouteCache) *Searcher {
	return &Searcher{
		js:       js,
		routes:   routes,
		requests: semaphore.NewWeighted(maxSearchRequests),
		failures: map[string]failure{},
	}
}

// Search looks for deliveries to a subject by their Nats-Msg-Id, before they are sent again. None of
// them may have been sent more than age ago. Search reads only the part of the stream that the duplicate
// window no longer covers, so it usually reads nothing.
//
// An error means that the answer is unknown. It does not mean that the deliveries are absent.
func (s *Searcher) Search(
	ctx context.Context, subject string, ids []string, age time.Duration,
) (streams.SearchResult, error) {
	return search{searcher: s, trusted: trustedPart}.run(ctx, subject, ids, age)
}

// SearchAll is like Search, but reads up to the stream's end. It is for deliveries that will not be sent
// again, so that the duplicate window has nothing to catch.
func (s *Searcher) SearchAll(
	ctx context.Context, subject string, ids []string, age time.Duration,
) (streams.SearchResult, error) {
	return s.thorough().run(ctx, subject, ids, age)
}

// search is one way to search.
type search struct {
	searcher *Searcher
	// trusted returns how much of a duplicate window is relied on.
	trusted func(window time.Duration) time.Duration
	// patience is how long a request is repeated if it gets no answer.
	patience time.Duration
}

// thorough returns the way to search for a caller that goes on whatever the result is.
func (s *Searcher) thorough() search {
	return search{searcher: s, trusted: trustNothing, patience: searchPatience}
}

func (s search) run(ctx context.Context, subject string, ids []string, age time.Duration) (streams.SearchResult, error) {
	earliestSend := time.Now().Add(-age - maxClockSkew)
	where, err := s.locate(ctx, subject, probeTTL)
	if err != nil {
		return streams.SearchResult{}, err
	}
	if where.isSpread() {
		// The next attempt may go to another stream than the last, whose duplicate window then catches nothing.
		s.trusted = trustNothing
	}

	result := streams.SearchResult{Stored: map[string]bool{}}
	if where.unseen || len(where.places) == 0 {
		result.Doubt = s.doubtUnsearched(age, doubtUnseen)
	}
	for _, at := range where.places {
		part, err := s.searchPlace(ctx, at, ids, age, earliestSend)
		if err != nil {
			return streams.SearchResult{}, searchFailed(at.stream, err)
		}
		maps.Copy(result.Stored, part.Stored)
		result.Doubt = cmp.Or(result.Doubt, part.Doubt)
		result.SendWithin = part.SendWithin
	}
	return result, nil
}

// searchPlace searches one of the streams that a subject's messages reach.
func (s search) searchPlace(
	ctx context.Context, at place, ids []string, age time.Duration, since time.Time,
) (streams.SearchResult, error) {
	if routes := s.searcher.routes; at.isInCatalog() {
		window := routes.catalog.config(routes.ctx, at.stream, windowTTL).window
		if within := s.trusted(window); age+maxClockSkew < within {
			return streams.SearchResult{SendWithin: within}, nil
		}
	}
	result, err := s.searchStream(ctx, at, ids, since)
	// A link or a login that does not admit another domain's API must not hold the subject for good.
	if at.elsewhere && errors.Is(err, errNoAnswer) {
		why := fmt.Sprintf("stream %s is in another domain, and cannot be searched: %v", at.stream, err)
		return streams.SearchResult{Doubt: s.doubtUnsearched(age, why)}, nil
	}
	return result, err
}

// doubtUnsearched returns why, unless the usual duplicate window covers a message of this age.
func (s search) doubtUnsearched(age time.Duration, why string) string {
	if age < s.trusted(defaultDuplicateWindow) {
		return ""
	}
	return why
}

// isSpread reports whether a subject's messages are spread over more than one stream.
func (w whereabouts) isSpread() bool {
	isOther := func(at place) bool { return at.key() != w.places[0].key() }
	return w.varies && (w.unseen || slices.ContainsFunc(w.places, isOther))
}

// key identifies a place's stream.
func (p place) key() string {
	if p.elsewhere {
		return p.domain + " " + p.stream
	}
	return p.stream
}

func trustNothing(time.Duration) time.Duration { return 0 }

func searchFailed(stream string, cause error) error {
	return fmt.Errorf("a message may be in stream %s already, and the search for it failed: %w", stream, cause)
}

func tooMuchToRead(stream string) string {
	return fmt.Sprintf("stream %s has more on the subject since then than a search reads", stream)
}

// trustedPart returns how much of a duplicate window is relied on. That is its first half, which
// leaves the second half for the repeat to reach the target. A short window leaves too little time,
// and counts as no window.
func trustedPart(window time.Duration) time.Duration {
	if window < minDuplicateWindow {
		return 0
	}
	return window / 2
}

// searchStream scans a stream for ids. It reads from the time since, which is by the local clock,
// up to where the trusted part of the duplicate window begins.
func (s search) searchStream(
	ctx context.Context, at place, ids []string, since time.Time,
) (streams.SearchResult, error) {
	info, err := s.streamInfo(ctx, at)
	if err != nil {
		return streams.SearchResult{}, err
	}
	scanner := newScanner(storedAs(at.subject, info.Config.SubjectTransform), ids, s.getter(ctx, at))
	result := streams.SearchResult{Stored: scanner.found, SendWithin: s.trusted(info.Config.Duplicates)}

	// The two times are by the clock of the stream's server, which gave info.TimeStamp.
	from := info.TimeStamp.Add(-time.Since(since))
	to := info.TimeStamp.Add(-result.SendWithin)

	err = scanner.scan(info.State.FirstSeq, from, to)
	if errors.Is(err, errScanTooLong) {
		// This is not returned as an error, because neither waiting nor searching again would help.
		return streams.SearchResult{Stored: scanner.found, Doubt: tooMuchToRead(at.stream)}, nil
	}
	if err != nil || scanner.foundAll() {
		return result, err
	}

	// The state is read again, because a consumer may have taken a message during the scan.
	info, err = s.streamInfo(ctx, at)
	if err == nil && mayHaveDropped(info.State, from) {
		result.Doubt = fmt.Sprintf("stream %s no longer has all that it stored since then, "+
			"as when messages are consumed from a work queue, purged or aged out", at.stream)
	}
	return result, err
}

// mayHaveDropped reports whether a stream may have removed a message that it stored since a time.
func mayHaveDropped(state natsjs.StreamState, since time.Time) bool {
	if state.LastSeq == 0 || state.LastTime.Before(since) && !state.LastTime.IsZero() {
		return false
	}
	lostItsFront := state.Msgs == 0 || state.FirstSeq > 1 && !state.FirstTime.Before(since)
	return lostItsFront || state.NumDeleted > 0
}

func (s search) locate(ctx context.Context, subject string, maxAge time.Duration) (whereabouts, error) {
	return patiently(ctx, s, s.searcher.js, "STREAM.NAMES", func() (whereabouts, error) {
		return s.searcher.routes.locate(ctx, subject, maxAge)
	})
}

// streamInfo fails unless the stream's leader answers.
func (s search) streamInfo(ctx context.Context, at place) (*natsjs.StreamInfo, error) {
	request := func(ctx context.Context, js natsjs.JetStream) (*natsjs.StreamInfo, error) {
		return follow.Info(ctx, js, at.stream)
	}
	return askStream(ctx, s, at, "STREAM.INFO.", request)
}

// getter returns the function with which a scanner reads a stream.
func (s search) getter(ctx context.Context, at place) func(follow.Query) (follow.StoredMessage, error) {
	return func(query follow.Query) (follow.StoredMessage, error) {
		request := func(ctx context.Context, js natsjs.JetStream) (follow.StoredMessage, error) {
			return follow.Get(ctx, js, at.stream, query)
		}
		return askStream(ctx, s, at, "STREAM.MSG.GET.", request)
	}
}

// askStream makes a request about a stream, to the API of that stream's domain. verb is the part of the request's
// subject between the API prefix and the stream's name.
func askStream[T any](
	ctx context.Context, s search, at place, verb string, request func(context.Context, natsjs.JetStream) (T, error),
) (T, error) {
	js, err := s.searcher.apiOf(at)
	if err != nil {
		var none T
		return none, err
	}
	if at.elsewhere {
		// A link drops what it does not admit, and reports no denial.
		s.patience = 0
	}
	endpoint := verb + at.stream
	return patiently(ctx, s, js, endpoint, func() (T, error) {
		return searchRequest(ctx, s.searcher, at, provision.APIPrefix(js)+endpoint, func(ctx context.Context) (T, error) {
			return request(ctx, js)
		})
	})
}

// apiOf returns the JetStream that has a place's stream.
func (s *Searcher) apiOf(at place) (natsjs.JetStream, error) {
	switch {
	case !at.elsewhere:
		return s.js, nil
	case at.domain != "":
		return natsjs.NewWithDomain(s.js.Conn(), at.domain)
	case at.onFirstServer:
		return natsjs.New(s.js.Conn())
	}
	return nil, fmt.Errorf("%w, because its JetStream has no domain by which to ask it", errNoAnswer)
}

// patiently repeats a request that gets no answer, until the search's patience is used up, or the server
// has denied the endpoint that the request uses.
func patiently[T any](
	ctx context.Context, s search, js natsjs.JetStream, endpoint string, request func() (T, error),
) (T, error) {
	started := time.Now()
	for {
		result, err := request()
		timedOut := errors.Is(err, errNoAnswer) || errors.Is(err, context.DeadlineExceeded)
		if !timedOut || time.Since(started) >= s.patience || wasDenied(js, endpoint, nil) {
			return result, err
		}
		wait.Sleep(ctx, failureTTL)
		if ctx.Err() != nil {
			return result, err
		}
	}
}

// searchRequest makes one request of a search to a subject, within the limits on concurrency and time.
func searchRequest[T any](
	ctx context.Context, s *Searcher, at place, subject string, request func(context.Context) (T, error),
) (T, error) {
	var none T
	if err := s.requests.Acquire(ctx, 1); err != nil {
		return none, err
	}
	defer s.requests.Release(1)
	if err := s.recentFailure(at.key()); err != nil {
		return none, err
	}

	requestCtx, stop := wait.Timeout(ctx, "searching by "+subject, searchRequestTimeout)
	defer stop()
	result, err := request(requestCtx)
	if err == nil || ctx.Err() != nil {
		return result, err
	}
	if requestCtx.Err() != nil || at.elsewhere && errors.Is(err, nats.ErrNoResponders) {
		// The server does not answer a request that permissions deny. It only reports an error on
		// the connection, so a timeout can mean either.
		err = fmt.Errorf("%w on %s; see that the stream is up, and that the sidecar may publish there",
			errNoAnswer, subject)
	}
	s.rememberFailure(at.key(), err)
	return none, err
}

// recentFailure returns the error of a request to the stream that failed less than failureTTL ago,
// or nil.
func (s *Searcher) recentFailure(stream string) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	last := s.failures[stream]
	if time.Since(last.at) < failureTTL {
		return last.err
	}
	return nil
}

func (s *Searcher) rememberFailure(stream string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.failures) >= maxFailures {
		clear(s.failures)
	}
	s.failures[stream] = failure{err: err, at: time.Now()}
}
