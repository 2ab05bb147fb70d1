// Package migrate copies pending messages and their controls out of a deployment and into a
// deployment, for "delayer export" and "delayer import". The file format is in internal/wire/transfer.
package migrate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/remote"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/transfer"
)

// maxNamed is how many of the controls that an export leaves out are listed.
const maxNamed = 20

// ExportResult counts what an export has written. Exported includes the other counts of messages.
type ExportResult struct {
	Exported int `json:"exported"`
	Series   int `json:"series"`
	// Releasing counts the messages that were already on their way to their targets.
	Releasing int `json:"releasing"`
	// Lost counts the messages whose headers and bodies were on damaged pages.
	Lost int `json:"lost"`
	// File is the path that was written, if it is a regular file. The caller sets it.
	File string `json:"file,omitempty"`

	Format int `json:"format"`
	// Controls counts the controls in the file.
	Controls transfer.ControlCounts `json:"controls"`
	// ControlsUnknown is set if the sidecar is of the first release, which does not export its controls.
	ControlsUnknown bool `json:"controls_unknown,omitempty"`
	// LeftOut counts the controls that the first format has no lines for, and FirstLeftOut lists some.
	LeftOut      transfer.ControlCounts `json:"left_out,omitzero"`
	FirstLeftOut []api.Control          `json:"first_left_out,omitempty"`
	// ReplyAsCore counts the messages that have the delivery "core" in the first format, in place of "reply".
	ReplyAsCore int `json:"reply_as_core,omitempty"`
	// WithoutTargetHeaders counts the messages whose Delayer-Target- headers the first format leaves out.
	WithoutTargetHeaders int `json:"without_target_headers,omitempty"`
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
	if r.Format == transfer.FirstFormat && header.Mode(message.Mode) == header.Reply {
		r.ReplyAsCore++
	}
	if r.Format == transfer.FirstFormat && hasTargetHeader(body.Header) {
		r.WithoutTargetHeaders++
	}
}

func hasTargetHeader(packed string) bool {
	for name := range header.Unpack(packed) {
		if header.IsForTarget(name) {
			return true
		}
	}
	return false
}

// Exporter reads a selection of a deployment's pending messages. One goroutine calls NewExporter,
// then Estimate if it wants to show progress, and then Run once.
type Exporter struct {
	deployment *remote.Deployment
	selection  api.Selection
	settings   api.SettingsReply
	result     ExportResult
	// askedFormat is the Format of the requests. It is zero for a sidecar of the first release.
	askedFormat int
}

// NewExporter asks a running sidecar for the deployment's name and number of partitions, and whether it
// exports controls. If it does not, the export has the first format, whichever format is given.
func NewExporter(
	ctx context.Context, deployment *remote.Deployment, selection api.Selection, format int,
) (*Exporter, error) {
	settings, err := deployment.Settings(ctx)
	if err != nil {
		return nil, err
	}
	e := &Exporter{deployment: deployment, selection: selection, settings: settings, askedFormat: transfer.CurrentFormat}
	e.result.Format = format

	_, err = e.fetchControls(ctx, api.ExportRequest{Part: api.ProcessorsPart})
	if failure, ok := errors.AsType[*api.Error](err); ok && strings.Contains(failure.Text, `unknown field "format"`) {
		e.askedFormat = 0
		e.result.Format = transfer.FirstFormat
		e.result.ControlsUnknown = true
		return e, nil
	}
	return e, err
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

// Run writes the controls, and then the messages of one partition after another. It calls onProgress
// with the number of messages in each page. After an error, the result counts what was written until then.
func (e *Exporter) Run(ctx context.Context, to io.Writer, onProgress func(messages int)) (ExportResult, error) {
	out, err := transfer.NewWriter(to, e.result.Format, e.settings.Name, time.Now())
	if err != nil {
		return e.result, err
	}
	filter := &transfer.ControlFilter{
		Pattern: cmp.Or(header.Trim(e.selection.Subject), ">"),
		Tag:     header.Trim(e.selection.Tag),
	}
	if filter.Tag != "" && !e.result.ControlsUnknown {
		err = e.writeSpooled(ctx, out, filter, onProgress)
	} else {
		err = e.writeDirectly(ctx, out, filter, onProgress)
	}
	if err != nil {
		return e.result, err
	}
	return e.result, out.End()
}

func (e *Exporter) writeDirectly(
	ctx context.Context, out *transfer.Writer, filter *transfer.ControlFilter, onProgress func(int),
) error {
	if err := e.writeControls(ctx, out, filter); err != nil {
		return err
	}
	return e.eachPage(ctx, func(page *codec.ExportPage) error {
		onProgress(len(page.Messages))
		return e.writePage(out, page)
	})
}

// writeSpooled is for a filter that has to see the messages, although the controls come first in the
// file. The messages wait in a temporary file.
func (e *Exporter) writeSpooled(
	ctx context.Context, out *transfer.Writer, filter *transfer.ControlFilter, onProgress func(int),
) error {
	waiting, err := newSpool()
	if err != nil {
		return err
	}
	defer waiting.remove()
	err = e.eachPage(ctx, func(page *codec.ExportPage) error {
		onProgress(len(page.Messages))
		for i := range page.Messages {
			filter.Note(&page.Messages[i])
		}
		return waiting.add(page)
	})
	if err != nil {
		return err
	}
	if err := e.writeControls(ctx, out, filter); err != nil {
		return err
	}
	return waiting.eachPage(func(page *codec.ExportPage) error { return e.writePage(out, page) })
}

func (e *Exporter) writePage(out *transfer.Writer, page *codec.ExportPage) error {
	if err := out.WritePage(page); err != nil {
		return err
	}
	for i := range page.Messages {
		e.result.count(&page.Messages[i], &page.Bodies[i])
	}
	return nil
}

// eachPage visits the selected messages of every partition.
func (e *Exporter) eachPage(ctx context.Context, visit func(*codec.ExportPage) error) error {
	for partition := range e.settings.Partitions {
		if err := e.eachPageOf(ctx, partition, visit); err != nil {
			return err
		}
	}
	return nil
}

func (e *Exporter) eachPageOf(ctx context.Context, partition int, visit func(*codec.ExportPage) error) error {
	var seen transfer.SeenIDs
	request := api.ExportRequest{Partition: partition}
	for {
		page, err := fetch(ctx, e, request, codec.DecodeExportPage)
		if err != nil {
			return err
		}
		if err := seen.DropRepeats(page); err != nil {
			return err
		}
		if err := visit(page); err != nil || page.Next == 0 {
			return err
		}
		request.From = page.Next
	}
}

// fetch adds the selection and the format to a request, sends it, and decodes the reply.
func fetch[Page any](
	ctx context.Context, e *Exporter, request api.ExportRequest, decode func([]byte) (*Page, error),
) (*Page, error) {
	request.Selection = e.selection
	request.Format = e.askedFormat
	encoded, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	var page *Page
	err = e.deployment.AskWithRetries(ctx, api.Export, encoded, func(reply []byte) error {
		decoded, err := decode(reply)
		if err != nil {
			return fmt.Errorf("the sidecar's reply %w", err)
		}
		page = decoded
		return nil
	})
	return page, err
}
