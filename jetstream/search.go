package jetstream

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/private"
)

const (
	// minDuplicateWindow is the shortest duplicate window that is relied on at all.
	minDuplicateWindow = time.Minute
	// defaultDuplicateWindow is the server's default. It is assumed for a stream that cannot be
	// looked up.
	defaultDuplicateWindow = 2 * time.Minute
	// maxClockSkew is how far the clocks of the log's server and the target's server may differ.
	maxClockSkew = 2 * time.Second

	// maxSearchRequests is how many requests all searches together may have in flight.
	maxSearchRequests    = 16
	searchRequestTimeout = 2 * time.Second

	// failureTTL is how long requests to a stream fail at once, after one of them has failed.
	// Without it, each of the stream's subjects would wait for its own timeout.
	failureTTL = time.Second
	// maxFailures bounds the number of streams whose failure is remembered.
	maxFailures = 1 << 16
)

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

// NewSearcher returns a Searcher that uses routes to find the stream of a subject.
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
	return s.search(ctx, subject, ids, age, trustedPart)
}

// SearchAll is like Search, but reads up to the stream's end. It is for deliveries that will not be sent
// again, so that the duplicate window has nothing to catch.
func (s *Searcher) SearchAll(
	ctx context.Context, subject string, ids []string, age time.Duration,
) (streams.SearchResult, error) {
	return s.search(ctx, subject, ids, age, func(time.Duration) time.Duration { return 0 })
}

// trust returns how much of a duplicate window a search relies on.
type trust func(window time.Duration) time.Duration

func (s *Searcher) search(
	ctx context.Context, subject string, ids []string, age time.Duration, trusted trust,
) (streams.SearchResult, error) {
	earliestSend := time.Now().Add(-age - maxClockSkew)
	route, err := s.routes.Lookup(ctx, subject)
	if err != nil {
		return streams.SearchResult{}, err
	}

	if route.Stream == "" {
		if age < trusted(defaultDuplicateWindow) {
			return streams.SearchResult{}, nil
		}
		return streams.SearchResult{Doubt: "its stream is in another domain or account, and cannot be searched"}, nil
	}
	if within := trusted(route.DuplicateWindow); age+maxClockSkew < within {
		return streams.SearchResult{SendWithin: within}, nil
	}

	result, err := s.searchStream(ctx, route.Stream, subject, ids, earliestSend, trusted)
	if err != nil {
		return streams.SearchResult{}, searchFailed(route.Stream, err)
	}
	return result, nil
}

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
func (s *Searcher) searchStream(
	ctx context.Context, stream, subject string, ids []string, since time.Time, trusted trust,
) (streams.SearchResult, error) {
	info, err := s.streamInfo(ctx, stream)
	if err != nil {
		return streams.SearchResult{}, err
	}
	scanner := newScanner(storedAs(subject, info.Config.SubjectTransform), ids, s.getter(ctx, stream))
	result := streams.SearchResult{Stored: scanner.found, SendWithin: trusted(info.Config.Duplicates)}

	// The two times are by the clock of the stream's server, which gave info.TimeStamp.
	from := info.TimeStamp.Add(-time.Since(since))
	to := info.TimeStamp.Add(-result.SendWithin)

	err = scanner.scan(info.State.FirstSeq, from, to)
	if errors.Is(err, errScanTooLong) {
		// This is not returned as an error, because neither waiting nor searching again would help.
		return streams.SearchResult{Stored: scanner.found, Doubt: tooMuchToRead(stream)}, nil
	}
	if err != nil || scanner.foundAll() {
		return result, err
	}

	// The state is read again, because a consumer may have taken a message during the scan.
	info, err = s.streamInfo(ctx, stream)
	if err == nil && mayHaveDropped(info.State, from) {
		result.Doubt = fmt.Sprintf("stream %s no longer has all that it stored since then, "+
			"as when messages are consumed from a work queue, purged or aged out", stream)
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

// streamInfo fails unless the stream's leader answers.
func (s *Searcher) streamInfo(ctx context.Context, stream string) (*natsjs.StreamInfo, error) {
	return searchRequest(ctx, s, stream, "STREAM.INFO.", func(ctx context.Context) (*natsjs.StreamInfo, error) {
		return follow.Info(ctx, s.js, stream)
	})
}

// getter returns the function with which a scanner reads a stream.
func (s *Searcher) getter(ctx context.Context, stream string) func(follow.Query) (follow.StoredMessage, error) {
	return func(query follow.Query) (follow.StoredMessage, error) {
		return searchRequest(ctx, s, stream, "STREAM.MSG.GET.", func(ctx context.Context) (follow.StoredMessage, error) {
			return follow.Get(ctx, s.js, stream, query)
		})
	}
}

// searchRequest makes one request of a search, within the limits on concurrency and time. endpoint
// is the part of the request's subject between the API prefix and the stream's name.
func searchRequest[T any](
	ctx context.Context, s *Searcher, stream, endpoint string, request func(context.Context) (T, error),
) (T, error) {
	var none T
	if err := s.requests.Acquire(ctx, 1); err != nil {
		return none, err
	}
	defer s.requests.Release(1)
	if err := s.recentFailure(stream); err != nil {
		return none, err
	}

	requestCtx, stop := context.WithTimeout(ctx, searchRequestTimeout)
	defer stop()
	result, err := request(requestCtx)
	if err == nil || ctx.Err() != nil {
		return result, err
	}
	if requestCtx.Err() != nil {
		// The server does not answer a request that permissions deny. It only reports an error on
		// the connection, so a timeout can mean either.
		subject := provision.APIPrefix(s.js) + endpoint + stream
		err = fmt.Errorf("%w on %s; see that the stream is up, and that the sidecar may publish there",
			errNoAnswer, subject)
	}
	s.rememberFailure(stream, err)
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
