package jetstream

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"github.com/nats-delayer/delayer/internal/natsx/election"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

const (
	catalogTimeout = 2 * time.Second
	// configTTL is how long a stream's config is believed, and listingTTL how long a list of names is. A failed
	// request is not repeated for listingTTL either.
	configTTL  = 30 * time.Second
	listingTTL = time.Second

	// listPatience is how long a lookup in a cluster waits for a new list of names, if it has an old one.
	listPatience = 500 * time.Millisecond

	// maxNarrowListings is how many first tokens are asked about within listingTTL. Past it, one list of all
	// streams is cheaper.
	maxNarrowListings = 8
	// maxListed is the most streams whose configs are read for one list, maxConfigRequests at a time.
	maxListed         = 1024
	maxConfigRequests = 16

	maxCatalogEntries = 1 << 13
	maxCaptures       = 1 << 16
)

// catalog knows the streams of the JetStream that has the log, and the subjects that they capture or used to. It
// says what a probe cannot: that a subject has a stream which is not listening now. It is safe for concurrent use.
type catalog struct {
	js natsjs.JetStream
	// requests lets concurrent callers share a request.
	requests singleflight.Group
	// hasMQTT is set once the account is known to have MQTT clients.
	hasMQTT atomic.Bool

	mu       sync.RWMutex
	configs  recent[*streamConfig]
	listings recent[*listing]
	// narrowSince and narrowCount count the lists of one first token that were asked for lately.
	narrowSince time.Time
	narrowCount int
	// captures has each pattern that a stream was seen with, oldest first, under the pattern's first token.
	captures     map[string][]*capture
	captureCount int
}

// streamConfig is the answer to a request for a stream's config. It is never modified.
type streamConfig struct {
	subjects []string
	noAck    bool
	window   time.Duration
	// replicated is set if the stream can elect another leader. It outlasts a request that fails.
	replicated bool
	err        error
	asked      time.Time
}

func (s *streamConfig) isFresh(maxAge time.Duration) bool {
	if s.err != nil && !errors.Is(s.err, natsjs.ErrStreamNotFound) {
		maxAge = listingTTL
	}
	return time.Since(s.asked) < maxAge
}

// listing is the answer to a request for the streams under a filter. It is never modified.
type listing struct {
	streams []string
	// complete is set if the catalog has the patterns of all those streams.
	complete bool
	err      error
	expires  time.Time
}

// capture is one pattern of a stream.
type capture struct {
	pattern, stream string
	// noAck is as the stream's config was last read. So it outlasts a request that fails.
	noAck atomic.Bool
	// misleads is set once a subject that matches the pattern is known not to get a stream's acknowledgement.
	misleads atomic.Bool
}

func newCatalog(js natsjs.JetStream) *catalog {
	return &catalog{
		js:       js,
		configs:  recent[*streamConfig]{limit: maxCatalogEntries},
		listings: recent[*listing]{limit: maxCatalogEntries},
		captures: map[string][]*capture{},
	}
}

// isImported reports whether the JetStream may be that of another account.
func (c *catalog) isImported() bool { return c.js.Options().APIPrefix != "" }

// captureOf returns the pattern that was last seen to capture a subject, or nil. It never waits.
func (c *catalog) captureOf(subject string) *capture {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, token := range [...]string{firstToken(subject), "*", ">"} {
		for _, candidate := range slices.Backward(c.captures[token]) {
			if names.Match(candidate.pattern, subject) {
				return candidate
			}
		}
	}
	return nil
}

// streamOf returns the name of a stream that captures a subject or used to, or "".
func (c *catalog) streamOf(ctx context.Context, subject string) (string, error) {
	if known := c.captureOf(subject); known != nil {
		return known.stream, nil
	}
	// A wide list answers for many subjects. A narrower one is needed only if a stream on it cannot be read.
	for _, filter := range c.wideFilters(subject) {
		list := c.list(ctx, filter, listingTTL)
		if list.err != nil {
			return "", list.err
		}
		if known := c.captureOf(subject); known != nil {
			return known.stream, nil
		}
		if list.complete {
			return "", nil
		}
	}
	list := c.list(ctx, subject, listingTTL)
	if len(list.streams) == 0 {
		return "", list.err
	}
	return list.streams[0], nil
}

// wideFilters returns the filters to list for a subject, widest first.
func (c *catalog) wideFilters(subject string) []string {
	narrow := subject
	if first, _, hasMore := strings.Cut(subject, "."); hasMore {
		narrow = first + ".>"
	}
	if _, fresh := c.knownListing(narrow); fresh {
		return []string{narrow}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.narrowSince) > listingTTL {
		c.narrowSince = time.Now()
		c.narrowCount = 0
	}
	c.narrowCount++
	if c.narrowCount > maxNarrowListings {
		return []string{">", narrow}
	}
	return []string{narrow}
}

// list returns the streams that capture a subject which matches a filter, and reads their configs. The answer
// is kept for ttl.
func (c *catalog) list(ctx context.Context, filter string, ttl time.Duration) *listing {
	if known, fresh := c.knownListing(filter); fresh {
		return known
	}
	refreshed := c.requests.DoChan("list "+filter, func() (any, error) {
		earlier, fresh := c.knownListing(filter)
		if fresh {
			return earlier, nil
		}

		list := c.askForList(ctx, filter)
		if list.err != nil && earlier != nil {
			// A probe still shows every stream that is listening, so an old list is better than none.
			*list = *earlier
		}
		if list.err != nil {
			ttl = listingTTL
		}
		list.expires = time.Now().Add(ttl)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.listings.put(filter, list)
		return list, nil
	})

	// Only the cluster's leader lists streams. While one is elected, the old list is all that a wait would give.
	var overdue <-chan time.Time
	earlier, _ := c.knownListing(filter)
	if earlier != nil && earlier.err == nil && election.Possible(c.js) {
		overdue = time.After(listPatience)
	}
	select {
	case result := <-refreshed:
		list, _ := result.Val.(*listing)
		return list
	case <-overdue:
		return earlier
	}
}

func (c *catalog) knownListing(filter string) (_ *listing, fresh bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	list := c.listings.get(filter)
	return list, list != nil && time.Now().Before(list.expires)
}

func (c *catalog) askForList(ctx context.Context, filter string) *listing {
	listCtx, stop := wait.Timeout(ctx, "listing streams", catalogTimeout)
	defer stop()
	lister := c.js.StreamNames(listCtx, natsjs.WithStreamListSubject(filter))
	list := &listing{}
	for name := range lister.Name() {
		if len(list.streams) <= maxListed {
			list.streams = append(list.streams, name)
		}
	}
	list.err = lister.Err()
	if list.err != nil || len(list.streams) > maxListed {
		return list
	}

	var reads errgroup.Group
	reads.SetLimit(maxConfigRequests)
	for _, name := range list.streams {
		reads.Go(func() error { return c.config(ctx, name, configTTL).err })
	}
	list.complete = reads.Wait() == nil
	return list
}

// config returns a stream's config as it was at most maxAge ago, and notes its patterns.
func (c *catalog) config(ctx context.Context, stream string, maxAge time.Duration) *streamConfig {
	if known := c.knownConfig(stream); known != nil && known.isFresh(maxAge) {
		return known
	}
	result, _, _ := c.requests.Do("config "+stream, func() (any, error) {
		if earlier := c.knownConfig(stream); earlier != nil && earlier.isFresh(maxAge) {
			return earlier, nil
		}
		config := c.askForConfig(ctx, stream)
		c.remember(stream, config)
		return config, nil
	})
	config, _ := result.(*streamConfig)
	return config
}

// knownConfig returns the last answer about a stream, however old, or nil. It never waits.
func (c *catalog) knownConfig(stream string) *streamConfig {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.configs.get(stream)
}

func (c *catalog) askForConfig(ctx context.Context, name string) *streamConfig {
	ctx, stop := context.WithTimeout(ctx, catalogTimeout)
	defer stop()
	ask := func(ctx context.Context) (natsjs.Stream, error) { return c.js.Stream(ctx, name) }
	var stream natsjs.Stream
	var err error
	earlier := c.knownConfig(name)
	wasReplicated := earlier != nil && earlier.replicated
	if wasReplicated {
		stream, err = election.Resend(ctx, c.js, name, ask)
	} else {
		stream, err = ask(ctx)
	}
	if err != nil {
		return &streamConfig{replicated: wasReplicated, err: err, asked: time.Now()}
	}
	config := stream.CachedInfo().Config
	return &streamConfig{
		subjects:   config.Subjects,
		noAck:      config.NoAck,
		window:     config.Duplicates,
		replicated: config.Replicas > 1,
		asked:      time.Now(),
	}
}

func (c *catalog) remember(stream string, config *streamConfig) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.configs.put(stream, config)
	if c.captureCount >= maxCaptures {
		clear(c.captures)
		c.captureCount = 0
		c.configs = recent[*streamConfig]{limit: maxCatalogEntries}
	}
	for _, pattern := range config.subjects {
		token := firstToken(pattern)
		i := slices.IndexFunc(c.captures[token], func(old *capture) bool { return old.pattern == pattern })
		if i < 0 || c.captures[token][i].stream != stream {
			if i >= 0 {
				c.captures[token] = slices.Delete(c.captures[token], i, i+1)
			}
			i = len(c.captures[token])
			c.captures[token] = append(c.captures[token], &capture{pattern: pattern, stream: stream})
			c.captureCount++
		}
		c.captures[token][i].noAck.Store(config.noAck)
		if config.noAck {
			c.captures[token][i].misleads.Store(true)
		}
	}
}

func firstToken(subject string) string {
	first, _, _ := strings.Cut(subject, ".")
	return first
}
