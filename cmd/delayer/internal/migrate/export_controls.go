package migrate

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/transfer"
)

const (
	// maxControls limits the blocks, and the holds of one partition, so that an export ends even if new
	// ones arrive faster than it can write them.
	maxControls = 20_000_000
	// sameHoldWithin is by how much the ends of one hold on every subject may differ between partitions.
	sameHoldWithin = time.Minute
)

// writeControls writes the controls that the filter keeps. The processors come first, so that an import
// which refuses them has changed nothing.
func (e *Exporter) writeControls(ctx context.Context, out *transfer.Writer, filter *transfer.ControlFilter) error {
	if e.result.ControlsUnknown {
		return nil
	}
	requests := []api.ExportRequest{{Part: api.ProcessorsPart}, {Part: api.PausesPart}, {Part: api.BlocksPart}}
	for partition := range e.settings.Partitions {
		requests = append(requests, api.ExportRequest{Part: api.HoldsPart, Partition: partition})
	}
	everywhere := holdsOnEverySubject{}
	for _, request := range requests {
		err := e.eachControl(ctx, request, func(control *api.Control) error {
			if !filter.Keeps(control) {
				return nil
			}
			if control.Hold != nil && control.Hold.Subject == "" {
				everywhere.add(control.Hold)
				return nil
			}
			return e.writeControl(out, control)
		})
		if err != nil {
			return err
		}
	}
	for _, tag := range slices.Sorted(maps.Keys(everywhere)) {
		hold := &api.ExportedHold{Tag: tag, Until: everywhere[tag]}
		if err := e.writeControl(out, &api.Control{Hold: hold}); err != nil {
			return err
		}
	}
	return nil
}

func (e *Exporter) writeControl(out *transfer.Writer, control *api.Control) error {
	if e.result.Format != transfer.FirstFormat {
		e.result.Controls.Add(control)
		return out.WriteControl(control)
	}
	e.result.LeftOut.Add(control)
	if len(e.result.FirstLeftOut) < maxNamed {
		e.result.FirstLeftOut = append(e.result.FirstLeftOut, *control)
	}
	return nil
}

// eachControl visits the controls on all pages of one part.
func (e *Exporter) eachControl(ctx context.Context, request api.ExportRequest, visit func(*api.Control) error) error {
	for read := 0; read <= maxControls; {
		page, err := e.fetchControls(ctx, request)
		if err != nil {
			return err
		}
		for i := range page.Controls {
			if err := visit(&page.Controls[i]); err != nil {
				return err
			}
		}
		if page.Next == "" {
			return nil
		}
		request.After = page.Next
		read += len(page.Controls)
	}
	return fmt.Errorf("more than %d %s were read, so the export may never end; stop whatever adds them",
		maxControls, request.Part)
}

func (e *Exporter) fetchControls(ctx context.Context, request api.ExportRequest) (*api.ControlsPage, error) {
	return fetch(ctx, e, request, func(reply []byte) (*api.ControlsPage, error) {
		var page api.ControlsPage
		if err := json.Unmarshal(reply, &page); err != nil {
			return nil, fmt.Errorf("is not a page of %s: %w", request.Part, err)
		}
		return &page, nil
	})
}

// holdsOnEverySubject has the end of each such hold, by its tag. Every partition has a copy of the hold,
// which it counts from its own entry.
type holdsOnEverySubject map[string]time.Time

// add notes one copy. Of ends that are about the same it keeps the earliest, up to which the hold is in
// force on all subjects. A much later end is that of a newer hold, which has not reached every partition.
func (ends holdsOnEverySubject) add(hold *api.ExportedHold) {
	later := hold.Until.Sub(ends[hold.Tag])
	if later > sameHoldWithin || later < 0 && later >= -sameHoldWithin {
		ends[hold.Tag] = hold.Until
	}
}
