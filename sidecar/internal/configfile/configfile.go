// Package configfile stores the processors of an instance's config file as a new version: at the start,
// whenever the file changes, and when no live instance has the file that the newest version came from.
package configfile

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/config/whole"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/sidecar/internal/health"
	"github.com/nats-delayer/delayer/swap"
)

const (
	// The file is polled by its path, which follows a rename or a changed link on any file system.
	pollInterval = 250 * time.Millisecond
	// heldPollInterval replaces pollInterval while deliveries wait for a decision.
	heldPollInterval = 20 * time.Millisecond
	retryDelay       = 4 * pollInterval
	applyTimeout     = 10 * time.Second
)

// Config says which file to follow.
type Config struct {
	Path string
	// Reload has the file applied even if it has not changed.
	Reload     <-chan struct{}
	Processors *swap.Manager
	Conn       *nats.Conn
	Logger     *slog.Logger
	// Instance is the instance's ID, and Live returns the heartbeats of the live instances.
	Instance string
	Live     func() []assignment.Heartbeat
}

// File is an instance's config file. Each session calls ApplyAtStart and then Watch, and one session at a
// time uses it. Close comes last. Any goroutine may call Digest and Problem.
type File struct {
	config Config
	reader *whole.Reader

	// atStart is the file as the instance started with it, and first is its reading. It is nil until the
	// file's writer is done.
	atStart *conf.File
	first   whole.Reading
	started bool

	// taken is the last contents that counted as whole and had no mistake.
	taken *conf.File
	// digest is that of the processors which the instance asks for.
	digest atomic.Pointer[string]

	changes  changes
	fallback fallback

	// refusal says why the file's last change was not applied, and mismatch why other processors run.
	refusal, mismatch health.Problem
}

// Open reads the file. It fails on every mistake that can be found without a server. If the file is being
// written, that is left to ApplyAtStart.
func Open(config Config) (*File, error) {
	if _, err := os.Stat(config.Path); err != nil {
		return nil, err
	}
	f := &File{config: config, reader: whole.NewReader(config.Path)}
	if err := f.load(); err != nil && !errors.Is(err, errBeingWritten) {
		f.Close()
		return nil, err
	}
	return f, nil
}

var errBeingWritten = errors.New("a process is writing the config file")

// load reads and checks the file that the instance starts with.
func (f *File) load() error {
	reading := f.reader.Read()
	if !reading.Ready() {
		return errBeingWritten
	}
	if reading.Err != nil {
		return reading.Err
	}
	file, err := conf.Parse(f.config.Path, reading.Text)
	if err != nil {
		return err
	}
	if len(file.Settings) == 0 {
		if err := file.RequireProcessors(); err != nil {
			return err
		}
	}
	chain, err := f.config.Processors.Build(file)
	if err != nil {
		return err
	}
	chain.Unref()

	f.atStart = file
	f.first = reading
	f.changes.handled = contentsOf(&reading)
	f.take(file)
	return nil
}

// take makes a file the one that the instance asks for.
func (f *File) take(file *conf.File) {
	f.taken = file
	f.fallback.wanted = nil
	f.digest.Store(new(f.digestOf(file)))
}

func (f *File) digestOf(file *conf.File) string { return f.config.Processors.Identity().Digest(file) }

// Digest returns the digest of the processors that the instance asks for. A nil File has none.
func (f *File) Digest() string {
	if f == nil || f.digest.Load() == nil {
		return ""
	}
	return *f.digest.Load()
}

// Close stops following the file. It does nothing for a nil File.
func (f *File) Close() {
	if f != nil {
		f.reader.Close()
	}
}

// Problem says why the file is not what runs. It returns "" if it is, or if an operator chose otherwise.
func (f *File) Problem() string {
	if refusal := f.refusal.Text(); refusal != "" {
		return refusal
	}
	return f.mismatch.Text()
}

// ApplyAtStart stores the file's processors if they are new. If they are older than a version that came
// from another config file, it holds back deliveries, and Watch decides. Once it has succeeded, it does
// nothing.
func (f *File) ApplyAtStart(ctx context.Context, versions *swap.VersionStore) error {
	if f.started {
		return nil
	}
	if f.atStart == nil {
		err := f.load()
		if errors.Is(err, errBeingWritten) {
			return err
		}
		if err != nil {
			return provision.Unusable("%w", err)
		}
	}

	err := f.start(ctx, versions)
	switch {
	case errors.Is(err, processing.ErrUnreadable):
		// A file with only settings stores nothing, and the manager reports the version.
		if len(f.atStart.Processors) > 0 {
			return provision.Unusable("%w", err)
		}
	case err != nil:
		return err
	}
	f.started = true
	return nil
}

var (
	errOutdated = errors.New("the file is older than the stored version")
	errDoubtful = errors.New("the file may be cut short")
)

func (f *File) start(ctx context.Context, versions *swap.VersionStore) error {
	if len(f.atStart.Processors) == 0 {
		return f.startWithSettingsOnly(ctx, versions)
	}
	newest, _, err := versions.Add(ctx, f.atStart, processing.ByConfig, func(newest *processing.Version) error {
		if f.wasStored(ctx, versions, newest, f.atStart) {
			return errOutdated
		}
		if err := f.checkWhole(newest); err != nil {
			return err
		}
		if f.olderThan(newest) {
			return errOutdated
		}
		retry, err := f.check(ctx, f.atStart)
		if err != nil && !retry {
			return provision.Unusable("%w", err)
		}
		return err
	})
	switch {
	case errors.Is(err, errBeingWritten):
		f.atStart = nil
		return err
	case errors.Is(err, errDoubtful):
		// The stored version stands in for the file, which Watch then judges as a change to it.
		f.take(fileOf(&newest))
		f.changes = changes{doubted: f.changes.handled}
	case errors.Is(err, errOutdated) && newest.By == processing.ByConfig:
		f.holdDeliveries()
	case errors.Is(err, errOutdated):
		f.config.Logger.Warn("the config file's processors were not applied, because a later version is stored; "+applyAdvice,
			"file", f.atStart.Name, "version", newest.Number, "by", newest.By, "at", newest.Time)
	default:
		return err
	}
	return nil
}

const applyAdvice = `to apply them, send SIGHUP or run "delayer processors apply"`

// startWithSettingsOnly notes a file that has no processors. If it was noted before, the deployment may
// have gone back to it.
func (f *File) startWithSettingsOnly(ctx context.Context, versions *swap.VersionStore) error {
	newest, err := versions.Newest(ctx)
	if err != nil {
		return err
	}
	version, known, err := versions.ForSettingsOnly(ctx, settingsDigest(f.atStart))
	switch {
	case err != nil:
		return err
	case !known:
		if err := versions.NoteSettingsOnly(ctx, settingsDigest(f.atStart), newest.Number); err != nil {
			f.config.Logger.Warn("the config file was not noted, so going back to it will not change the processors",
				"error", err)
		}
	case version.Number != newest.Number:
		f.holdDeliveries()
	}
	return nil
}

func (f *File) olderThan(stored *processing.Version) bool {
	// Container images are often built with every file's time set to 1970 or 1980.
	hasRealTime := f.first.Modified.Year() > 2000
	return stored.Knows(f.digestOf(f.atStart)) || hasRealTime && f.first.Modified.Before(stored.Time)
}

// checkWhole returns errBeingWritten if the start should wait for a moment, and errDoubtful if the stored
// version should run for now.
func (f *File) checkWhole(stored *processing.Version) error {
	if stored.By != processing.ByConfig {
		return nil
	}
	switch verdict := judgeAtStart(fileOf(stored), f.atStart, &f.first); {
	case verdict.doubt != "":
		return errDoubtful
	case verdict.temporary:
		return errBeingWritten
	}
	return nil
}

// wasStored reports whether an earlier version came from a file like this one. A file that lacks that
// version's end mark is not like it, and may be half of a longer file.
func (f *File) wasStored(
	ctx context.Context, versions *swap.VersionStore, newest *processing.Version, file *conf.File,
) bool {
	if !newest.Knows(f.digestOf(file)) {
		return false
	}
	earlier := f.find(ctx, versions, file)
	return hasEndMark(file) || !hasEndMark(fileOf(&earlier))
}

// find returns the latest version with a file's processors. It returns the zero Version if none is kept, or
// if the versions cannot be read.
func (f *File) find(ctx context.Context, versions *swap.VersionStore, file *conf.File) processing.Version {
	digest := f.digestOf(file)
	version, _ := versions.Find(ctx, func(version *processing.Version) bool { return version.Digest == digest })
	return version
}

// fileOf parses a stored version. A version that cannot be parsed counts as a file with no processors.
func fileOf(version *processing.Version) *conf.File {
	file, err := version.File()
	if err != nil {
		return &conf.File{}
	}
	return file
}

// Watch applies the file whenever it changes, at each signal of Reload, and when the newest version's file
// is gone from the fleet. It returns when the context ends.
func (f *File) Watch(ctx context.Context, versions *swap.VersionStore) {
	f.fallback.unheldSince = 0
	for {
		interval := pollInterval
		if f.fallback.holding {
			interval = heldPollInterval
		}
		reload := false
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		case <-f.config.Reload:
			reload = true
		}
		stepCtx, stop := context.WithTimeout(ctx, applyTimeout)
		f.followChanges(stepCtx, versions, reload)
		f.followFleet(stepCtx, versions)
		stop()
	}
}

// check returns an error if a file's processors cannot run. retry says whether trying the same file again
// could help.
func (f *File) check(ctx context.Context, file *conf.File) (retry bool, _ error) {
	err := f.config.Processors.Check(ctx, file)
	return ctx.Err() != nil || !f.config.Conn.IsConnected(), err
}

// store checks a file and makes it the newest version. retry is as for check.
func (f *File) store(
	ctx context.Context, versions *swap.VersionStore, file *conf.File, precondition func(*processing.Version) error,
) (retry bool, _ error) {
	if retry, err := f.check(ctx, file); err != nil {
		return retry, err
	}
	var earlier processing.Version
	if newest := f.config.Processors.Newest(); newest.Knows(f.digestOf(file)) {
		earlier = f.find(ctx, versions, file)
	}
	if _, _, err := versions.RollBack(ctx, file, processing.ByConfig, earlier.Number, precondition); err != nil {
		return true, err
	}
	_ = f.config.Processors.Sync(ctx, versions) // If this fails, the manager tries again by itself.
	return false, nil
}

// report sets or clears a problem, and logs it if it is new.
func (f *File) report(problem *health.Problem, err error) {
	if err == nil {
		problem.Clear()
		return
	}
	const what = "the config file was not applied, and the current processors keep running"
	text := fmt.Sprintf("%s: %v", what, err)
	if previous := problem.Set(text); previous != text {
		f.config.Logger.Error(what, "error", err)
	}
}
