package streamwatch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/natsx/buckets"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/marker"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/sidecar/internal/health"
)

const (
	// maxInterval is the longest time between two checks.
	maxInterval = 5 * time.Second
	// ShortInterval is the time between checks of a log that has a limit, which it could run into.
	ShortInterval = 250 * time.Millisecond
)

// Config is what a Watcher needs.
type Config struct {
	JetStream natsjs.JetStream
	Names     names.Deployment
	Streams   checkpoint.Streams
	// CheckpointInterval also bounds the time between checks, because checkpoints go by the log's size.
	CheckpointInterval time.Duration
	// OnLogState is given the log's state after each check that could read it.
	OnLogState func(streams.LogState)
	// Owned returns the partitions that this instance owns.
	Owned  func() []int
	Logger *slog.Logger
}

// Watcher checks the deployment's streams while a session runs. One goroutine calls Check, and any
// goroutine may call Problem.
//
// An edit that makes a stream unsafe is reported, but does not stop the sidecar. Stopping would only
// give the edit more time to do harm.
type Watcher struct {
	DeadLetters DeadLetters

	config  Config
	problem health.Problem

	// The streams other than the log are checked less often. These are from the last such check.
	othersCheckedAt time.Time
	othersFinding   string
}

// NewWatcher returns a watcher that has found nothing yet.
func NewWatcher(config Config) *Watcher { return &Watcher{config: config} }

// Problem describes the streams that are missing or unsafe. It returns "" if there are none.
func (w *Watcher) Problem() string { return w.problem.Text() }

// Check looks at the streams, and returns how soon to call it again. It fails with follow.ErrChanged if
// a new session has to create or read a stream again.
func (w *Watcher) Check(ctx context.Context) (next time.Duration, _ error) {
	interval := min(maxInterval, w.config.CheckpointInterval)
	if time.Since(w.othersCheckedAt) >= max(interval/2, time.Second) {
		finding, err := w.checkOthers(ctx)
		if errors.Is(err, follow.ErrChanged) {
			return 0, err
		}
		stall.Work{Failure: "cannot check that the streams are there and are safe"}.NoteRefusal(ctx, err)
		w.othersCheckedAt = time.Now()
		if err == nil {
			w.othersFinding = finding
		}
	}

	state, logFinding, err := w.checkLog(ctx)
	finding := strings.Join(health.NonEmpty(logFinding, w.othersFinding), "; ")
	if finding != "" {
		if previous := w.problem.Set(finding); previous != finding {
			w.config.Logger.Error("a stream is missing or has unsafe settings", "error", finding)
		}
	} else if err == nil {
		w.problem.Clear()
	}

	if state.HasLimit {
		return ShortInterval, nil
	}
	return interval, nil
}

// checkLog returns the log's state and what is wrong with it. An error means that neither is known.
func (w *Watcher) checkLog(ctx context.Context) (_ streams.LogState, finding string, _ error) {
	ctx, stop := context.WithTimeout(ctx, time.Second)
	defer stop()
	state, err := w.config.Streams.Log.State(ctx)
	if errors.Is(err, provision.ErrUnusable) {
		return state, provision.Reason(err), nil
	}
	if err == nil {
		w.config.OnLogState(state)
	}
	return state, "", err
}

// checkOthers says what is wrong with the streams other than the log.
func (w *Watcher) checkOthers(ctx context.Context) (finding string, _ error) {
	ctx, stop := wait.Timeout(ctx, "checking the streams", checkTimeout)
	defer stop()
	checks := w.settingsChecks()
	var findings []string
	for _, expected := range deploymentStreams(w.config.JetStream, w.config.Names) {
		stream, err := w.config.JetStream.Stream(ctx, expected.name)
		missing := errors.Is(err, natsjs.ErrStreamNotFound)
		isIndex := expected.name == w.config.Names.IndexStream()
		switch {
		case isIndex && (missing || err == nil && w.manifestsAreGone(ctx)):
			if log, err := w.config.Streams.Log.State(ctx); err == nil && log.NothingRemoved {
				return "", changed(expected.name) // A new session gets everything back from the log.
			}
			// Memory may hold the only list of pending messages that is left, so this session must go on.
			findings = append(findings, fmt.Sprintf("stream %s was deleted or purged, and %s with it; "+
				`save what is pending with "delayer export" before any sidecar stops`, expected.name, expected.contents))
		case missing:
			return "", changed(expected.name)
		case err != nil:
			return "", err
		default:
			if expected.name == w.config.Names.DeadStream() {
				w.DeadLetters.observe(stream.CachedInfo(), w.config.Logger)
			}
			if unsafe := checks[expected.name](&stream.CachedInfo().Config); unsafe != nil {
				findings = append(findings, provision.Reason(unsafe))
			}
		}
	}
	return strings.Join(findings, "; "), w.checkNotPurged(ctx)
}

// manifestsAreGone reports whether the index stream was purged. Every partition always has a manifest.
func (w *Watcher) manifestsAreGone(ctx context.Context) bool {
	newest, err := w.config.Streams.Pages.Manifests(0).Newest(ctx)
	return err == nil && newest.Seq == 0
}

// settingsChecks returns, by the name of each stream, the function that checks its settings.
func (w *Watcher) settingsChecks() map[string]func(*natsjs.StreamConfig) error {
	deployment := w.config.Names
	layout := streams.Layout{Names: deployment}
	specs := jetstream.Specs(layout, w.config.JetStream.Conn().MaxPayload())
	specs = append(specs, buckets.CancelSpec(layout), buckets.ControlSpec(layout))
	checks := map[string]func(*natsjs.StreamConfig) error{}
	for _, spec := range specs {
		checks[spec.Config.Name] = spec.Check
	}
	checks[deployment.PagesStream()] = w.config.Streams.Pages.CheckConfig
	checks[deployment.IndexStream()] = w.config.Streams.Pages.CheckConfig
	return checks
}

// checkNotPurged fails if the log or the control bucket was purged. An owner knows that the log has its
// claim, and that the bucket has the assignment.
func (w *Watcher) checkNotPurged(ctx context.Context) error {
	owned := w.config.Owned()
	if len(owned) == 0 {
		return nil
	}
	js, deployment := w.config.JetStream, w.config.Names
	if last, err := w.config.Streams.Log.LastRecord(ctx, owned[0]); err == nil && last == 0 {
		return changed(deployment.LogStream())
	}
	control := provision.BucketNamed(js, deployment.ControlBucket())
	if _, err := fleet.NewStore(js, control, "").Read(ctx); errors.Is(err, assignment.ErrNoPlan) {
		return changed(control.Stream)
	}
	// A sidecar is working, so a note on why one stopped is out of date. The next check tries again.
	_ = marker.ClearStop(ctx, js, deployment)
	return nil
}

func changed(stream string) error { return fmt.Errorf("stream %s %w", stream, follow.ErrChanged) }
