package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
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
	return search{searcher: s, trusted: func(time.Duration) time.Duration { return 0 }, patience: searchPatience}
}

func (s search) run(ctx context.Context, subject string, ids []string, age time.Duration) (streams.SearchResult, error) {
	earliestSend := time.Now().Add(-age - maxClockSkew)
	route, err := s.lookup(ctx, subject)
	if err != nil {
		return streams.SearchResult{}, err
	}

	if route.Stream == "" {
		if age < s.trusted(defaultDuplicateWindow) {
			return streams.SearchResult{}, nil
		}
		return streams.SearchResult{Doubt: "its stream is in another domain or account, and cannot be searched"}, nil
	}
	if within := s.trusted(route.DuplicateWindow); age+maxClockSkew < within {
		return streams.SearchResult{SendWithin: within}, nil
	}

	result, err := s.searchStream(ctx, route.Stream, subject, ids, earliestSend)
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
func (s search) searchStream(
	ctx context.Context, stream, subject string, ids []string, since time.Time,
) (streams.SearchResult, error) {
	info, err := s.streamInfo(ctx, stream)
	if err != nil {
		return streams.SearchResult{}, err
	}
	scanner := newScanner(storedAs(subject, info.Config.SubjectTransform), ids, s.getter(ctx, stream))
	result := streams.SearchResult{Stored: scanner.found, SendWithin: s.trusted(info.Config.Duplicates)}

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

func (s search) lookup(ctx context.Context, subject string) (streams.Route, error) {
	return patiently(ctx, s, []string{"STREAM.NAMES", "STREAM.INFO."}, func() (streams.Route, error) {
		return s.searcher.routes.Lookup(ctx, subject)
	})
}

// streamInfo fails unless the stream's leader answers.
func (s search) streamInfo(ctx context.Context, stream string) (*natsjs.StreamInfo, error) {
	const endpoint = "STREAM.INFO."
	request := func(ctx context.Context) (*natsjs.StreamInfo, error) { return follow.Info(ctx, s.searcher.js, stream) }
	return patiently(ctx, s, []string{endpoint + stream}, func() (*natsjs.StreamInfo, error) {
		return searchRequest(ctx, s.searcher, stream, endpoint, request)
	})
}

// getter returns the function with which a scanner reads a stream.
func (s search) getter(ctx context.Context, stream string) func(follow.Query) (follow.StoredMessage, error) {
	const endpoint = "STREAM.MSG.GET."
	return func(query follow.Query) (follow.StoredMessage, error) {
		request := func(ctx context.Context) (follow.StoredMessage, error) {
			return follow.Get(ctx, s.searcher.js, stream, query)
		}
		return patiently(ctx, s, []string{endpoint + stream}, func() (follow.StoredMessage, error) {
			return searchRequest(ctx, s.searcher, stream, endpoint, request)
		})
	}
}

// patiently repeats a request that gets no answer, until the search's patience is used up, or the server
// has denied one of the endpoints that the request uses.
func patiently[T any](ctx context.Context, s search, endpoints []string, request func() (T, error)) (T, error) {
	started := time.Now()
	for {
		result, err := request()
		timedOut := errors.Is(err, errNoAnswer) || errors.Is(err, context.DeadlineExceeded)
		if !timedOut || time.Since(started) >= s.patience || slices.ContainsFunc(endpoints, s.searcher.wasDenied) {
			return result, err
		}
		wait.Sleep(ctx, failureTTL)
		if ctx.Err() != nil {
			return result, err
		}
	}
}

// wasDenied reports whether the last error that the server sent is about permission for an endpoint.
func (s *Searcher) wasDenied(endpoint string) bool {
	err := s.js.Conn().LastError()
	return errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), endpoint)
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
