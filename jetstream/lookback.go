package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/singleflight"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/header"
)

const (
	// maxRemembered bounds the subjects and the deliveries that a Lookback remembers, together.
	maxRemembered = 250_000
	// rememberFor is how long a Lookback keeps what it has found about subjects, after its last read of one. The
	// backlog has usually left by then, and the Lookback itself lasts for as long as its partition is owned.
	rememberFor = 10 * time.Minute
	// unsearchableTTL is how long a Lookback leaves a stream alone after its requests were denied or
	// got no answer. Each further request would only hold up a batch.
	unsearchableTTL = time.Minute
)

// Lookback finds the deliveries that target streams stored during an outage. If the log has lost its end,
// as in a power loss, it no longer knows of them.
//
// It is made for a large backlog of which little or nothing was sent. A stream that has stored nothing
// since the messages came due costs a few requests, and a subject of any other stream usually costs one.
// What it reads is remembered, so the backlog's later batches cost none. It is safe for concurrent use.
//
// It is for the sidecar, and is not part of the public API.
type Lookback struct {
	search search
	routes *RouteCache
	outage streams.Outage
	// surveys lets the subjects of a stream share the requests about that stream.
	surveys singleflight.Group

	mu sync.RWMutex
	// The values of these maps are never modified.
	streams  map[string]*survey
	subjects map[place]*findings
	// remembered counts what has been put in subjects.
	remembered int
	// forgetter empties subjects. It is nil until a subject has been read.
	forgetter *time.Timer
	// silentSince has the streams that did not answer, and under "" a lookup that failed.
	silentSince map[string]time.Time
}

// survey is what a Lookback knows about a whole stream.
type survey struct {
	info *natsjs.StreamInfo
	// offset converts the times of the stream's server to those of the log.
	offset int64
	// end is the first sequence that was stored after the outage.
	end uint64
	// quietSince is a log time from which the stream stored nothing until the outage ended.
	quietSince int64
}

// findings are the deliveries that were found on one subject.
type findings struct {
	stored map[string]bool
	// Every delivery that sorts after floor is in stored. The messages before the sequence unread were not read.
	floor  streams.SortKey
	unread uint64
	doubt  string
}

// Lookback returns a Lookback for one outage.
func (s *Searcher) Lookback(outage streams.Outage) *Lookback {
	return &Lookback{
		search:      s.thorough(),
		routes:      s.routes,
		outage:      outage,
		streams:     map[string]*survey{},
		subjects:    map[place]*findings{},
		silentSince: map[string]time.Time{},
	}
}

// Needless reports whether messages can be sent to a subject without a call of Find, because its streams have
// none of them or would drop them as duplicates. first is the lowest of their sort keys. It never waits.
func (l *Lookback) Needless(subject string, first streams.SortKey) bool {
	where, known := l.routes.located(subject)
	if !known || l.doubtUnseen(where, first) != "" {
		return false
	}
	for _, at := range where.places {
		if l.isCovered(where, at, first) {
			continue
		}
		if result, known := l.recall(at, first); !known || len(result.Stored) > 0 {
			return false
		}
	}
	return true
}

// isCovered reports whether a stream's duplicate window would catch a repeat of messages from a sort key on.
func (l *Lookback) isCovered(where whereabouts, at place, first streams.SortKey) bool {
	return !where.isSpread() && l.ageOf(first)+maxClockSkew < trustedPart(l.routes.windowOf(at))
}

func (l *Lookback) ageOf(key streams.SortKey) time.Duration {
	return time.Duration(l.outage.Now() - key.Ready)
}

// doubtUnseen returns the doubt about a stream that cannot be searched, unless the usual duplicate window covers it.
func (l *Lookback) doubtUnseen(where whereabouts, first streams.SortKey) string {
	if where.unseen && l.ageOf(first) >= trustedPart(defaultDuplicateWindow) {
		return doubtUnseen
	}
	return ""
}

// Find returns the deliveries to a subject that were stored during the outage. They include all whose sort
// key is first or higher, unless the result has a Doubt. The caller must not modify the result. resends says that
// all of the messages are to be sent if they are not found, so that a duplicate window can be relied on.
//
// It fails only if a stream says that it cannot answer now, and so could not take a message either.
func (l *Lookback) Find(
	ctx context.Context, subject string, first streams.SortKey, resends bool,
) (streams.SearchResult, error) {
	where, known := l.routes.located(subject)
	if !known && !l.isSilent("") {
		var err error
		where, err = l.search.locate(ctx, subject, probeTTL)
		if err != nil {
			return l.giveUp("", err), nil
		}
	}

	result := streams.SearchResult{Doubt: l.doubtUnseen(where, first)}
	for _, at := range where.places {
		if resends && l.isCovered(where, at, first) {
			continue
		}
		part, err := l.findIn(ctx, at, first)
		if err != nil {
			return result, searchFailed(at.stream, err)
		}
		result.Doubt = cmp.Or(result.Doubt, part.Doubt)
		if len(result.Stored) == 0 {
			result.Stored = part.Stored
		} else {
			result.Stored = maps.Clone(result.Stored)
			maps.Copy(result.Stored, part.Stored)
		}
	}
	return result, nil
}

func (l *Lookback) findIn(ctx context.Context, at place, first streams.SortKey) (streams.SearchResult, error) {
	if result, known := l.recall(at, first); known {
		return result, nil
	}
	result, err := l.read(ctx, at, first)
	if errors.Is(err, errNoAnswer) {
		return l.giveUp(at.key(), err), nil
	}
	return result, err
}

// recall answers from what has been read already, if that is enough.
func (l *Lookback) recall(at place, first streams.SortKey) (_ streams.SearchResult, known bool) {
	if l.isSilent(at.key()) {
		return streams.SearchResult{}, true
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	if s := l.streams[at.key()]; s != nil && s.quietSince+int64(maxClockSkew) < first.Ready {
		return streams.SearchResult{}, true
	}
	if f := l.subjects[at]; f != nil && f.floor.Before(first) {
		return streams.SearchResult{Stored: f.stored}, true
	}
	return streams.SearchResult{}, false
}

func (l *Lookback) isSilent(stream string) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return time.Since(l.silentSince[stream]) < unsearchableTTL
}

func (l *Lookback) giveUp(stream string, cause error) streams.SearchResult {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.silentSince[stream] = time.Now()
	return streams.SearchResult{Doubt: cause.Error()}
}

// read reads as much more of a subject as the sort key first calls for.
func (l *Lookback) read(ctx context.Context, at place, first streams.SortKey) (streams.SearchResult, error) {
	s, err := l.surveyOnce(ctx, at)
	if err != nil {
		return streams.SearchResult{}, err
	}
	if result, known := l.recall(at, first); known {
		return result, nil
	}

	f := &findings{stored: map[string]bool{}, unread: s.end}
	l.mu.RLock()
	if earlier := l.subjects[at]; earlier != nil {
		f.stored = maps.Clone(earlier.stored)
		f.unread = earlier.unread
	}
	l.mu.RUnlock()

	scanner := newScanner(storedAs(at.subject, s.info.Config.SubjectTransform), nil, l.search.getter(ctx, at))
	err = l.scan(scanner, s, first, f)
	if errors.Is(err, errScanTooLong) {
		f.doubt = tooMuchToRead(at.stream)
		f.floor = streams.SortKey{}
	} else if err != nil {
		return streams.SearchResult{}, err
	}
	l.remember(at, f)
	return streams.SearchResult{Stored: f.stored, Doubt: f.doubt}, nil
}

// scan adds the deliveries that sort at first or later to the findings.
func (l *Lookback) scan(scanner *scanner, s *survey, first streams.SortKey, f *findings) error {
	precedes := func(msg follow.StoredMessage) bool {
		floor := l.floorAt(msg, s)
		if !floor.Before(first) {
			return false
		}
		f.floor = floor
		return true
	}
	last, err := scanner.read(follow.Query{LastOn: scanner.filter})
	if err != nil || last.Seq == 0 {
		return err
	}
	if precedes(last) {
		f.unread = min(f.unread, last.Seq+1)
		return nil
	}
	end := min(f.unread, last.Seq+1)
	f.unread, err = scanner.seqAfter(precedes, max(s.info.State.FirstSeq, 1), end)

	for next := f.unread; err == nil && next < end; {
		var msg follow.StoredMessage
		msg, err = scanner.read(follow.Query{NextOn: scanner.filter, Seq: next})
		if msg.Seq == 0 || msg.Seq >= end {
			break
		}
		next = msg.Seq + 1
		id := headerOf(msg.Headers, natsjs.MsgIDHeader)
		if _, ours := l.outage.KeyOf(id, ""); ours && len(f.stored) < maxRemembered {
			f.stored[id] = true
			// Only other publishers' messages are read in vain, so only they count toward the limits.
			scanner.uncount(msg)
		}
	}
	return err
}

// floorAt returns a sort key such that no delivery which sorts after it can precede a stored message.
func (l *Lookback) floorAt(msg follow.StoredMessage, s *survey) streams.SortKey {
	storedAt := msg.Time.UnixNano() + s.offset
	// A subject's messages leave in the order of their keys. Retries and processors make exceptions, so
	// the order is relied on only up to the last record, where the log knows what was sent.
	if storedAt <= l.outage.LastRecord {
		id, due := headerOf(msg.Headers, natsjs.MsgIDHeader), headerOf(msg.Headers, header.Due)
		if key, ours := l.outage.KeyOf(id, due); ours {
			return key
		}
	}
	return streams.SortKey{Ready: storedAt + int64(maxClockSkew)}
}

func (l *Lookback) remember(at place, f *findings) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.remembered >= maxRemembered {
		l.forget()
	}
	l.subjects[at] = f
	l.remembered += 1 + len(f.stored)

	if l.forgetter != nil {
		l.forgetter.Reset(rememberFor)
		return
	}
	l.forgetter = time.AfterFunc(rememberFor, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.forget()
	})
}

// forget drops what was found about subjects. The caller holds l.mu.
func (l *Lookback) forget() {
	l.subjects = map[place]*findings{}
	l.remembered = 0
}

// surveyOnce returns a stream's survey, which it makes if there is none yet.
func (l *Lookback) surveyOnce(ctx context.Context, at place) (*survey, error) {
	result, err, _ := l.surveys.Do(at.key(), func() (any, error) {
		l.mu.RLock()
		s := l.streams[at.key()]
		l.mu.RUnlock()
		if s != nil {
			return s, nil
		}
		s, err := l.survey(ctx, at)
		if err == nil {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.streams[at.key()] = s
		}
		return s, err
	})
	s, _ := result.(*survey)
	return s, err
}

func (l *Lookback) survey(ctx context.Context, at place) (*survey, error) {
	askedAt := l.outage.Now()
	info, err := l.search.streamInfo(ctx, at)
	if err != nil {
		return nil, err
	}
	// The answer was made at some time during the request. Taking an early time can only widen the outage.
	answeredAt := max(askedAt, l.outage.Now()-int64(searchRequestTimeout))
	s := &survey{info: info, offset: answeredAt - info.TimeStamp.UnixNano(), end: info.State.LastSeq + 1}
	if info.State.Msgs == 0 {
		return s, nil
	}
	inOutage := func(stored time.Time) bool {
		storedAt := stored.UnixNano() + s.offset
		if storedAt >= l.outage.End {
			return false
		}
		s.quietSince = max(s.quietSince, storedAt)
		return true
	}
	if inOutage(info.State.LastTime) {
		return s, nil
	}
	scanner := newScanner(">", nil, l.search.getter(ctx, at))
	s.end, err = scanner.seqAfter(func(msg follow.StoredMessage) bool { return inOutage(msg.Time) }, info.State.FirstSeq, s.end)
	if err != nil {
		return nil, fmt.Errorf("finding the end of the outage: %w", err)
	}
	return s, nil
}
