package service

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/natsx/blockstore"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/internal/wire/transfer"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
	"github.com/nats-delayer/delayer/sidecar/internal/request"
	"github.com/nats-delayer/delayer/tracker"
)

const (
	// blockWriters is how many blocks of one request are written at once. Each takes several round trips, and
	// a request's api.MaxImported blocks must be done in its time even if the server is far away.
	blockWriters = 256
	// blockReceiptPartition keeps the receipts for blocks.
	blockReceiptPartition = 0
	// blockEndTolerance is by how much two ends of a block may differ and still count as the same, since
	// a TTL is in whole seconds and counts from the broker's time.
	blockEndTolerance = time.Second
)

// controlImporter handles the requests that import blocks and holds. Each request calls it on its own
// goroutine.
type controlImporter struct {
	peers  *peer.Client
	writer *logWriter
	blocks blockstore.Store
	now    func() time.Time
}

func newControlImporter(c Config, peers *peer.Client, writer *logWriter) *controlImporter {
	return &controlImporter{peers: peers, writer: writer, blocks: blockstore.New(c.JetStream, c.Names), now: writer.now}
}

// controlItem is one control of a request.
type controlItem struct {
	api.Control
	// outcome is api.Unknown until the control is in force, or is known to have ended.
	outcome api.Outcome
}

// importControls puts controls in force, and reports an outcome for each of them. It never shortens a
// block or a hold that is here already.
func (im *controlImporter) importControls(
	ctx context.Context, _ string, r api.ImportControlsRequest,
) (api.ImportReply, error) {
	if len(r.Controls) > api.MaxImported || len(r.Receipt) > maxReceiptBytes {
		return api.ImportReply{}, request.Invalid("send up to %d controls, and a receipt of up to %d bytes",
			api.MaxImported, maxReceiptBytes)
	}
	items := make([]controlItem, len(r.Controls))
	var blocks, holds []*controlItem
	for i, control := range r.Controls {
		if err := transfer.CheckControl(&control); err != nil {
			return api.ImportReply{}, request.Invalid("control %d: %v", i+1, err)
		}
		items[i] = controlItem{Control: control, outcome: api.Unknown}
		switch {
		case control.Block != nil:
			blocks = append(blocks, &items[i])
		case control.AnyHold() == nil:
			return api.ImportReply{}, request.Invalid("control %d: use the request %s or %s for it",
				i+1, api.ApplyProcessors, api.Pause)
		case control.AnyHold().Until.Before(im.now()):
			items[i].outcome = api.HasEnded
		default:
			holds = append(holds, &items[i])
		}
	}

	failure := im.importBlocks(ctx, blocks, r.Receipt, r.DryRun)
	if failure == nil {
		failure = im.importHolds(ctx, holds, r.DryRun)
	}
	outcomes := make([]byte, len(items))
	for i := range items {
		outcomes[i] = byte(items[i].outcome)
	}
	reply := api.ImportReply{Outcomes: string(outcomes)}
	if failure != nil {
		reply.Failure = request.AsError(failure)
	}
	return reply, nil
}

func (im *controlImporter) importBlocks(ctx context.Context, items []*controlItem, receipt string, dryRun bool) error {
	if len(items) == 0 {
		return nil
	}
	report, err := im.peers.Query(ctx, blockReceiptPartition, peer.Query{Known: &peer.KnownQuery{Receipt: receipt}})
	if err != nil {
		return err
	}
	importedBefore := report.Known.HasReceipt

	var group errgroup.Group
	group.SetLimit(blockWriters)
	for _, item := range items {
		group.Go(func() (err error) {
			item.outcome, err = im.importBlock(ctx, item.Block, importedBefore, dryRun)
			return err
		})
	}
	if err := group.Wait(); err != nil || receipt == "" || importedBefore || dryRun {
		return err
	}
	return writeReceipt(ctx, im.writer, blockReceiptPartition, receipt, receiptLifetime)
}

func (im *controlImporter) importBlock(
	ctx context.Context, block *api.ExportedBlock, importedBefore, dryRun bool,
) (api.Outcome, error) {
	var ttl time.Duration
	if !block.Until.IsZero() {
		ttl = block.Until.Sub(im.now())
		if ttl <= 0 {
			return api.HasEnded, nil
		}
	}
	present, found, err := im.blocks.Get(ctx, block.Key)
	if err != nil {
		return api.Unknown, err
	}

	// A value can narrow the ways in which a key is read, and the block that is here must not be narrowed.
	value := block.Bytes()
	isAsWide := found && len(blockkey.Readings(block.Key, present.Value)) >= len(blockkey.Readings(block.Key, value))
	if isAsWide {
		value = present.Value
	}
	lastsAsLong := present.Expires.IsZero() || (ttl > 0 && present.Outlasts(block.Until.Add(-blockEndTolerance)))
	switch {
	case isAsWide && lastsAsLong:
		return api.StillPending, nil
	case importedBefore:
		return api.HasEnded, nil // Someone has removed the block since.
	case dryRun:
		return api.Imported, nil
	}
	if err := im.blocks.Put(ctx, block.Key, value, ttl); err != nil {
		return api.Unknown, err
	}
	return api.Imported, nil
}

// importHolds adds each hold to the partition of its subject, or to every partition if it has none.
func (im *controlImporter) importHolds(ctx context.Context, items []*controlItem, dryRun bool) error {
	shares := make([][]*controlItem, im.peers.PartitionCount)
	for _, item := range items {
		if subject := item.AnyHold().Subject; subject != "" {
			partition := im.peers.PartitionOf(subject)
			shares[partition] = append(shares[partition], item)
			continue
		}
		for partition := range shares {
			shares[partition] = append(shares[partition], item)
		}
	}

	added := make([][]*controlItem, len(shares))
	var group errgroup.Group
	for partition, share := range shares {
		if len(share) > 0 {
			group.Go(func() (err error) {
				added[partition], err = im.addMissingHolds(ctx, partition, share, dryRun)
				return err
			})
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, item := range items {
		item.outcome = api.StillPending
	}
	for _, item := range slices.Concat(added...) {
		item.outcome = api.Imported
	}
	return nil
}

// addMissingHolds adds the holds that a partition lacks, and returns their items. It asks first, so
// that a repeated import adds nothing to the log.
func (im *controlImporter) addMissingHolds(
	ctx context.Context, partition int, items []*controlItem, dryRun bool,
) ([]*controlItem, error) {
	var query peer.Query
	for _, item := range items {
		query.HasHolds = append(query.HasHolds, item.Control)
	}
	report, err := im.peers.Query(ctx, partition, query)
	if err != nil {
		return nil, err
	}
	var missing []*controlItem
	command := &model.AdminCommand{Kind: model.AddHolds}
	for i, has := range report.HasHolds {
		if !has {
			missing = append(missing, items[i])
			command.Holds = append(command.Holds, transfer.HoldOfControl(&items[i].Control))
		}
	}
	if len(missing) == 0 || dryRun {
		return missing, nil
	}

	answer, err := im.writer.writeAdminCommand(ctx, partition, command)
	if err == nil && answer.Refusal != "" {
		err = problem.New(problem.TooManyPending, "%s", answer.Refusal)
	}
	return missing, err
}

func hasHoldsStep(controls []api.Control, report *peer.Report) step {
	return func(t *tracker.Partition) bool {
		report.HasHolds = make([]bool, len(controls))
		for i := range controls {
			report.HasHolds[i] = controls[i].AnyHold() != nil && t.HasHold(transfer.HoldOfControl(&controls[i]))
		}
		return true
	}
}
