// Package migrate copies pending messages out of a deployment and into a deployment, for
// "delayer export" and "delayer import". The file format is in internal/wire/transfer.
package migrate

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/remote"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/transfer"
)

// ExportResult counts what an export has written. Exported includes the other counts.
type ExportResult struct {
	Exported int `json:"exported"`
	Series   int `json:"series"`
	// Releasing counts the messages that were already on their way to their targets.
	Releasing int `json:"releasing"`
	// Lost counts the messages whose headers and bodies were on damaged pages.
	Lost int `json:"lost"`
	// File is the path that was written, if it is a regular file. The caller sets it.
	File string `json:"file,omitempty"`
}

func (r *ExportResult) count(message *model.Message, body *codec.Body) {
	r.Exported++
	if message.Series != nil {
		r.Series++
	}
	if message.State == model.Releasing {
		r.Releasing++
	}
	if body.Lost {
		r.Lost++
	}
}

// Exporter reads a selection of a deployment's pending messages. One goroutine calls NewExporter,
// then Estimate if it wants to show progress, and then Run once.
type Exporter struct {
	deployment *remote.Deployment
	selection  api.Selection
	settings   api.SettingsReply
	result     ExportResult
}

// NewExporter asks a running sidecar for the deployment's name and number of partitions.
func NewExporter(ctx context.Context, deployment *remote.Deployment, selection api.Selection) (*Exporter, error) {
	settings, err := deployment.Settings(ctx)
	if err != nil {
		return nil, err
	}
	return &Exporter{deployment: deployment, selection: selection, settings: settings}, nil
}

// Estimate returns about how many messages the export will have, or -1 if that is not known.
func (e *Exporter) Estimate(ctx context.Context) int64 {
	if e.selection != (api.Selection{}) {
		return -1
	}
	status, err := remote.Ask[api.StatusReply](ctx, e.deployment, api.Status, "", struct{}{})
	if err != nil || status.Pending == 0 {
		return -1
	}
	return int64(status.Pending)
}

// Run writes the export, one partition after another, and calls onProgress with the number of
// messages in each page. After an error, the result counts what was written until then.
func (e *Exporter) Run(ctx context.Context, to io.Writer, onProgress func(messages int)) (ExportResult, error) {
	out, err := transfer.NewWriter(to, transfer.FirstFormat, e.settings.Name, time.Now())
	if err != nil {
		return e.result, err
	}
	for partition := range e.settings.Partitions {
		if err := e.writePartition(ctx, out, partition, onProgress); err != nil {
			return e.result, err
		}
	}
	return e.result, out.End()
}

func (e *Exporter) writePartition(ctx context.Context, out *transfer.Writer, partition int, onProgress func(int)) error {
	var seen transfer.SeenIDs
	request := api.ExportRequest{Selection: e.selection, Partition: partition}
	for {
		page, err := e.fetchPage(ctx, request)
		if err != nil {
			return err
		}
		if err := seen.DropRepeats(page); err != nil {
			return err
		}
		if err := out.WritePage(page); err != nil {
			return err
		}
		for i := range page.Messages {
			e.result.count(&page.Messages[i], &page.Bodies[i])
		}
		onProgress(len(page.Messages))
		if page.Next == 0 {
			return nil
		}
		request.From = page.Next
	}
}

func (e *Exporter) fetchPage(ctx context.Context, request api.ExportRequest) (*codec.ExportPage, error) {
	encoded, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	var page *codec.ExportPage
	err = e.deployment.AskWithRetries(ctx, api.Export, encoded, func(reply []byte) error {
		decoded, err := codec.DecodeExportPage(reply)
		if err != nil {
			return fmt.Errorf("the sidecar's reply %w", err)
		}
		page = decoded
		return nil
	})
	return page, err
}
