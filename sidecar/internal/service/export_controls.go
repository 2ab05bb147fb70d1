package service

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/natsx/blockstore"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/internal/wire/transfer"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
	"github.com/nats-delayer/delayer/sidecar/internal/request"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/tracker"
)

const (
	// exportPageControls is the most blocks or holds that are read for one reply.
	exportPageControls = 1024
	// maxNameJSONBytes is the most that an ID or a subject, and what goes with it, takes in JSON.
	maxNameJSONBytes = 4096
)

// controlExporter reads the controls that belong to no partition, for an export. Each request calls it
// on its own goroutine.
type controlExporter struct {
	peers         *peer.Client
	leaders       *leaders
	store         blockstore.Store
	versions      *swap.VersionStore
	maxReplyBytes func() int
}

func (e *controlExporter) page(ctx context.Context, part api.ExportPart, after string) (api.ControlsPage, error) {
	switch part {
	case api.ProcessorsPart:
		return e.processors(ctx)
	case api.PausesPart:
		return e.pauses(ctx)
	case api.BlocksPart:
		return e.blocks(ctx, after)
	default:
		return api.ControlsPage{}, request.Invalid(`part %s: there is no such part; use "delayer export"`,
			problem.Quote(string(part)))
	}
}

func (e *controlExporter) processors(ctx context.Context) (api.ControlsPage, error) {
	newest, err := e.versions.Newest(ctx)
	if err != nil {
		return api.ControlsPage{}, err
	}
	// A version that cannot be parsed travels too, so that an import does not quietly go without it.
	if file, err := newest.File(); err == nil && len(file.Processors) == 0 {
		return api.ControlsPage{}, nil
	}
	processors := &api.File{Name: newest.Name, Text: newest.Text}
	return api.ControlsPage{Controls: []api.Control{{Processors: processors}}}, nil
}

func (e *controlExporter) pauses(ctx context.Context) (api.ControlsPage, error) {
	reports, err := e.peers.QueryAll(ctx, peer.Query{Pauses: true})
	if err != nil {
		return api.ControlsPage{}, err
	}
	var byPartition [][]peer.Pause
	for _, report := range reports {
		byPartition = append(byPartition, report.Pauses)
	}
	var page api.ControlsPage
	for _, paused := range mergePauses(byPartition) {
		page.Controls = append(page.Controls, api.Control{Pause: &api.PauseRequest{Subject: paused.Subject}})
	}
	return page, nil
}

// blocks returns a page of blocks. Its cursor is a sequence in the bucket.
func (e *controlExporter) blocks(ctx context.Context, after string) (api.ControlsPage, error) {
	seq, err := strconv.ParseUint(after, 10, 64)
	if err != nil && after != "" {
		return api.ControlsPage{}, errBadCursor(after)
	}
	if err := e.leaders.confirmBucket(ctx); err != nil {
		return api.ControlsPage{}, err
	}
	stored, next, err := e.store.List(ctx, seq, exportPageControls)
	if err != nil {
		return api.ControlsPage{}, err
	}
	controls := make([]api.Control, len(stored))
	for i := range stored {
		controls[i].Block = exportedBlock(&stored[i])
	}
	if err := e.renameDefaultIDs(ctx, controls); err != nil {
		return api.ControlsPage{}, err
	}

	builder := newPageBuilder(e.maxReplyBytes())
	for i, control := range controls {
		// An import refuses a key that can match no message, so such a key is left out.
		travels := control.Block != nil && transfer.CheckControl(&control) == nil
		if travels && !builder.add(control) {
			next = stored[i].Seq - 1
			break
		}
	}
	if next != 0 {
		builder.page.Next = strconv.FormatUint(next, 10)
	}
	return builder.page, nil
}

func exportedBlock(stored *blockstore.Block) *api.ExportedBlock {
	value := api.ContentOf(nil, stored.Value)
	return &api.ExportedBlock{Key: stored.Key, Value: value.Body, ValueBase64: value.BodyBase64, Until: stored.Expires}
}

// renameDefaultIDs makes each block on a default ID name the ID that its message has in an export. If
// there is no such message, it sets the block to nil.
func (e *controlExporter) renameDefaultIDs(ctx context.Context, controls []api.Control) error {
	type rename struct {
		control *api.Control
		target  blockkey.Target
	}
	byPartition := map[int][]rename{}
	for i := range controls {
		if target, isDefault := transfer.DefaultIDOf(controls[i].Block); isDefault {
			partition := e.peers.PartitionOf(target.Subject)
			byPartition[partition] = append(byPartition[partition], rename{control: &controls[i], target: target})
		}
	}

	perQuery := max(e.maxReplyBytes()/maxNameJSONBytes, 1)
	for partition, renames := range byPartition {
		for chunk := range slices.Chunk(renames, perQuery) {
			var query peer.Query
			for _, r := range chunk {
				query.ExportedIDs = append(query.ExportedIDs, peer.GetQuery{Target: r.target.Subject, ID: r.target.ID})
			}
			report, err := e.peers.Query(ctx, partition, query)
			if err != nil {
				return err
			}
			for i, id := range report.ExportedIDs {
				chunk[i].control.Block = renamedBlock(chunk[i].control.Block, chunk[i].target.Subject, id)
			}
		}
	}
	return nil
}

func renamedBlock(block *api.ExportedBlock, subject, id string) *api.ExportedBlock {
	if id == "" {
		return nil
	}
	key := blockkey.Target{Subject: subject, ID: id}.Key()
	return &api.ExportedBlock{Key: key, Value: blockkey.ExactValue, Until: block.Until}
}

func exportedIDsStep(queries []peer.GetQuery, report *peer.Report) step {
	return func(t *tracker.Partition) bool {
		report.ExportedIDs = make([]string, len(queries))
		for i, q := range queries {
			// An error gives a sequence that no message has.
			seq, _ := strconv.ParseUint(strings.TrimPrefix(q.ID, model.DefaultIDPrefix), 10, 64)
			// A retry keeps the default ID of its first attempt.
			if retry, _ := t.Get(q.Target, q.ID); retry.RetryOf != nil {
				seq = retry.Seq
			}
			if message, found := t.Exportable(seq); found && message.Subject == q.Target {
				report.ExportedIDs[i] = message.PortableID()
			}
		}
		return true
	}
}

// exportHolds reads a page of holds from a partition that this instance follows. Its cursor is the JSON
// of the last hold that was read.
func (l *localPartitions) exportHolds(ctx context.Context, number int, partition Partition, after string) ([]byte, error) {
	var last model.Hold
	if after != "" && json.Unmarshal([]byte(after), &last) != nil {
		return nil, errBadCursor(after)
	}
	var holds []model.Hold
	err := l.inspect(ctx, number, partition, "", func(t *tracker.Partition) bool {
		for hold := range t.HoldsAfter(last) {
			holds = append(holds, hold)
			if len(holds) == exportPageControls {
				break
			}
		}
		return true
	})
	if err != nil {
		return nil, err
	}

	now := l.now().UnixNano()
	hasMore := len(holds) == exportPageControls
	builder := newPageBuilder(l.maxReplyBytes())
	for _, hold := range holds {
		control, travels := transfer.ControlOfHold(hold)
		// An idle partition keeps its expired holds until the next entry or record.
		travels = travels && hold.Until >= now && !isReceipt(hold)
		if travels && !builder.add(control) {
			hasMore = true
			break
		}
		last = hold
	}
	if hasMore {
		cursor, err := request.Encode(last)
		if err != nil {
			return nil, err
		}
		builder.page.Next = string(cursor)
	}
	return request.Encode(builder.page)
}

func errBadCursor(after string) error {
	return request.Invalid(`after %s: give the "next" of the previous page`, problem.Quote(after))
}

// pageBuilder collects controls for as long as they fit in one reply.
type pageBuilder struct {
	page api.ControlsPage
	room int
}

func newPageBuilder(maxReplyBytes int) *pageBuilder {
	// The other half is left for the cursor.
	return &pageBuilder{room: min(maxReplyBytes, exportPageBytes) / 2}
}

// add adds a control, unless the page is full. The first control always fits.
func (b *pageBuilder) add(control api.Control) (added bool) {
	encoded, _ := request.Encode(control) // This cannot fail for strings and for times that fit in an int64.
	b.room -= len(encoded) + 1
	if b.room < 0 && len(b.page.Controls) > 0 {
		return false
	}
	b.page.Controls = append(b.page.Controls, control)
	return true
}
