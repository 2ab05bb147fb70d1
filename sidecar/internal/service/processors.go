package service

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/processor"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

func (s *Service) applyProcessors(ctx context.Context, _ string, r api.ApplyRequest) (api.Changes, error) {
	file, err := processor.ParseFile(r.File)
	if err != nil {
		return api.Changes{}, err
	}
	return s.addVersion(ctx, file, "apply", r.IfVersion)
}

func (s *Service) clearProcessors(ctx context.Context, _ string, r api.Condition) (api.Changes, error) {
	return s.addVersion(ctx, &conf.File{}, "clear", r.IfVersion)
}

func (s *Service) rollbackProcessors(ctx context.Context, _ string, r api.RollbackRequest) (api.Changes, error) {
	from := r.IfVersion
	if r.Version == 0 {
		newest, err := s.Versions.Newest(ctx)
		if err != nil {
			return api.Changes{}, err
		}
		if from, r.Version = cmp.Or(from, &newest.Number), newest.Number-1; newest.Number <= 1 {
			return api.Changes{}, badRequest(`there is no earlier version to go back to; to remove all processors, run "delayer processors clear"`)
		}
	}
	_, file, err := s.version(ctx, r.Version)
	if err != nil {
		return api.Changes{}, err
	}
	return s.addVersion(ctx, file, fmt.Sprintf("rollback to %d", r.Version), from)
}

// addVersion stores a file only once every live instance has built it, and returns once they all run it.
func (s *Service) addVersion(ctx context.Context, file *conf.File, by string, ifVersion *uint64) (api.Changes, error) {
	if err := s.checkEverywhere(ctx, file); err != nil {
		return api.Changes{}, err
	}
	before, after, err := s.Versions.Add(ctx, file, by, func(newest *processor.Version) error {
		if ifVersion != nil && *ifVersion != newest.Number {
			return problem.New(problem.Conflict, "the newest version is %d, not %d, so nothing was changed; see what it has, and try again", newest.Number, *ifVersion)
		}
		return nil
	})
	if err != nil {
		return api.Changes{}, err
	}
	changes := changesFrom(&before, file)
	// Where the versions were lost, a clear stores one, and ends the processors that ran on.
	changes.Version, changes.Same = after.Number, after.Number == before.Number
	changes.Instances, err = s.syncEverywhere(ctx, after.Number)
	return changes, err
}

func (s *Service) diffProcessors(ctx context.Context, _ string, r api.File) (api.Changes, error) {
	file, err := conf.Parse(r.Name, r.Text)
	if err == nil && len(file.Settings) == 0 {
		err = file.RequireProcessors()
	}
	if err != nil {
		return api.Changes{}, processor.BadProcessors(err)
	}
	if err := s.checkEverywhere(ctx, file); err != nil {
		return api.Changes{}, err
	}
	newest, err := s.Versions.Newest(ctx)
	// A file of settings alone leaves the processors as they are.
	if running, _ := newest.File(); len(file.Entries) == 0 && running != nil {
		file = running
	}
	return changesFrom(&newest, file), err
}

func changesFrom(v *processor.Version, to *conf.File) api.Changes {
	from, _ := v.File()
	from = cmp.Or(from, &conf.File{}) // one that cannot be parsed runs nowhere
	changes := api.Changes{From: v.Number, Same: from.Digest() == to.Digest(), Processors: []api.Change{}}
	named := func(f *conf.File, name string) int {
		return slices.IndexFunc(f.Entries, func(e conf.Entry) bool { return e.Name == name })
	}
	latest := -1
	for _, entry := range to.Entries {
		change := api.Added
		if i := named(from, entry.Name); i >= 0 {
			if change = api.Changed; from.Entries[i].Canonical() == entry.Canonical() {
				change = api.Reused
			}
			changes.Reordered, latest = changes.Reordered || i < latest, max(latest, i)
		}
		changes.Processors = append(changes.Processors, api.Change{Name: entry.Name, Change: change})
	}
	for _, entry := range from.Entries {
		if named(to, entry.Name) < 0 {
			changes.Processors = append(changes.Processors, api.Change{Name: entry.Name, Change: api.Removed})
		}
	}
	return changes
}

// version takes zero for the newest.
func (s *Service) version(ctx context.Context, number uint64) (v processor.Version, _ *conf.File, err error) {
	if number == 0 {
		v, err = s.Versions.Newest(ctx)
	} else if v, err = s.Versions.Get(ctx, number); err == nil && v.Number == 0 {
		err = &api.Error{Status: api.Missing, Code: api.NotFound, Text: fmt.Sprintf(
			"there is no version %d; the last %d are kept, and \"delayer processors history\" lists them", number, processor.KeptVersions)}
	}
	if err != nil {
		return v, nil, err
	}
	file, err := v.File()
	return v, file, err
}

func describeVersion(v *processor.Version, file *conf.File) api.Version {
	described := api.Version{Version: v.Number, Time: v.Time, By: v.By, File: v.Name, Processors: []string{}}
	for _, entry := range file.Entries {
		described.Processors = append(described.Processors, entry.Name)
	}
	return described
}

func (s *Service) showProcessors(ctx context.Context, _ string, r api.VersionRequest) (api.Version, error) {
	v, file, err := s.version(ctx, r.Version)
	if err != nil {
		return api.Version{}, err
	}
	shown := describeVersion(&v, file)
	shown.Text = v.Text
	return shown, nil
}

func (s *Service) processorsHistory(ctx context.Context, _ string, _ struct{}) (api.HistoryReply, error) {
	history := api.HistoryReply{Versions: []api.Version{}}
	v, err := s.Versions.Newest(ctx)
	for ; err == nil && v.Number > 0 && len(history.Versions) < processor.KeptVersions; v, err = s.Versions.Get(ctx, v.Number-1) {
		file, _ := v.File()
		history.Versions = append(history.Versions, describeVersion(&v, cmp.Or(file, &conf.File{})))
	}
	return history, err
}
