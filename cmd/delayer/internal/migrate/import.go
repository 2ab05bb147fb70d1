package migrate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/remote"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/internal/wire/transfer"
)

// maxBadLines is the number of bad lines at which an import gives up on its input.
const maxBadLines = 1000

// ImportOptions are the flags of an import.
type ImportOptions struct {
	// DryRun checks and counts the lines, and changes nothing.
	DryRun bool
	// Again also imports the messages that have already ended in this deployment.
	Again bool
	// Pauses applies the pauses in the input, which are otherwise left out.
	Pauses bool
	// Processors says what to do with the processors in the input: AddProcessors, KeepProcessors or
	// ReplaceProcessors.
	Processors string
}

// Importer schedules the lines of a file in a deployment. Call NewImporter, and then Run.
type Importer struct {
	deployment *remote.Deployment
	rules      transfer.Rules
	options    ImportOptions
	// takesControls is set once the sidecar is known to import controls.
	takesControls bool
}

// NewImporter asks a running sidecar which targets the deployment accepts.
func NewImporter(ctx context.Context, deployment *remote.Deployment, options ImportOptions) (*Importer, error) {
	settings, err := deployment.Settings(ctx)
	if err != nil {
		return nil, err
	}
	running, err := names.New(settings.Name, settings.Prefix)
	if err != nil {
		return nil, err
	}
	rules := transfer.Rules{
		MaxPayload: int(deployment.Conn.MaxPayload()),
		Allowed:    func(target string) *problem.Error { return checkTarget(running, &settings, target) },
	}
	if options.Again {
		rules.Again = time.Now()
	}
	return &Importer{deployment: deployment, rules: rules, options: options}, nil
}

// checkTarget refuses a target that the deployment does not allow or does not capture.
func checkTarget(deployment names.Deployment, settings *api.SettingsReply, target string) *problem.Error {
	if refusal := deployment.CheckAllowed(target, settings.AllowTargets); refusal != nil {
		return refusal
	}
	if names.MatchAny(settings.Subjects, target) {
		return nil
	}
	return problem.New(problem.BadTarget,
		"target %s: this deployment captures only %s; import the line into the deployment that captures its target",
		problem.Quote(target), strings.Join(settings.Subjects, ", "))
}

// Run imports the lines. It sends one batch at a time, which keeps the messages in the order of
// their lines, and puts each control in force before any later message arrives. It reads the next batch
// meanwhile. After an error, the result says where it stopped.
func (im *Importer) Run(ctx context.Context, from io.Reader) (ImportResult, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	reader := transfer.NewReader(from, im.rules)
	batches := make(chan *transfer.Batch)
	// Run does not wait for this goroutine, which may be blocked in a read from standard input.
	go readBatches(ctx, reader, batches)

	result := ImportResult{DryRun: im.options.DryRun, Bad: []transfer.Bad{}}
	nextLine := 1
	for {
		var batch *transfer.Batch
		select {
		case batch = <-batches:
		case <-ctx.Done():
			result.stopAt(nextLine)
			return result, ctx.Err()
		}
		err := im.importBatch(ctx, batch, &result)
		nextLine = batch.LastLine + 1

		switch {
		case err != nil:
			// The failure to send is the reason to stop, whatever else is wrong with the input.
		case errors.Is(batch.Err, io.EOF):
			result.Flaws = reader.Flaws
			return result, nil
		case batch.Err != nil:
			err = batch.Err
		case len(result.Bad) >= maxBadLines:
			err = fmt.Errorf("gave up after %d bad lines", len(result.Bad))
		}
		if err != nil {
			result.stopAt(nextLine)
			return result, err
		}
	}
}

func readBatches(ctx context.Context, reader *transfer.Reader, batches chan<- *transfer.Batch) {
	for batch := range reader.Batches() {
		select {
		case batches <- batch:
		case <-ctx.Done():
			return
		}
	}
}

// importBatch imports a batch, and adds what is known about each line to the result, even after an error.
func (im *Importer) importBatch(ctx context.Context, batch *transfer.Batch, result *ImportResult) error {
	var outcomes []api.Outcome
	var err error
	switch {
	case len(batch.Controls) == 0:
		outcomes, err = im.sendMessages(ctx, batch)
	case batch.Controls[0].Processors != nil:
		outcomes, err = outcomeOrUnknown(im.importProcessors(ctx, *batch.Controls[0].Processors, result))
	case batch.Controls[0].Pause != nil:
		outcomes, err = outcomeOrUnknown(im.importPause(ctx, *batch.Controls[0].Pause, result))
	default:
		outcomes, err = im.sendControls(ctx, batch)
	}
	result.add(batch, outcomes)
	return err
}

// sendMessages returns what is known about each message, even after an error.
func (im *Importer) sendMessages(ctx context.Context, batch *transfer.Batch) ([]api.Outcome, error) {
	if len(batch.Messages) == 0 {
		return nil, nil
	}
	request := codec.EncodeImportBatch(&codec.ImportBatch{
		DryRun:   im.options.DryRun,
		Receipt:  batch.Receipt,
		Messages: batch.Messages,
	})
	return im.send(ctx, api.Import, request, len(batch.Messages))
}

// send sends a request that imports a number of lines, and returns their outcomes.
func (im *Importer) send(ctx context.Context, verb string, request []byte, lines int) ([]api.Outcome, error) {
	outcomes := slices.Repeat([]api.Outcome{api.Unknown}, lines)
	err := im.deployment.AskWithRetries(ctx, verb, request, func(reply []byte) error {
		return mergeOutcomes(outcomes, reply)
	})
	return outcomes, err
}

// mergeOutcomes fills in the unknown outcomes from a reply, and returns the reply's failure. It
// keeps the outcomes that are already known, because a second try reports the messages that the
// first try imported as pending.
func mergeOutcomes(outcomes []api.Outcome, encodedReply []byte) error {
	var reply api.ImportReply
	if err := json.Unmarshal(encodedReply, &reply); err != nil || len(reply.Outcomes) != len(outcomes) {
		return errors.New("cannot read the sidecar's reply; use the same version for the command and the sidecar")
	}
	for i, outcome := range outcomes {
		if outcome == api.Unknown {
			outcomes[i] = api.Outcome(reply.Outcomes[i])
		}
	}
	if reply.Failure == nil {
		return nil
	}
	// The status is not in the JSON. This one stops the retries, which would not make room.
	if reply.Failure.Code == problem.TooManyPending {
		reply.Failure.Status = api.BadRequest
	}
	return reply.Failure
}
