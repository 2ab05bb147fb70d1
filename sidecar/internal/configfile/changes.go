package configfile

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/config/whole"
	"github.com/nats-delayer/delayer/swap"
)

// This file applies the changes that are made to the file while the instance runs.

// slowWriter is how long a changed file may stay open before "status" says so.
const slowWriter = 2 * time.Second

// changes is what followChanges remembers between two polls.
type changes struct {
	// handled is what the file held when it was last applied or refused.
	handled contents
	// doubted is what the file held at the start, if that may have been cut short.
	doubted contents
	// stalled is what the file held when its writer last paused with the file open.
	stalled contents
	// retryAt, if set, is when to look at the same contents again.
	retryAt time.Time
	// reloadWaits is set from a reload until the file is next handled.
	reloadWaits bool
	// openSince is when a writer was first seen to have the file open, or zero.
	openSince time.Time
}

// contents is what a reading found. Two contents can be compared.
type contents struct {
	text     string
	failure  string
	modified int64
}

func contentsOf(reading *whole.Reading) contents {
	if reading.Err != nil {
		return contents{failure: reading.Err.Error()}
	}
	return contents{text: reading.Text, modified: reading.Modified.UnixNano()}
}

// followChanges reads the file once, and applies it if it has changed and its writer is done.
func (f *File) followChanges(ctx context.Context, versions *swap.VersionStore, reload bool) {
	c := &f.changes
	c.reloadWaits = c.reloadWaits || reload
	reading := f.reader.Read()
	current := contentsOf(&reading)
	retryDue := !c.retryAt.IsZero() && time.Now().After(c.retryAt)
	if current == c.handled && !retryDue && !c.reloadWaits {
		c.openSince = time.Time{}
		return
	}
	if reading.Writer == whole.Open {
		if reading.Unchanged >= pollInterval/2 {
			c.stalled = current
		}
		f.awaitWriter()
		return
	}
	c.openSince = time.Time{}
	// A reload vouches for the file as it is at that moment, and not for what a writer leaves later.
	if !reload && reading.Unchanged < pollInterval/2 {
		return
	}

	retry, err := f.apply(ctx, versions, &reading, reload)
	c.handled = current
	c.retryAt = time.Time{}
	if retry {
		c.retryAt = time.Now().Add(retryDelay)
	} else {
		c.reloadWaits = false
	}
	f.report(&f.refusal, err)
}

func (f *File) awaitWriter() {
	c := &f.changes
	if c.openSince.IsZero() {
		c.openSince = time.Now()
	}
	if time.Since(c.openSince) > slowWriter {
		// The problem must be cleared even if the writer leaves the file as it was.
		c.retryAt = time.Now()
		f.report(&f.refusal, fmt.Errorf("%s: %w; it is applied when that process closes it", f.config.Path, whole.ErrOpen))
	}
}

// apply stores the processors of a reading as a new version, unless it may be half of a file and is not
// vouched for. retry says whether to look at the same contents again.
func (f *File) apply(
	ctx context.Context, versions *swap.VersionStore, reading *whole.Reading, vouchedFor bool,
) (retry bool, _ error) {
	if reading.Err != nil {
		return false, reading.Err
	}
	file, err := conf.Parse(f.config.Path, reading.Text)
	if err != nil {
		return false, err
	}
	if changed := f.changedSettings(file); len(changed) > 0 && contentsOf(reading) != f.changes.handled {
		f.config.Logger.Warn("settings in the config file have changed, and need a restart", "settings", changed)
	}

	// An edit of a comment or a setting must not undo a version that was stored later.
	if f.digestOf(file) == f.digestOf(f.taken) && (!f.changes.reloadWaits || len(file.Processors) == 0) {
		// The mark may be added at any time. But the same processors without it may be half of a longer file.
		if len(file.Processors) > 0 && (hasEndMark(file) || !reading.InPlace) {
			f.taken = file
		}
		return false, nil
	}

	toStore := file
	if len(file.Processors) == 0 {
		// Only a file that the deployment has run with before is taken to mean it.
		version, known, err := versions.ForSettingsOnly(ctx, settingsDigest(file))
		if err != nil {
			return true, err
		}
		if !known || reading.InPlace && !vouchedFor {
			return false, file.RequireProcessors()
		}
		toStore = fileOf(&version)
	} else {
		// A mistake is worth more to the reader than a doubt.
		if retry, err := f.check(ctx, file); err != nil {
			return retry, err
		}
		if verdict := f.judge(ctx, versions, file, reading); verdict.waits() && !vouchedFor {
			return verdict.temporary, verdict.err(file)
		}
	}

	if retry, err := f.store(ctx, versions, toStore, nil); err != nil {
		return retry, err
	}
	f.take(file)
	return false, nil
}

func (f *File) judge(ctx context.Context, versions *swap.VersionStore, file *conf.File, reading *whole.Reading) verdict {
	if contentsOf(reading) == f.changes.doubted {
		return judgeAtStart(f.taken, file, reading)
	}
	newest := f.config.Processors.Newest()
	return change{
		before:    f.taken,
		file:      file,
		reading:   reading,
		wasStored: f.wasStored(ctx, versions, &newest, file),
		stalled:   contentsOf(reading) == f.changes.stalled,
	}.judge()
}

// err returns the problem to show while a file waits, which is nil for a short wait.
func (v verdict) err(file *conf.File) error {
	if v.doubt == "" {
		return nil
	}
	when := "to apply it"
	if v.temporary {
		when = "it is applied soon if it stays the same; to apply it now"
	}
	return fmt.Errorf(`%s may be cut short, because %s; %s, end it with the line "...", send SIGHUP or run "delayer processors apply"`,
		file.Name, v.doubt, when)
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

// settingsDigest returns a hash of a file's settings. It is stored, so it must stay the same when a later
// release knows more settings.
func settingsDigest(file *conf.File) string {
	hash := sha256.New()
	for _, key := range slices.Sorted(maps.Keys(file.Settings)) {
		_, _ = io.WriteString(hash, key+":"+file.Settings[key].Canonical())
	}
	return hex.EncodeToString(hash.Sum(nil)[:12])
}
