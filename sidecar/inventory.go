package sidecar

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/cancel"
	"github.com/nats-delayer/delayer/internal/fleet"
	"github.com/nats-delayer/delayer/internal/follow"
	"github.com/nats-delayer/delayer/internal/jetstream"
	"github.com/nats-delayer/delayer/internal/provision"
	"github.com/nats-delayer/delayer/internal/witness"
)

const inventoryTimeout = 2 * time.Second

// possession is one of the deployment's streams, and what goes if it does.
type possession struct{ stream, holds string }

// possessions are those besides the log.
func (in *instance) possessions() []possession {
	n := in.names
	return []possession{
		{n.PagesStream(), "the bodies of pending messages"},
		{n.IndexStream(), "the checkpoints"},
		{n.DeadStream(), "the dead letters"},
		{"KV_" + n.CancelBucket(), "the blocks and the records of cancels"},
		{"KV_" + n.ControlBucket(), "the processors and the assignment"},
	}
}

// takeInventory names what a session is about to create although a sidecar has worked here before.
// Whatever keeps it from knowing, the session runs into as well.
func (in *instance) takeInventory(ctx context.Context) {
	if !in.conn.IsConnected() {
		return
	}
	ctx, stop := context.WithTimeout(ctx, inventoryTimeout)
	defer stop()
	// First, because the first record follows the creation of them all.
	record, _ := follow.Get(ctx, in.js, in.names.LogStream(), follow.Which{LastOn: in.names.Inner("*", "rec")})
	if record.Seq == 0 {
		return
	}
	// A store that was restored whole shows in nothing else.
	if !in.toldLastRecord {
		in.toldLastRecord = true
		in.logger.Info("going on from the log", "last_record", record.Time)
	}
	for _, p := range in.possessions() {
		if _, err := in.js.Stream(ctx, p.stream); errors.Is(err, natsjs.ErrStreamNotFound) {
			in.onDamage(fmt.Sprintf("stream %s was deleted, and %s with it; it is made again, empty", p.stream, p.holds))
		}
	}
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
		// The log checks its pages itself.
		case p.stream != s.names.PagesStream() && p.stream != s.names.IndexStream():
			if unsafe := checks[p.stream](&stream.CachedInfo().Config); unsafe != nil {
				findings = append(findings, unsafe.Error())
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
		_ = witness.ClearStop(ctx, s.js, s.names) // or at the next look
		break
	}
	return nil
}

// noteStop leaves the cause for "status" and "doctor", which will have nobody to ask.
func (in *instance) noteStop(ctx context.Context, cause error) {
	ctx, stop := context.WithTimeout(ctx, inventoryTimeout)
	defer stop()
	if err := witness.NoteStop(ctx, in.js, in.names, fleet.Hostname(), cause); err != nil {
		in.logger.Debug("the cause of the stop was not stored", "error", err)
	}
}
