package swap

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/processing"
)

// This file finds the version to go back to, for a rollback or for an earlier config file.

// RollbackTarget returns the version that is one step back from the newest. One step back from the
// first version is the zero Version, which has no processors. found is false if there is nothing to
// go back to, or if it is no longer kept.
//
// A rollback stands in the place of the version that it went back to, so the next rollback goes
// further back. Versions with the processors of the newest are passed over.
func (s *VersionStore) RollbackTarget(
	ctx context.Context, newest *processing.Version,
) (version processing.Version, found bool, err error) {
	version = *newest
	for {
		switch {
		case version.IsFirst() || version.By == fmt.Sprintf(processing.ByRollback, 0):
			hasProcessors := newest.Number > 0 && newest.Digest != s.identity.Digest(&conf.File{})
			return processing.Version{}, hasProcessors, nil
		case version.RolledBackTo > 0 && version.RolledBackTo < version.Number:
			version, err = s.Get(ctx, version.RolledBackTo)
		default:
			version, err = s.Before(ctx, version.Number)
		}
		if err != nil || version.Number == 0 {
			return version, false, err
		}
		if version.Digest != newest.Digest {
			return version, true, nil
		}
	}
}

// Find returns the latest kept version that matches, or the zero Version.
func (s *VersionStore) Find(ctx context.Context, matches func(*processing.Version) bool) (processing.Version, error) {
	version, err := s.Newest(ctx)
	for err == nil && version.Number > 0 && !matches(&version) {
		version, err = s.Before(ctx, version.Number)
	}
	return version, err
}

// settingsOnlyKey is the key of a settingsOnly in the control bucket.
const settingsOnlyKey = "config"

// settingsOnly notes the last config file that an instance started with and that had no processors.
// Such a file stores no version, so nothing else would show that a deployment has gone back to it.
type settingsOnly struct {
	Format int `json:"format"`
	// Settings is the digest of the file's settings.
	Settings string `json:"settings"`
	// Version is the number of the newest version when the file was first seen.
	Version uint64 `json:"version"`
}

// NoteSettingsOnly notes that a config file with no processors is first seen under a version.
func (s *VersionStore) NoteSettingsOnly(ctx context.Context, settings string, version uint64) error {
	value, err := json.Marshal(settingsOnly{Format: versionFormat, Settings: settings, Version: version})
	if err != nil {
		return err
	}
	_, err = s.js.PublishMsg(ctx, s.bucket.PutMsg(settingsOnlyKey, value, 0))
	return err
}

// ForSettingsOnly returns the version that would run if no other config file had come after the
// file with these settings. The zero Version stands for no processors. known is false if that file
// is not the one last given to NoteSettingsOnly, or if its version is no longer kept.
func (s *VersionStore) ForSettingsOnly(
	ctx context.Context, settings string,
) (version processing.Version, known bool, err error) {
	stored, err := follow.Get(ctx, s.js, s.bucket.Stream, follow.Query{LastOn: s.bucket.Root + settingsOnlyKey})
	var note settingsOnly
	if json.Unmarshal(stored.Data, &note) != nil || note.Format != versionFormat || note.Settings != settings {
		return version, false, err
	}
	// This stays true if there are no versions, or if the search reaches the first.
	wasFirst := true
	version, err = s.Find(ctx, func(v *processing.Version) bool {
		wasFirst = v.IsFirst()
		return v.By != processing.ByConfig || v.Number <= note.Version
	})
	return version, err == nil && (version.Number > 0 || wasFirst && note.Version == 0), err
}
