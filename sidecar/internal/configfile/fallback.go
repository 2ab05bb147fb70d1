package configfile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/swap"
)

// A version that came from a config file stays for as long as some live instance has that file. When none
// has, the deployment has been rolled back, and an instance stores its own file again. A version that an
// operator stored is never replaced in this way.

// graceTime is how long no live instance must have the newest version's file. An instance stores a version
// just before its heartbeat names it.
const graceTime = 2 * time.Second

// fallback is what followFleet remembers between two polls. Its times are the broker's, from the instance's
// own heartbeats, so they stand still while it cannot see the fleet.
type fallback struct {
	// version is the number of the newest version at the last poll.
	version uint64
	// wanted has the processors that the instance asks for under that version. It is nil if not yet known.
	wanted *conf.File
	// unheldSince is when no live instance was first seen to have that version's file, or 0.
	unheldSince int64
	// retryAt is when to try again after a failure.
	retryAt time.Time

	// holding is set from a start until it is known which file counts. joinedAt is the first heartbeat.
	holding  bool
	joinedAt int64
}

var errSuperseded = errors.New("another version was stored first")

// holdDeliveries keeps the instance from taking partitions, until followFleet knows which file counts.
func (f *File) holdDeliveries() {
	f.fallback.holding = true
	f.config.Processors.Hold("deliveries wait until it is known whether a live instance has the newest version's config file")
}

func (f *File) releaseDeliveries() {
	if f.fallback.holding {
		f.fallback.holding = false
		f.config.Processors.Hold("")
	}
}

// followFleet compares the newest version with the files of this instance and of the others.
func (f *File) followFleet(ctx context.Context, versions *swap.VersionStore) {
	b := &f.fallback
	newest := f.config.Processors.Newest()
	if newest.Number != b.version {
		*b = fallback{version: newest.Number, holding: b.holding, joinedAt: b.joinedAt}
	}
	if time.Now().Before(b.retryAt) {
		return
	}
	if b.wanted == nil {
		wanted, err := f.wantedUnder(ctx, versions, &newest)
		if err != nil {
			b.retryAt = time.Now().Add(retryDelay)
			return
		}
		b.wanted = wanted
		f.digest.Store(new(f.digestOf(wanted)))
	}

	// If the stored versions are lost, the manager says so, and an operator decides.
	differs := newest.Number > 0 && newest.Digest != f.Digest()
	notice := ""
	if differs && newest.By != processing.ByConfig {
		notice = fmt.Sprintf("the processors of %s do not run, because version %d (%s) came later; %s",
			f.taken.Name, newest.Number, newest.By, applyAdvice)
	}
	f.config.Processors.SetNotice(notice)
	if !differs || notice != "" {
		f.mismatch.Clear()
		f.releaseDeliveries()
		return
	}
	f.fallBackIfUnheld(ctx, versions, &newest)
}

// wantedUnder returns the processors that the instance asks for. A file that has only settings asks for
// those that would run if no other config file had come after it.
func (f *File) wantedUnder(ctx context.Context, versions *swap.VersionStore, newest *processing.Version) (*conf.File, error) {
	if len(f.taken.Processors) > 0 {
		return f.taken, nil
	}
	version, known, err := versions.ForSettingsOnly(ctx, settingsDigest(f.taken))
	if !known {
		version = *newest
	}
	if errors.Is(err, processing.ErrUnreadable) {
		err = nil
	}
	return fileOf(&version), err
}

// fallBackIfUnheld stores the instance's processors, once no live instance has those of the newest version.
func (f *File) fallBackIfUnheld(ctx context.Context, versions *swap.VersionStore, newest *processing.Version) {
	b := &f.fallback
	live := f.config.Live()
	own := slices.IndexFunc(live, func(h assignment.Heartbeat) bool { return h.ID == f.config.Instance })
	if own < 0 {
		return // The list is complete only once it has the instance's own heartbeat.
	}
	now := live[own].StoredAt
	if b.joinedAt == 0 {
		b.joinedAt = now
	}

	if holder := latestWith(live, newest.Digest); holder != nil {
		b.unheldSince = 0
		// An instance that was killed is listed until its lease runs out, but sends no new heartbeat.
		if holder.StoredAt > b.joinedAt {
			f.reportMismatch(newest, holder)
			f.releaseDeliveries()
		}
		return
	}
	if b.unheldSince == 0 {
		b.unheldSince = now
	}
	startsAlone := b.holding && len(live) == 1
	if !startsAlone && now-b.unheldSince < int64(graceTime) {
		return
	}

	retry, err := f.store(ctx, versions, b.wanted, func(stored *processing.Version) error {
		if stored.Number != newest.Number {
			return errSuperseded
		}
		return nil
	})
	if errors.Is(err, errSuperseded) {
		return
	}
	f.report(&f.mismatch, err)
	if err == nil {
		// The next poll releases the deliveries, once the manager has the new version.
		f.config.Logger.Info("went back to this instance's config file, because no live instance has the later one",
			"file", f.taken.Name, "replaced_version", newest.Number)
		return
	}
	b.retryAt = time.Now().Add(retryDelay)
	if !retry {
		f.releaseDeliveries()
	}
}

// latestWith returns the latest heartbeat of those that name a digest, or nil.
func latestWith(live []assignment.Heartbeat, digest string) *assignment.Heartbeat {
	var latest *assignment.Heartbeat
	for i := range live {
		if live[i].Config == digest && (latest == nil || live[i].StoredAt > latest.StoredAt) {
			latest = &live[i]
		}
	}
	return latest
}

func (f *File) reportMismatch(newest *processing.Version, holder *assignment.Heartbeat) {
	text := fmt.Sprintf("%s is not what runs: version %d came from another config file, and stays until no live instance "+
		"has that file; give all instances the same file", f.taken.Name, newest.Number)
	if previous := f.mismatch.Set(text); previous != text {
		f.config.Logger.Warn("the config file's processors wait, because a later version is stored and an instance has its file",
			"file", f.taken.Name, "version", newest.Number, "other_instance", holder.ID)
	}
}
