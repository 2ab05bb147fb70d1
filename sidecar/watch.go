package sidecar

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/marker"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/jetstream"
)

// The log is looked at this often, and more often if it has a limit that it could run into.
const watchInterval, limitedInterval = 5 * time.Second, 250 * time.Millisecond

// watch keeps the clock set while nothing is due, and notices a closed connection, a stream that is gone,
// or an edit that makes one unsafe. It goes on after such an edit: stopping would only give it time to do harm.
func (s *session) watch(ctx context.Context) error {
	ticker := time.NewTicker(limitedInterval)
	defer ticker.Stop()
	closed := s.conn.StatusChanged(nats.CLOSED)
	defer s.conn.RemoveStatusListener(closed)
	clockSet := wait.NewSignal()
	clockSet.Raise()
	var others othersLook
	for !s.conn.IsClosed() {
		select {
		case <-clockSet:
			s.bucket.Barrier(func(int64) { clockSet.Raise() })
		default:
		}
		select {
		case <-ctx.Done():
			return nil
		case <-closed:
		case <-s.sender.Closed():
			return errors.New("the server closed the connection for deliveries")
		case <-ticker.C:
			if err := s.lookAtOthers(ctx, &others); err != nil {
				return err
			}
			ticker.Reset(s.checkLog(ctx, others.finding))
		}
	}
	return nats.ErrConnectionClosed
}

// checkLog shows its finding with that about the other streams. It returns how soon to look again.
func (s *session) checkLog(ctx context.Context, ofOthers string) time.Duration {
	ctx, stop := context.WithTimeout(ctx, time.Second)
	defer stop()
	usage, err := s.log.Usage(ctx)
	var finding string
	if errors.Is(err, provision.ErrUnusable) {
		finding, err = provision.Reason(err), nil
	} else if err == nil {
		if s.logEnd.Store(usage.Last); s.tight.Swap(usage.Tight) != usage.Tight {
			s.wakeAll()
		}
	}
	if ofOthers != "" {
		finding, err = strings.TrimPrefix(finding+"; "+ofOthers, "; "), nil
	}
	switch before := s.unsafe.Load(); {
	case err != nil:
	case finding == "":
		s.unsafe.Store(nil)
	case before == nil || *before != finding:
		s.unsafe.Store(&finding)
		s.logger.Error("a stream is gone or in an unsafe shape", "error", finding)
	}
	if usage.Limited {
		return limitedInterval
	}
	return min(watchInterval, s.config.interval())
}

// othersLook is the latest look at the streams besides the log.
type othersLook struct {
	at      time.Time
	finding string
}

// lookAtOthers keeps its own pace, however often a limited log is looked at.
func (s *session) lookAtOthers(ctx context.Context, last *othersLook) error {
	if time.Since(last.at) < max(min(watchInterval, s.config.interval())/2, time.Second) {
		return nil
	}
	ctx, stop := context.WithTimeout(ctx, inventoryTimeout)
	defer stop()
	finding, err := s.checkOthers(ctx)
	if errors.Is(err, follow.ErrChanged) {
		return err
	}
	if last.at = time.Now(); err == nil {
		last.finding = finding
	}
	return nil
}

// checkOthers says what is wrong with the streams besides the log. It fails with follow.ErrChanged
// for one that a new session has to make again.
func (s *session) checkOthers(ctx context.Context) (finding string, _ error) {
	checks := map[string]func(*natsjs.StreamConfig) error{}
	for _, spec := range append(jetstream.Layout{Names: s.names}.Specs(s.conn.MaxPayload()),
		cancel.Config{Bucket: s.names.CancelBucket()}.Spec(), provision.BucketSpec(natsjs.KeyValueConfig{Bucket: s.names.ControlBucket(), History: 1}),
	) {
		checks[spec.Config.Name] = spec.Check
	}
	checks[s.names.PagesStream()], checks[s.names.IndexStream()] = s.log.CheckPages, s.log.CheckPages
	var findings []string
	for _, p := range s.possessions() {
		stream, err := s.js.Stream(ctx, p.stream)
		switch missing := errors.Is(err, natsjs.ErrStreamNotFound); {
		// What is in memory may be the only index left, so this session must last.
		case p.stream == s.names.IndexStream() && (missing || err == nil && stream.CachedInfo().State.Msgs == 0):
			findings = append(findings, fmt.Sprintf("stream %s was deleted or purged, and %s with it; save what is pending with \"delayer export\" before any sidecar stops", p.stream, p.holds))
		case missing:
			return "", fmt.Errorf("stream %s %w", p.stream, follow.ErrChanged)
		case err != nil:
			return "", err
		default:
			if unsafe := checks[p.stream](&stream.CachedInfo().Config); unsafe != nil {
				findings = append(findings, provision.Reason(unsafe))
			}
		}
	}
	return strings.Join(findings, "; "), s.checkPurged(ctx)
}

// checkPurged fails if what a sidecar always leaves in the log and in the control bucket is gone.
func (s *session) checkPurged(ctx context.Context) error {
	for _, p := range s.followed.all() {
		if !p.owning.Load() {
			continue
		}
		if last, err := s.log.LastRecord(ctx, p.number); err == nil && last == 0 {
			return fmt.Errorf("stream %s %w", s.names.LogStream(), follow.ErrChanged)
		}
		control := provision.BucketNamed(s.js, s.names.ControlBucket())
		if _, err := fleet.NewStore(s.js, control, "").Read(ctx); errors.Is(err, fleet.ErrNoPlan) {
			return fmt.Errorf("stream %s %w", control.Stream, follow.ErrChanged)
		}
		_ = marker.ClearStop(ctx, s.js, s.names) // or at the next look
		break
	}
	return nil
}
