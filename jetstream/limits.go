package jetstream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/buckets"
	"github.com/nats-delayer/delayer/internal/natsx/budget"
	deny "github.com/nats-delayer/delayer/internal/natsx/denial"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
)

// This file gives streams that exist their shares of --max-bytes.
//
// A stream whose limit is lowered below what it holds refuses every write, or with "discard old" drops its oldest
// messages. No edit can be made to depend on a stream's size. So a limit is lowered only while no sidecar runs, only
// on a stream that holds at most half of it, and on the log only while that is closed. Raising a limit is safe, but
// another edit can undo it. Only the log has other editors; see hold.go.

// misfit is a stream whose max_bytes is not its share.
type misfit struct {
	info *natsjs.StreamInfo
	want natsjs.StreamConfig
	// mayHaveBallast is set for the control bucket. Its ballast is purged before its size counts.
	mayHaveBallast bool
}

func (m misfit) mustShrink() bool {
	return m.info.Config.MaxBytes <= 0 || m.info.Config.MaxBytes > m.want.MaxBytes
}

func (m misfit) holdsTooMuch() bool {
	return m.mustShrink() && !m.mayHaveBallast && int64(m.info.State.Bytes) > m.want.MaxBytes/2
}

func (m misfit) String() string {
	has := "no limit"
	if m.info.Config.MaxBytes > 0 {
		has = sizeText(m.info.Config.MaxBytes)
	}
	return fmt.Sprintf("%s has %s in place of %s", m.want.Name, has, sizeText(m.want.MaxBytes))
}

func sizeText(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// findMisfits compares the streams with their specs. infos has nil for a stream that is missing.
//
// An administrator may divide the budget differently. So nothing is a misfit if the limits add up to the
// budget, or to nearly as much.
func findMisfits(layout streams.Layout, specs []provision.Spec, infos []*natsjs.StreamInfo) []misfit {
	size := layout.Budget
	if size == 0 {
		return nil
	}
	var misfits []misfit
	unused := int64(size)
	allLimited := true
	for i, spec := range specs {
		limit := spec.Config.MaxBytes
		if info := infos[i]; info != nil && info.Config.MaxBytes != limit {
			isControl := spec.Config.Name == controlStream(layout)
			misfits = append(misfits, misfit{info: info, want: spec.Config, mayHaveBallast: isControl})
			limit = info.Config.MaxBytes
		}
		allLimited = allLimited && limit > 0 && limit <= unused
		unused -= limit
	}
	if allLimited && unused <= 2*size.Of(budget.Groups) {
		return nil
	}
	return misfits
}

// CompareLimits returns an error, with the fix, if the streams do not have the limits that the layout's budget
// asks for. infos has the info for each of the specs, or nil for a stream that is missing.
//
// It is for the sidecar, and is not part of the public API.
func CompareLimits(layout streams.Layout, specs []provision.Spec, infos []*natsjs.StreamInfo) error {
	misfits := findMisfits(layout, specs, infos)
	if len(misfits) == 0 {
		return nil
	}
	differences := make([]string, len(misfits))
	for i, m := range misfits {
		differences[i] = m.String()
	}

	fix := `run "delayer provision --apply" with the flags of "serve" and a login that may edit streams`
	if slices.ContainsFunc(misfits, misfit.mustShrink) {
		fix = "stop every sidecar, and " + fix
	}
	if i := slices.IndexFunc(misfits, misfit.holdsTooMuch); i >= 0 {
		fix = "raise --max-bytes until the share of " + misfits[i].want.Name + " is twice what it holds, " +
			"or let the stream drain, and then " + fix
	}
	if !slices.ContainsFunc(misfits, misfit.mustShrink) {
		fix += ", or lower --max-bytes if the account or the server has no room for it"
	}
	return fmt.Errorf("%w %s: %s; %s", streams.ErrOtherLimits, layout.Budget, strings.Join(differences, ", "), fix)
}

// CheckLimits asks the server for the streams, and returns what CompareLimits makes of them.
//
// It is for the sidecar, and is not part of the public API.
func CheckLimits(ctx context.Context, js natsjs.JetStream, layout streams.Layout, specs []provision.Spec) error {
	infos, err := readInfos(ctx, js, specs)
	if err != nil {
		return err
	}
	return CompareLimits(layout, specs, infos)
}

// SetLimits gives each stream that exists its share of the layout's budget, where that is safe and the login
// may. It returns what CheckLimits returns after that. It edits nothing unless all streams pass their checks.
//
// It is for the sidecar, and is not part of the public API.
func SetLimits(
	ctx context.Context, js natsjs.JetStream, layout streams.Layout, specs []provision.Spec, logger *slog.Logger,
) error {
	if layout.Budget == 0 {
		return nil
	}
	infos, err := readInfos(ctx, js, specs)
	if err != nil {
		return err
	}
	misfits := findMisfits(layout, specs, infos)
	if len(misfits) == 0 {
		return nil
	}
	for i, info := range infos {
		if info == nil {
			continue
		}
		if err := specs[i].Check(&info.Config); err != nil {
			return err
		}
	}

	// Lowering comes first, since it may free what the account needs for raising.
	shrinking := slices.DeleteFunc(slices.Clone(misfits), func(m misfit) bool { return !m.mustShrink() })
	edits := slices.DeleteFunc(slices.Clone(misfits), misfit.mustShrink)
	if len(edits) > 0 && edits[0].want.Name == layout.Names.LogStream() {
		// The page store must have room for a full log, so the log grows last.
		edits = append(edits[1:], edits[0])
	}
	editor := limitEditor{js: js, layout: layout, sidecarRuns: isSidecarRunning(layout, infos)}
	if !editor.sidecarRuns && !slices.ContainsFunc(shrinking, misfit.holdsTooMuch) {
		edits = append(shrinking, edits...)
	}
	for _, m := range edits {
		// The first failure ends the edits. So the ballast stays unless the streams before it have their limits.
		if err := editor.apply(ctx, m); err != nil {
			logger.Warn("a stream's limit cannot be changed", "stream", m.want.Name, "cause", err)
			break
		}
		logger.Info("changed a stream's limit", "stream", m.want.Name, "max_bytes", sizeText(m.want.MaxBytes))
	}
	return CheckLimits(ctx, js, layout, specs)
}

// isSidecarRunning reports whether the control bucket has a consumer, as it does for each sidecar.
func isSidecarRunning(layout streams.Layout, infos []*natsjs.StreamInfo) bool {
	return slices.ContainsFunc(infos, func(info *natsjs.StreamInfo) bool {
		return info != nil && info.Config.Name == controlStream(layout) && info.State.Consumers > 0
	})
}

func controlStream(layout streams.Layout) string { return "KV_" + layout.Names.ControlBucket() }

// readInfos returns the info for each of the specs, or nil for a stream that is missing.
func readInfos(ctx context.Context, js natsjs.JetStream, specs []provision.Spec) ([]*natsjs.StreamInfo, error) {
	ctx, stop := context.WithTimeout(ctx, storeTimeout)
	defer stop()
	infos := make([]*natsjs.StreamInfo, len(specs))
	err := wait.Each(len(specs), func(i int) error {
		info, err := follow.Info(ctx, js, specs[i].Config.Name)
		if errors.Is(err, natsjs.ErrStreamNotFound) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("stream %s: %w", specs[i].Config.Name, err)
		}
		infos[i] = info
		return nil
	})
	return infos, err
}

// limitEditor changes the limits of a deployment's streams.
type limitEditor struct {
	js          natsjs.JetStream
	layout      streams.Layout
	sidecarRuns bool
}

// apply gives a stream its share.
func (e limitEditor) apply(ctx context.Context, m misfit) error {
	ctx, stop := context.WithTimeout(ctx, storeTimeout)
	defer stop()
	if m.mayHaveBallast && m.mustShrink() {
		if err := e.purgeBallast(ctx); err != nil {
			return err
		}
	}
	isLog := m.want.Name == e.layout.Names.LogStream()
	if isLog && e.sidecarRuns {
		return e.raiseUnderHold(ctx, m.want)
	}
	if !isLog || !m.mustShrink() {
		return e.setLimit(ctx, m.want)
	}
	open, wasClosed := AsOpen(e.layout.Names, m.info)
	if wasClosed {
		return e.setLimit(ctx, m.want)
	}
	if err := e.update(ctx, closedConfig(e.layout.Names, open)); err != nil {
		return err
	}
	// If the log cannot be opened here, the next sidecar opens it.
	err := e.setLimit(ctx, m.want)
	return errors.Join(err, e.openLog(context.WithoutCancel(ctx)))
}

// setLimit looks at a stream once more, and then edits it.
func (e limitEditor) setLimit(ctx context.Context, want natsjs.StreamConfig) error {
	info, err := follow.Info(ctx, e.js, want.Name)
	if err != nil {
		return err
	}
	if (misfit{info: info, want: want}).holdsTooMuch() {
		return fmt.Errorf("it has grown to %s", humanize.IBytes(info.State.Bytes))
	}
	config := info.Config
	if config.MaxBytes <= 0 {
		config.Discard = want.Discard
	}
	config.MaxBytes = want.MaxBytes
	return e.update(ctx, config)
}

func (e limitEditor) purgeBallast(ctx context.Context) error {
	bucket := provision.BucketNamed(e.js, e.layout.Names.ControlBucket())
	stream, err := e.js.Stream(ctx, bucket.Stream)
	if err != nil {
		return err
	}
	return stream.Purge(ctx, natsjs.WithPurgeSubject(bucket.Root+buckets.BallastPrefix+"*"))
}

func (e limitEditor) openLog(ctx context.Context) error {
	ctx, stop := context.WithTimeout(ctx, storeTimeout)
	defer stop()
	info, err := follow.Info(ctx, e.js, e.layout.Names.LogStream())
	if err != nil {
		return err
	}
	open, _ := AsOpen(e.layout.Names, info)
	return e.update(ctx, open.Config)
}

func (e limitEditor) update(ctx context.Context, config natsjs.StreamConfig) error {
	return deny.Unless(ctx, e.js.Conn(), deny.OfPublish(".STREAM.UPDATE."+config.Name), func(ctx context.Context) error {
		_, err := e.js.UpdateStream(ctx, config)
		return err
	})
}
