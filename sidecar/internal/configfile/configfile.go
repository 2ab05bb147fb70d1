// Package configfile stores the processors of an instance's config file as a new version: at the start,
// and whenever the file changes.
package configfile

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/sidecar/internal/health"
	"github.com/nats-delayer/delayer/swap"
)

const (
	// The file is polled by its path, which follows a rename or a changed link on any file system.
	pollInterval = 250 * time.Millisecond
	retryDelay   = 4 * pollInterval
	applyTimeout = 10 * time.Second
	// author is what a stored version says that it came from.
	author = "config"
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
// time uses it. Any goroutine may call Problem.
type File struct {
	config Config

	// atStart is the file as Open found it, and modified its time of modification then.
	atStart        *conf.File
	modified       time.Time
	appliedAtStart bool

	// handled is what the file held when it was last applied or refused.
	handled reading
	// digest is that of the processors that were last taken from the file.
	digest string
	// hadProcessors tells a file that was cut short from one that only ever had settings.
	hadProcessors bool

	problem health.Problem
}

// reading is the result of reading the file once. Two readings can be compared.
type reading struct {
	text    string
	failure string
}

// Open reads the file. It fails on every mistake that can be found without a server.
func Open(config Config) (*File, error) {
	info, err := os.Stat(config.Path)
	if err != nil {
		return nil, err
	}
	text, err := conf.Read(config.Path)
	if err != nil {
		return nil, err
	}
	parsed, err := conf.Parse(config.Path, text)
	if err != nil {
		return nil, err
	}
	if len(parsed.Settings) == 0 {
		if err := parsed.RequireProcessors(); err != nil {
			return nil, err
		}
	}
	chain, err := config.Processors.Build(parsed)
	if err != nil {
		return nil, err
	}
	chain.Unref()

	return &File{
		config:        config,
		atStart:       parsed,
		modified:      info.ModTime(),
		handled:       reading{text: text},
		digest:        parsed.Digest(),
		hadProcessors: len(parsed.Processors) > 0,
	}, nil
}

// Digest returns the digest of the file's processors, for the heartbeat. A nil File has none.
func (f *File) Digest() string {
	if f == nil {
		return ""
	}
	return f.atStart.Digest()
}

// Close stops following the file. It does nothing for a nil File.
func (f *File) Close() {}

// Problem says why the file's last change was not applied. It returns "" if it was.
func (f *File) Problem() string { return f.problem.Text() }

var errOutdated = errors.New("the file is older than the stored version")

// ApplyAtStart stores the processors that Open found, unless that would undo a later version. Once it has
// succeeded, it does nothing.
func (f *File) ApplyAtStart(ctx context.Context, versions *swap.VersionStore) error {
	if !f.hadProcessors || f.appliedAtStart {
		return nil
	}
	newest, _, err := versions.Add(ctx, f.atStart, author, func(newest *processing.Version) error {
		if f.olderThan(newest) {
			return errOutdated
		}
		err := f.config.Processors.Check(ctx, f.atStart)
		if err != nil && ctx.Err() == nil && f.config.Conn.IsConnected() {
			return provision.Unusable("%w", err)
		}
		return err
	})
	switch {
	case errors.Is(err, errOutdated):
		f.config.Logger.Warn("the config file's processors were not applied, because a later version is stored; "+
			`to apply them, send SIGHUP or run "delayer processors apply"`,
			"file", f.atStart.Name, "version", newest.Number, "by", newest.By, "at", newest.Time)
	case errors.Is(err, processing.ErrUnreadable):
		return provision.Unusable("%w", err)
	case err != nil:
		return err
	}
	f.appliedAtStart = true
	return nil
}

func (f *File) olderThan(stored *processing.Version) bool {
	wasReplaced := slices.Contains(stored.Earlier, f.atStart.Digest())
	// Container images are often built with every file's time set to 1970 or 1980.
	hasRealTime := f.modified.Year() > 2000
	return wasReplaced || hasRealTime && f.modified.Before(stored.Time)
}

// Watch applies the file whenever it changes, and at each signal of Reload, until the context ends.
func (f *File) Watch(ctx context.Context, versions *swap.VersionStore) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	previous := f.handled
	var retryAt time.Time
	for {
		forced := false
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-f.config.Reload:
			forced = true
		}

		text, err := conf.Read(f.config.Path)
		current := reading{text: text}
		if err != nil {
			current = reading{failure: err.Error()}
		}
		// A change counts once it has stayed the same for one poll, so that a save is not seen half done.
		stable := current == previous
		previous = current
		retryDue := !retryAt.IsZero() && time.Now().After(retryAt)
		wanted := stable && (current != f.handled || retryDue)
		if !wanted && !forced {
			continue
		}

		f.handled = current
		retry := false
		if err == nil {
			retry, err = f.apply(ctx, versions, text, forced)
		}
		retryAt = time.Time{}
		if retry {
			retryAt = time.Now().Add(retryDelay)
		}
		f.report(err)
	}
}

// apply stores the processors in a text as a new version. If it fails, retry says whether trying
// the same text again could help.
func (f *File) apply(ctx context.Context, versions *swap.VersionStore, text string, forced bool) (retry bool, _ error) {
	ctx, stop := context.WithTimeout(ctx, applyTimeout)
	defer stop()
	file, err := conf.Parse(f.config.Path, text)
	if err != nil {
		return false, err
	}
	if changed := f.changedSettings(file); len(changed) > 0 {
		f.config.Logger.Warn("settings in the config file have changed, and need a restart", "settings", changed)
	}

	// An edit of a comment or a setting must not undo a version that was stored later.
	onlySettings := len(file.Processors) == 0 && !f.hadProcessors
	sameProcessors := file.Digest() == f.digest
	if onlySettings || sameProcessors && !forced {
		return false, nil
	}
	if err := file.RequireProcessors(); err != nil {
		return false, err
	}
	if err := f.config.Processors.Check(ctx, file); err != nil {
		return !f.config.Conn.IsConnected(), err
	}

	f.hadProcessors = true
	if _, _, err := versions.Add(ctx, file, author, nil); err != nil {
		return true, err
	}
	f.digest = file.Digest()
	return false, nil
}

// changedSettings returns the settings that differ from those at the start, and that a restart would apply.
func (f *File) changedSettings(file *conf.File) []string {
	var changed []string
	for _, key := range conf.SettingKeys {
		if !conf.IsSeed(key) && file.Settings[key].Canonical() != f.atStart.Settings[key].Canonical() {
			changed = append(changed, key)
		}
	}
	return changed
}

func (f *File) report(err error) {
	if err == nil {
		f.problem.Clear()
		return
	}
	const what = "the config file was not applied, and the current processors keep running"
	text := fmt.Sprintf("%s: %v", what, err)
	if previous := f.problem.Set(text); previous != text {
		f.config.Logger.Error(what, "error", err)
	}
}
