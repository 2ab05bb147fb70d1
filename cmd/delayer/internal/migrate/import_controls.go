package migrate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/remote"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/transfer"
)

// The values of ImportOptions.Processors.
const (
	// AddProcessors applies the input's processors, but stops the import if other processors run.
	AddProcessors = "add"
	// KeepProcessors leaves the input's processors out.
	KeepProcessors = "keep"
	// ReplaceProcessors applies the input's processors in any case.
	ReplaceProcessors = "replace"
)

// maxPauses limits the different pauses in the input, all of which the result lists.
const maxPauses = 1024

// sendControls imports blocks and holds. It returns what is known about each, even after an error.
func (im *Importer) sendControls(ctx context.Context, batch *transfer.Batch) ([]api.Outcome, error) {
	request, err := json.Marshal(api.ImportControlsRequest{
		Controls: batch.Controls,
		DryRun:   im.options.DryRun,
		Receipt:  batch.Receipt,
	})
	if err == nil {
		err = im.checkTakesControls(ctx)
	}
	if err != nil {
		return outcomeOrUnknown(api.Unknown, err)
	}
	return im.send(ctx, api.ImportControls, request, len(batch.Controls))
}

// checkTakesControls returns an error if the sidecar is of the first release. Such a sidecar answers
// other requests, and nobody listens for this one.
func (im *Importer) checkTakesControls(ctx context.Context) error {
	hasNoResponder := func() bool {
		_, err := remote.Ask[api.ImportReply](ctx, im.deployment, api.ImportControls, "", api.ImportControlsRequest{})
		return errors.Is(err, nats.ErrNoResponders)
	}
	if im.takesControls || !hasNoResponder() {
		im.takesControls = true
		return nil
	}
	// The second look tells a sidecar that has just started from one that lacks the request.
	if _, err := im.deployment.Settings(ctx); err == nil && hasNoResponder() {
		return errors.New("the sidecar is of the first release, and cannot import blocks, holds or skipped runs; " +
			`upgrade it, or import a file from "delayer export --format 1"`)
	}
	return nil
}

// importProcessors returns once every instance runs the file's processors, unless the options say to
// keep the deployment's own.
func (im *Importer) importProcessors(ctx context.Context, file api.File, result *ImportResult) (api.Outcome, error) {
	if im.options.Processors == KeepProcessors {
		result.Processors = ProcessorsLeftOut
		return leftOut, nil
	}
	changes, err := askWithRetries[api.Changes](ctx, im.deployment, api.DiffProcessors, file)
	if err != nil {
		return api.Unknown, errProcessors(err)
	}

	effect, outcome := ProcessorsAdded, api.Imported
	switch {
	case changes.Same:
		effect, outcome = ProcessorsSame, api.StillPending
	case slices.ContainsFunc(changes.Processors, func(c api.Change) bool { return c.Change != api.Added }):
		effect = ProcessorsReplaced
	}
	if effect == ProcessorsReplaced && im.options.Processors != ReplaceProcessors {
		return api.Unknown, fmt.Errorf("this deployment runs other processors than the export's (%s); "+
			"add --processors %s to run the export's, or --processors %s to deliver its messages through these",
			describeChanges(changes), ReplaceProcessors, KeepProcessors)
	}
	// The same processors are applied too. That stores nothing, but waits until every instance runs them,
	// which an interrupted import may not have seen.
	if !im.options.DryRun {
		if _, err := im.deployment.ApplyProcessors(ctx, file, &changes.From); err != nil {
			return api.Unknown, errProcessors(err)
		}
	}
	result.Processors = effect
	return outcome, nil
}

func errProcessors(err error) error {
	return fmt.Errorf("the export's processors do not run here, and only --processors %s imports without them: %w",
		KeepProcessors, err)
}

// describeChanges says what the export's processors would change, as in `"paid" would be removed`.
func describeChanges(changes api.Changes) string {
	var parts []string
	for _, processor := range changes.Processors {
		if processor.Change != api.Reused {
			parts = append(parts, fmt.Sprintf("%q would be %s", processor.Name, processor.Change))
		}
	}
	if changes.Reordered {
		parts = append(parts, "their order would change")
	}
	return strings.Join(parts, ", ")
}

// importPause applies a pause if the options ask for that, and names it in the result either way.
func (im *Importer) importPause(ctx context.Context, pause api.PauseRequest, result *ImportResult) (api.Outcome, error) {
	named := &result.PausesLeftOut
	if im.options.Pauses {
		named = &result.Paused
	}
	if slices.Contains(*named, pause.Subject) {
		return leftOut, nil
	}
	if len(*named) == maxPauses {
		return api.Unknown, fmt.Errorf("the input has more than %d different pauses; remove some", maxPauses)
	}

	outcome := leftOut
	if im.options.Pauses {
		var err error
		outcome, err = im.pause(ctx, pause)
		if err != nil {
			return api.Unknown, err
		}
	}
	*named = append(*named, pause.Subject)
	return outcome, nil
}

func (im *Importer) pause(ctx context.Context, pause api.PauseRequest) (api.Outcome, error) {
	status, err := askWithRetries[api.StatusReply](ctx, im.deployment, api.Status, struct{}{})
	if err != nil {
		return api.Unknown, err
	}
	isInForce := func(paused api.Paused) bool { return paused.Subject == pause.Subject && !paused.Partial }
	if slices.ContainsFunc(status.Paused, isInForce) {
		return api.StillPending, nil
	}
	if !im.options.DryRun {
		_, err = askWithRetries[api.PauseReply](ctx, im.deployment, api.Pause, pause)
	}
	return api.Imported, err
}

// askWithRetries sends a JSON request that is safe to repeat, and decodes the reply.
func askWithRetries[Reply, Request any](
	ctx context.Context, d *remote.Deployment, verb string, request Request,
) (Reply, error) {
	var reply Reply
	encoded, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	err = d.AskWithRetries(ctx, verb, encoded, func(data []byte) error { return json.Unmarshal(data, &reply) })
	return reply, err
}

// outcomeOrUnknown returns the outcome of a batch's first line, as a list.
func outcomeOrUnknown(outcome api.Outcome, err error) ([]api.Outcome, error) {
	if err != nil {
		outcome = api.Unknown
	}
	return []api.Outcome{outcome}, err
}
