package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
	"github.com/nats-delayer/delayer/sidecar/internal/request"
	"github.com/nats-delayer/delayer/swap"
)

// fleetTimeout is how long a change of the processors waits for the instances. It is longer than a
// lease, so an instance that has just died drops out of the fleet in time, and does not fail the change.
const fleetTimeout = 4 * time.Second

// ProcessorAdmin handles the requests that show, change and test the processors. It has no state
// of its own, and each request calls it on its own goroutine.
type ProcessorAdmin struct {
	manager       *swap.Manager
	versions      *swap.VersionStore
	peers         *peer.Client
	queries       *Queries
	validate      *validator
	maxReplyBytes func() int
	now           func() time.Time
}

// apply makes a file the next version.
func (a *ProcessorAdmin) apply(ctx context.Context, _ string, r api.ApplyRequest) (api.Changes, error) {
	file, err := processing.ParseFile(r.File)
	if err != nil {
		return api.Changes{}, err
	}
	return a.addVersion(ctx, file, "apply", 0, r.IfVersion)
}

// clear adds a version that has no processors.
func (a *ProcessorAdmin) clear(ctx context.Context, _ string, r api.Condition) (api.Changes, error) {
	return a.addVersion(ctx, &conf.File{}, "clear", 0, r.IfVersion)
}

// Rollback adds a copy of an earlier version as the next version.
func (a *ProcessorAdmin) Rollback(ctx context.Context, _ string, r api.RollbackRequest) (api.Changes, error) {
	if r.Version > 0 {
		version, err := a.getVersion(ctx, r.Version)
		if err != nil {
			return api.Changes{}, err
		}
		return a.restore(ctx, &version, r.IfVersion)
	}
	newest, err := a.versions.Newest(ctx)
	if err != nil {
		return api.Changes{}, err
	}
	earlier, found, err := a.versions.RollbackTarget(ctx, &newest)
	if err != nil {
		return api.Changes{}, err
	}
	if !found {
		return api.Changes{}, request.Invalid(
			`there is no earlier version to go back to; name one from "delayer processors history", ` +
				`or remove all processors with "delayer processors clear"`)
	}
	// The request meant the version before the newest, so the newest must not change meanwhile.
	return a.restore(ctx, &earlier, cmp.Or(r.IfVersion, &newest.Number))
}

// restore adds a copy of a version, which may be the zero Version, as the next version.
func (a *ProcessorAdmin) restore(
	ctx context.Context, version *processing.Version, ifVersion *uint64,
) (api.Changes, error) {
	file, err := version.File()
	if err != nil {
		return api.Changes{}, err
	}
	file.Name = version.Name // Parsing makes up a name for a version that came from no file.
	return a.addVersion(ctx, file, fmt.Sprintf(processing.ByRollback, version.Number), version.Number, ifVersion)
}

// addVersion stores a file as the next version, but only after every live instance has built it.
// It returns once all instances run that version. The argument by describes the change for the
// list of versions, and rolledBackTo is 0 unless it is a rollback. If ifVersion is not nil,
// it must be the number of the newest version.
func (a *ProcessorAdmin) addVersion(
	ctx context.Context, file *conf.File, by string, rolledBackTo uint64, ifVersion *uint64,
) (api.Changes, error) {
	if err := a.checkOnAllInstances(ctx, file); err != nil {
		return api.Changes{}, err
	}
	checkNewest := func(newest *processing.Version) error {
		if ifVersion == nil || *ifVersion == newest.Number {
			return nil
		}
		return problem.New(problem.Conflict,
			"the newest version is %d, not %d, so nothing was changed; see what it has, and try again",
			newest.Number, *ifVersion)
	}
	before, after, err := a.versions.RollBack(ctx, file, by, rolledBackTo, checkNewest)
	if err != nil {
		return api.Changes{}, err
	}
	changes := a.changesFrom(&before, file)
	changes.Version = after.Number
	changes.RolledBackTo = rolledBackTo
	// Equal files do not always mean that nothing changed. If the stored versions were lost, a clear
	// still stores a new version, which stops the processors that kept running.
	changes.Same = after.Number == before.Number
	changes.Instances, err = a.syncAllInstances(ctx, after.Number)
	return changes, err
}

// checkOnAllInstances returns an error unless every live instance can build a file's processors.
func (a *ProcessorAdmin) checkOnAllInstances(ctx context.Context, file *conf.File) error {
	check := peer.InstanceRequest{Check: &api.File{Name: file.Name, Text: file.Text}}
	results := a.peers.Broadcast(ctx, check, fleetTimeout)
	if len(results) == 0 {
		return errors.New("this instance does not know the others yet, and changed nothing; try again")
	}
	var refusals []string
	allAgree := true
	for _, result := range results {
		if result.Err != nil {
			return fmt.Errorf("%s did not say whether it can build the processors (%w), so nothing was changed; try again",
				result.Label(), result.Err)
		}
		if result.Report.Refusal != "" {
			refusals = append(refusals, result.Label()+" cannot build it: "+result.Report.Refusal)
		}
		if result.Report.Refusal != results[0].Report.Refusal {
			allAgree = false
		}
	}
	switch {
	case len(refusals) == 0:
		return nil
	case allAgree:
		// The fault is in the file, so naming the instances would not help.
		return processing.BadProcessors(errors.New(results[0].Report.Refusal))
	}
	return processing.BadProcessors(fmt.Errorf("nothing was changed, because %s", strings.Join(refusals, "; and ")))
}

// syncAllInstances tells every live instance to run the newest version, and returns their IDs. It
// returns an error unless each of them now runs the given version or a later one.
func (a *ProcessorAdmin) syncAllInstances(ctx context.Context, version uint64) ([]string, error) {
	var running, failures []string
	for _, result := range a.peers.Broadcast(ctx, peer.InstanceRequest{Sync: true}, fleetTimeout) {
		switch {
		case result.Err != nil:
			failures = append(failures, fmt.Sprintf("%s did not confirm it: %v", result.Label(), result.Err))
		case result.Report.Version < version:
			failures = append(failures,
				fmt.Sprintf("%s still runs version %d: %s", result.Label(), result.Report.Version, result.Report.Error))
		default:
			running = append(running, result.Heartbeat.ID)
		}
	}
	if len(failures) > 0 {
		text := fmt.Sprintf("version %d is stored, but %s; it keeps trying, so see the status, or roll back",
			version, strings.Join(failures, "; and "))
		return nil, &api.Error{Status: api.Unconfirmed, Code: "not_running", Text: text}
	}
	return running, nil
}

// diff reports what applying a file would change, and stores nothing.
func (a *ProcessorAdmin) diff(ctx context.Context, _ string, r api.File) (api.Changes, error) {
	file, err := conf.Parse(r.Name, r.Text)
	if err == nil && len(file.Settings) == 0 {
		err = file.RequireProcessors()
	}
	if err != nil {
		return api.Changes{}, processing.BadProcessors(err)
	}
	if err := a.checkOnAllInstances(ctx, file); err != nil {
		return api.Changes{}, err
	}
	newest, err := a.versions.Newest(ctx)
	if err != nil {
		return api.Changes{}, err
	}
	// A file that has only settings leaves the processors as they are.
	if current, _ := newest.File(); len(file.Processors) == 0 && current != nil {
		file = current
	}
	return a.changesFrom(&newest, file), nil
}

// fileOrEmpty parses a stored version. A version that cannot be parsed runs on no instance, so it
// counts as a file with no processors.
func fileOrEmpty(version *processing.Version) *conf.File {
	file, _ := version.File()
	if file == nil {
		return &conf.File{}
	}
	return file
}

// changesFrom compares a stored version with a file, processor by processor.
func (a *ProcessorAdmin) changesFrom(version *processing.Version, to *conf.File) api.Changes {
	from := fileOrEmpty(version)
	identity := a.manager.Identity()
	isSame := identity.Digest(from) == identity.Digest(to)
	changes := api.Changes{From: version.Number, Same: isSame, Processors: []api.Change{}}
	highestOldPosition := -1
	for _, entry := range to.Processors {
		oldPosition := positionOf(from, entry.Name)
		if oldPosition < 0 {
			changes.Processors = append(changes.Processors, api.Change{Name: entry.Name, Change: api.Added})
			continue
		}
		change := api.Changed
		if identity.Of(from.Processors[oldPosition]) == identity.Of(entry) {
			change = api.Reused
		}
		changes.Processors = append(changes.Processors, api.Change{Name: entry.Name, Change: change})
		if oldPosition < highestOldPosition {
			changes.Reordered = true
		}
		highestOldPosition = max(highestOldPosition, oldPosition)
	}
	for _, entry := range from.Processors {
		if positionOf(to, entry.Name) < 0 {
			changes.Processors = append(changes.Processors, api.Change{Name: entry.Name, Change: api.Removed})
		}
	}
	return changes
}

// positionOf returns the position of a named processor in a file, or -1.
func positionOf(file *conf.File, name string) int {
	return slices.IndexFunc(file.Processors, func(e conf.Processor) bool { return e.Name == name })
}

// getVersion reads a stored version. The number zero stands for the newest.
func (a *ProcessorAdmin) getVersion(ctx context.Context, number uint64) (processing.Version, error) {
	if number == 0 {
		return a.versions.Newest(ctx)
	}
	version, err := a.versions.Get(ctx, number)
	if err == nil && version.Number == 0 {
		return version, request.NotFound(
			`there is no version %d; the last %d are kept, and "delayer processors history" lists them`,
			number, processing.KeptVersions)
	}
	return version, err
}

// Show returns a stored version with its text.
func (a *ProcessorAdmin) Show(ctx context.Context, _ string, r api.VersionRequest) (api.Version, error) {
	version, err := a.getVersion(ctx, r.Version)
	if err != nil {
		return api.Version{}, err
	}
	file, err := version.File()
	if err != nil {
		return api.Version{}, err
	}
	shown := describeVersion(&version, file)
	shown.Text = version.Text
	return shown, nil
}

// History lists the stored versions without their texts, newest first.
func (a *ProcessorAdmin) History(ctx context.Context, _ string, _ struct{}) (api.HistoryReply, error) {
	reply := api.HistoryReply{Versions: []api.Version{}}
	version, err := a.versions.Newest(ctx)
	for err == nil && version.Number > 0 && len(reply.Versions) < processing.KeptVersions {
		reply.Versions = append(reply.Versions, describeVersion(&version, fileOrEmpty(&version)))
		version, err = a.versions.Before(ctx, version.Number)
	}
	return reply, err
}

func describeVersion(version *processing.Version, file *conf.File) api.Version {
	described := api.Version{
		Version:      version.Number,
		Time:         version.Time,
		By:           version.By,
		File:         version.Name,
		Processors:   []string{},
		RolledBackTo: version.RolledBackTo,
	}
	for _, entry := range file.Processors {
		described.Processors = append(described.Processors, entry.Name)
	}
	return described
}

// dryRun reports what a file's processors would do with a sample message, or with the first
// pending messages that match a pattern. It stores and delivers nothing.
func (a *ProcessorAdmin) dryRun(ctx context.Context, _ string, r api.TestRequest) (api.TestReply, error) {
	limit := cmp.Or(r.Limit, api.DefaultTested)
	if limit < 1 || limit > api.MaxTested {
		return api.TestReply{}, request.Invalid("limit %d: use 1 to %d", limit, api.MaxTested)
	}
	options := processing.DryRunOptions{
		Now: a.now(),
		// All results must fit in one reply, and JSON can need six bytes for each byte of a body.
		ShownBytes: a.maxReplyBytes() / 8 / limit,
		Allowed:    a.validate.checkAllowed,
	}
	if r.Sample != nil {
		return a.manager.DryRun(ctx, r.File, processing.Sample(r.Sample), options)
	}
	return a.manager.DryRun(ctx, r.File, a.pendingMessages(ctx, r.Subject, limit, options.Now), options)
}

// pendingMessages yields the first pending messages that match a pattern, with their contents. It
// skips a message whose content cannot be fetched whole, and it stops after an error.
func (a *ProcessorAdmin) pendingMessages(
	ctx context.Context, pattern string, limit int, now time.Time,
) iter.Seq2[*api.ProcessRequest, error] {
	return func(yield func(*api.ProcessRequest, error) bool) {
		page, err := a.queries.list(ctx, "", api.ListRequest{Selection: api.Selection{Subject: pattern}, Limit: limit})
		if err != nil {
			yield(nil, err)
			return
		}
		for _, m := range page.Messages {
			content, err := a.queries.Content(ctx, &m, math.MaxInt)
			if err != nil {
				yield(nil, err)
				return
			}
			if content == nil || content.Lost || content.Clipped {
				continue
			}
			if !yield(dryRunInput(&m, content, now), nil) {
				return
			}
		}
	}
}

// dryRunInput combines a message and its content. An overdue message counts as due now.
func dryRunInput(m *api.Message, content *peer.Content, now time.Time) *api.ProcessRequest {
	h := nats.Header{}
	for name, value := range header.Unpack(string(content.Header)) {
		h.Add(name, value)
	}
	due := m.Due
	if due.Before(now) {
		due = now
	}
	return &api.ProcessRequest{
		Subject: m.Subject,
		ID:      m.ID,
		Tags:    m.Tags,
		Due:     due,
		Content: api.ContentOf(h, content.Body),
	}
}
