package jetstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
)

const (
	// A duplicate window is relied on for its first half, which leaves the second for the way to the
	// target. One below minWindow leaves too little, and counts as none.
	minWindow     = time.Minute
	defaultWindow = 2 * time.Minute
	// clockSkew is allowed between the log's server and the target's.
	clockSkew = 2 * time.Second
	// All searches together have maxReading requests in flight, and take turns.
	maxReading  = 16
	readTimeout = 2 * time.Second
	// failureTTL spares each of a stream's subjects the wait for a request that has just failed.
	failureTTL = time.Second
)

// Search is what a stream has said about deliveries that may have reached it before.
type Search struct {
	// Stored has the IDs that it holds.
	Stored map[string]bool
	// SendWithin is how long its duplicate window covers the others, or zero if they do not rest on that.
	SendWithin time.Duration
	// Doubt is why it may hold the others all the same, or "".
	Doubt string
}

type failure struct {
	err error
	at  time.Time
}

// Search looks for deliveries to a subject by their Nats-Msg-Id. None left more than age ago. It
// reads only what the duplicate window no longer covers, and so mostly nothing. An error means unknown, not absent.
func (r *Routes) Search(ctx context.Context, subject string, ids []string, age time.Duration) (Search, error) {
	started := time.Now()
	route, err := r.Lookup(ctx, subject)
	switch trusted := trustedPart(route.window); {
	case err != nil:
		return Search{}, err
	case route.Stream == "" && age < trustedPart(defaultWindow):
		return Search{}, nil
	case route.Stream == "":
		return Search{Doubt: "its stream is in another domain or account, and cannot be searched"}, nil
	case age+clockSkew < trusted:
		return Search{SendWithin: trusted}, nil
	}
	search, err := r.searchStream(ctx, route.Stream, subject, ids, started.Add(-age-clockSkew))
	if err != nil {
		return Search{}, fmt.Errorf("a message may be in stream %s already, and the search for it failed: %w", route.Stream, err)
	}
	return search, nil
}

func trustedPart(window time.Duration) time.Duration {
	if window < minWindow {
		return 0
	}
	return window / 2
}

// searchStream takes since by the local clock.
func (r *Routes) searchStream(ctx context.Context, name, subject string, ids []string, since time.Time) (Search, error) {
	var info *natsjs.StreamInfo
	if err := r.read(ctx, name, "STREAM.INFO.", func(ctx context.Context) error {
		stream, err := r.js.Stream(ctx, name)
		if err == nil {
			info = stream.CachedInfo()
		}
		return err
	}); err != nil {
		return Search{}, err
	}
	s := newScan(storedAs(subject, info.Config.SubjectTransform), ids, func(which follow.Which) (got follow.Gotten, err error) {
		err = r.read(ctx, name, "STREAM.MSG.GET.", func(ctx context.Context) (err error) {
			got, err = follow.Get(ctx, r.js, name, which)
			return err
		})
		return got, err
	})
	search := Search{Stored: s.found, SendWithin: trustedPart(info.Config.Duplicates)}
	err := s.run(info.State.FirstSeq, info.TimeStamp.Add(-time.Since(since)), info.TimeStamp.Add(-search.SendWithin))
	if errors.Is(err, errScanTooLong) {
		// Waiting would not help, nor would searching again.
		return Search{Stored: s.found, Doubt: fmt.Sprintf("stream %s has more on the subject since then than a search reads", name)}, nil
	}
	return search, err
}

// read makes one request of a search, in its turn.
func (r *Routes) read(ctx context.Context, stream, verb string, request func(context.Context) error) error {
	if err := r.reading.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.reading.Release(1)
	r.mu.RLock()
	last := r.failures[stream]
	r.mu.RUnlock()
	if time.Since(last.at) < failureTTL {
		return last.err
	}
	briefly, stop := context.WithTimeout(ctx, readTimeout)
	defer stop()
	err := request(briefly)
	if err == nil || ctx.Err() != nil {
		return err
	}
	// The server answers a request that it denies with silence, and an error on the connection.
	if subject := provision.APIPrefix(r.js) + verb + stream; briefly.Err() != nil {
		err = fmt.Errorf("no answer came on %s; see that the stream is up, and that the sidecar may publish there", subject)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.failures) >= maxUncovered {
		clear(r.failures)
	}
	r.failures[stream] = failure{err, time.Now()}
	return err
}
