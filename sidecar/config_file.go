package sidecar

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/processor"
)

const (
	// The file is read by its path, which follows a rename or a swap of links on any file system. A
	// change counts once it has stayed the same for one more look, so that a save is not seen half done.
	lookInterval = 250 * time.Millisecond
	applyTimeout = 10 * time.Second
)

// configFile is the instance's. One session at a time works on it.
type configFile struct {
	// started is the file as it was at the start, and taken its text when it was last acted on.
	started  *conf.File
	modified time.Time
	taken    string
	offered  bool
	// digest is that of the processors that were last taken from it.
	digest string
	// hadProcessors tells a file that was cut short from one that has only settings.
	hadProcessors bool
	problem       atomic.Pointer[string]
}

// readConfigFile fails on any mistake that shows without a server.
func (in *instance) readConfigFile() error {
	f := &in.file
	info, err := os.Stat(in.config.ProcessorsFile)
	if err != nil {
		return err
	}
	if f.taken, err = conf.Read(in.config.ProcessorsFile); err != nil {
		return err
	}
	if f.started, err = conf.Parse(in.config.ProcessorsFile, f.taken); err != nil {
		return err
	}
	if f.modified, f.hadProcessors = info.ModTime(), len(f.started.Entries) > 0; len(f.started.Settings) == 0 {
		if err := f.started.RequireProcessors(); err != nil {
			return err
		}
	}
	f.digest = f.started.Digest()
	chain, err := in.manager.Build(f.started)
	chain.Release()
	return err
}

var errOldFile = errors.New("the file is older")

// offerConfigFile applies the file as it was at the start, unless that would undo a later version.
func (s *session) offerConfigFile(ctx context.Context) error {
	f := &s.file
	if !f.hadProcessors || f.offered {
		return nil
	}
	newest, _, err := s.versions.Add(ctx, f.started, "config", func(newest *processor.Version) error {
		// Images are often built with every file's time set to 1970 or 1980.
		if slices.Contains(newest.Earlier, f.started.Digest()) || f.modified.Year() > 2000 && f.modified.Before(newest.Time) {
			return errOldFile
		}
		err := s.manager.Check(ctx, f.started)
		if err != nil && ctx.Err() == nil && s.conn.IsConnected() {
			return provision.Unusable("%w", err)
		}
		return err
	})
	if errors.Is(err, errOldFile) {
		s.logger.Warn("the config file's processors were not applied, because a later version is stored; to apply them, send SIGHUP or run \"delayer processors apply\"",
			"file", f.started.Name, "version", newest.Number, "by", newest.By, "at", newest.Time)
		err = nil
	}
	if errors.Is(err, processor.ErrUnreadable) {
		return provision.Unusable("%w", err)
	}
	f.offered = err == nil
	return err
}

// watchConfigFile applies each change, and the file as it is on each Reload, until the context ends.
func (s *session) watchConfigFile(ctx context.Context) error {
	ticker := time.NewTicker(lookInterval)
	defer ticker.Stop()
	for seen, retryAt := s.file.taken, (time.Time{}); ; {
		asked := false
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		case <-s.config.Reload:
			asked = true
		}
		text, err := conf.Read(s.config.ProcessorsFile)
		if err != nil {
			text = "\x00" + err.Error()
		}
		steady := text == seen
		again := !retryAt.IsZero() && time.Now().After(retryAt)
		if seen = text; !asked && (!steady || text == s.file.taken && !again) {
			continue
		}
		if s.file.taken, retryAt = text, (time.Time{}); err == nil {
			var passing bool
			if passing, err = s.applyConfigFile(ctx, text, asked); passing {
				retryAt = time.Now().Add(4 * lookInterval)
			}
		}
		s.noteConfigFile(err)
	}
}

// applyConfigFile says whether its failure may pass.
func (s *session) applyConfigFile(ctx context.Context, text string, asked bool) (passing bool, _ error) {
	ctx, stop := context.WithTimeout(ctx, applyTimeout)
	defer stop()
	file, err := conf.Parse(s.config.ProcessorsFile, text)
	if err != nil {
		return false, err
	}
	if changed := slices.DeleteFunc(slices.Clone(conf.SettingKeys), func(key string) bool {
		return conf.IsSeed(key) || file.Settings[key].Canonical() == s.file.started.Settings[key].Canonical()
	}); len(changed) > 0 {
		s.logger.Warn("settings in the config file have changed, and need a restart", "settings", changed)
	}
	// An edit of a comment or a setting must not undo a later version.
	if len(file.Entries) == 0 && !s.file.hadProcessors || !asked && file.Digest() == s.file.digest {
		return false, nil
	}
	if err := file.RequireProcessors(); err != nil {
		return false, err
	}
	if err := s.manager.Check(ctx, file); err != nil {
		return !s.conn.IsConnected(), err
	}
	s.file.hadProcessors = true
	if _, _, err = s.versions.Add(ctx, file, "config", nil); err == nil {
		s.file.digest = file.Digest()
	}
	return err != nil, err
}

func (s *session) noteConfigFile(err error) {
	if err == nil {
		s.file.problem.Store(nil)
		return
	}
	text := fmt.Sprintf("the config file was not applied, and the processors run on as they were: %v", err)
	if before := s.file.problem.Swap(&text); before == nil || *before != text {
		s.logger.Error("the config file was not applied, and the processors run on as they were", "error", err)
	}
}
