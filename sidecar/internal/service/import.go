package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
	"github.com/nats-delayer/delayer/sidecar/internal/request"
)

// A receipt says that a whole batch has been imported. It is stored as a hold on a tag that no
// message has, in the partition of the batch's first message. It lasts longer than the history of
// the messages, so importing the same file much later still adds nothing.
const (
	receiptTagPrefix = "#imported-"
	// receiptLifetime counts from the batch's latest due time.
	receiptLifetime    = 365 * 24 * time.Hour
	maxReceiptLifetime = 100 * receiptLifetime
	maxReceiptBytes    = 64
)

// importer handles import requests. Each request calls it on its own goroutine.
type importer struct {
	conn     *nats.Conn
	names    names.Deployment
	log      *jetstream.Log
	writer   *logWriter
	answers  *peer.Answers
	peers    *peer.Client
	validate *validator
	now      func() time.Time
}

// importItem is one message of an import request.
type importItem struct {
	entry     *nats.Msg
	partition int
	key       peer.ImportKey
	due       time.Time
	// outcome is api.Unknown until something decides it.
	outcome api.Outcome
}

// importBatch imports a batch of messages, and reports an outcome for each of them.
//
// It first asks the partitions which messages they already know, so that a repeated import adds
// nothing to the log. Two imports can still race. The tracker decides that case, because it checks
// each entry again when it applies the entry.
func (im *importer) importBatch(ctx context.Context, _ string, body []byte) ([]byte, error) {
	batch, err := codec.DecodeImportBatch(body)
	if err != nil {
		return nil, request.Invalid(`the request %v; use "delayer import"`, err)
	}
	if len(batch.Messages) == 0 || len(batch.Messages) > api.MaxImported || len(batch.Receipt) > maxReceiptBytes {
		return nil, request.Invalid("send 1 to %d messages, and a receipt of up to %d bytes",
			api.MaxImported, maxReceiptBytes)
	}
	items := make([]importItem, len(batch.Messages))
	for i, m := range batch.Messages {
		items[i], err = im.parseItem(m)
		if err != nil {
			return nil, err
		}
	}
	hasReceipt, err := im.markKnown(ctx, items, batch.Receipt)
	if err != nil {
		return nil, err
	}

	// From here on some messages may be stored, so a failure is reported along with the outcomes.
	failure := im.writeNew(ctx, items, batch.DryRun)
	outcomes := make([]byte, len(items))
	for i := range items {
		outcomes[i] = byte(items[i].outcome)
	}
	isComplete := failure == nil && !slices.Contains(outcomes, byte(api.TooLarge))
	needsReceipt := batch.Receipt != "" && !hasReceipt && !batch.DryRun
	if isComplete && needsReceipt {
		failure = im.writeReceipt(ctx, items, batch.Receipt)
	}
	reply := api.ImportReply{Outcomes: string(outcomes)}
	if failure != nil {
		reply.Failure = request.AsError(failure)
	}
	return request.Encode(reply)
}

// parseItem checks one message of a batch, and builds its entry.
func (im *importer) parseItem(m codec.Import) (importItem, error) {
	h := nats.Header{}
	for name, value := range header.Unpack(m.Header) {
		if header.IsBrokers(name) {
			return importItem{}, request.Invalid("header %s: the log would act on it; remove it", problem.Quote(name))
		}
		h.Add(name, value)
	}
	parsed, refusal := header.Parse(h, true, im.now())
	if refusal != nil {
		return importItem{}, refusal
	}
	if err := im.validate.checkTarget(m.Target); err != nil {
		return importItem{}, err
	}
	// Permission to import must not also allow cancelling or moving messages.
	onlySchedules := parsed.Schedules() && parsed.CancelIDs == nil && parsed.CancelTags == nil
	if parsed.Imported == nil || !onlySchedules {
		return importItem{}, request.Invalid(`a message for %s is not one to import; use "delayer import"`,
			problem.Quote(m.Target))
	}
	key := peer.ImportKey{
		Name: []byte(m.Target + " " + parsed.ID), Scheduled: parsed.Imported.Scheduled, Due: parsed.Due.UnixNano(),
	}
	if parsed.RetryOf != nil {
		key.Attempt = parsed.RetryOf.Attempt
		key.Delivery = parsed.RetryOf.Delivery()
	}
	return importItem{
		entry:     &nats.Msg{Subject: im.names.Publish(m.Target), Header: h, Data: m.Data},
		partition: im.peers.PartitionOf(m.Target),
		key:       key,
		due:       parsed.Due,
		outcome:   api.Unknown,
	}, nil
}

// markKnown sets the outcome of each message that is pending or has ended. It reports whether the
// batch's receipt is already stored.
func (im *importer) markKnown(ctx context.Context, items []importItem, receipt string) (bool, error) {
	byPartition := map[int][]*importItem{}
	for i := range items {
		item := &items[i]
		byPartition[item.partition] = append(byPartition[item.partition], item)
	}
	receiptPartition := items[0].partition
	hasReceipt := false
	var group errgroup.Group
	for partition, share := range byPartition {
		group.Go(func() error {
			found, err := im.markKnownIn(ctx, partition, share, receipt)
			if partition == receiptPartition {
				hasReceipt = found
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return false, err
	}
	if !hasReceipt {
		return false, nil
	}
	// The whole batch was imported before, so a message that nobody knows has left the history since.
	for i := range items {
		if items[i].outcome == api.Unknown {
			items[i].outcome = api.HasEnded
		}
	}
	return true, nil
}

// markKnownIn does the work of markKnown for the items of one partition.
func (im *importer) markKnownIn(ctx context.Context, partition int, items []*importItem, receipt string) (bool, error) {
	query := &peer.KnownQuery{Receipt: receipt}
	for _, item := range items {
		query.Keys = append(query.Keys, item.key)
	}
	report, err := im.peers.Query(ctx, partition, peer.Query{Known: query})
	if err != nil {
		return false, err
	}
	for i, state := range report.Known.States {
		if model.State(state) == model.Pending {
			items[i].outcome = api.StillPending
		} else if state != 0 {
			items[i].outcome = api.HasEnded
		}
	}
	return report.Known.HasReceipt, nil
}

// importResult is what came back for one item: the tracker's answer, or the log's refusal.
type importResult struct {
	item    int
	answer  peer.Answer
	refusal error
}

// writeNew appends the items that have no outcome yet to the log, in order and without waiting for
// each. Then it collects the results, sets the outcomes, and returns the first failure.
func (im *importer) writeNew(ctx context.Context, items []importItem, dryRun bool) error {
	// Each item has at most one result, so no sender ever blocks on this channel.
	results := make(chan importResult, len(items))
	asks := make([]string, len(items))
	for i := range items {
		if items[i].outcome == api.Unknown {
			asks[i] = im.answers.Expect(items[i].entry, func(answer peer.Answer) {
				results <- importResult{item: i, answer: answer}
			})
		}
	}
	defer func() {
		for _, ask := range asks {
			im.answers.Forget(ask)
		}
	}()

	inbox := im.conn.NewInbox() + "."
	acks, err := im.subscribeToRefusals(inbox, asks, results)
	if err != nil {
		return err
	}
	defer func() { _ = acks.Unsubscribe() }() // This fails only on a closed connection.

	published, failure := im.publish(items, inbox, dryRun)
	for range published {
		select {
		case result := <-results:
			outcome, err := im.outcomeOf(result)
			items[result.item].outcome = outcome
			if failure == nil {
				failure = err
			}
		case <-ctx.Done():
			if failure != nil {
				return failure
			}
			return errUnconfirmed
		}
	}
	return failure
}

// subscribeToRefusals listens for the log's acknowledgements, whose subjects are inbox followed by
// an item's number. It passes on only the refusals, because an answer already proves that an entry
// was stored.
func (im *importer) subscribeToRefusals(
	inbox string, asks []string, results chan<- importResult,
) (*nats.Subscription, error) {
	return im.conn.Subscribe(inbox+"*", func(ack *nats.Msg) {
		item, err := strconv.Atoi(strings.TrimPrefix(ack.Subject, inbox))
		if err != nil || item < 0 || item >= len(asks) {
			return
		}
		refusal := refusalIn(ack)
		if refusal == nil {
			return
		}
		wasWaiting := im.answers.Forget(asks[item])
		if wasWaiting {
			results <- importResult{item: item, refusal: refusal}
		}
	})
}

// refusalIn returns the error in JetStream's reply to a publish, or nil if there is none.
func refusalIn(ack *nats.Msg) error {
	if len(ack.Data) == 0 {
		return natsjs.ErrNoStreamResponse
	}
	var body struct {
		Error *natsjs.APIError `json:"error"`
	}
	if json.Unmarshal(ack.Data, &body) == nil && body.Error != nil {
		return body.Error
	}
	return nil
}

// publish sends the entries of the items that have no outcome yet, and returns how many it sent.
// It stops at the first error. A dry run sends nothing, and sets the outcomes instead.
func (im *importer) publish(items []importItem, inbox string, dryRun bool) (int, error) {
	published := 0
	for i := range items {
		item := &items[i]
		if item.outcome != api.Unknown {
			continue
		}
		if item.entry.Size()-len(item.entry.Subject) > im.log.MaxMessageBytes() {
			item.outcome = api.TooLarge
			continue
		}
		if dryRun {
			item.outcome = api.Imported
			continue
		}
		item.entry.Reply = inbox + strconv.Itoa(i)
		if err := im.conn.PublishMsg(item.entry); err != nil {
			return published, err
		}
		published++
	}
	return published, nil
}

// outcomeOf converts a result to an outcome. An error says why the outcome is api.Unknown.
func (im *importer) outcomeOf(r importResult) (api.Outcome, error) {
	stream := im.names.LogStream()
	var apiErr *natsjs.APIError
	switch {
	case api.IsTooLarge(r.refusal):
		return api.TooLarge, nil
	case api.IsFull(r.refusal) && errors.As(r.refusal, &apiErr):
		text := fmt.Sprintf("stream %s is full (%s); raise that limit", stream, apiErr.Description)
		return api.Unknown, &api.Error{Code: api.LogFull, Text: text}
	case r.refusal != nil:
		return api.Unknown, fmt.Errorf("stream %s did not confirm a message: %w", stream, r.refusal)
	case r.answer.Message.State == model.Pending.String():
		return api.Imported, nil
	case r.answer.Message.State == model.Replaced.String():
		// The imported copy gave way to a pending message with the same ID.
		return api.StillPending, nil
	case r.answer.Refusal != "":
		return api.Unknown, problem.New(api.DeadLettered, "a message became a dead letter: %s", r.answer.Refusal)
	}
	return api.HasEnded, nil
}

// writeReceipt stores the receipt for a batch.
func (im *importer) writeReceipt(ctx context.Context, items []importItem, receipt string) error {
	latest := slices.MaxFunc(items, func(a, b importItem) int { return a.due.Compare(b.due) })
	untilDue := max(latest.due.Sub(im.now()), 0)
	lifetime := min(untilDue+receiptLifetime, maxReceiptLifetime)
	return writeReceipt(ctx, im.writer, items[0].partition, receipt, lifetime)
}

func writeReceipt(ctx context.Context, writer *logWriter, partition int, receipt string, lifetime time.Duration) error {
	_, err := writer.writeToPartition(ctx, partition, nats.Header{
		header.CancelTag: {receiptTagPrefix + receipt},
		header.Hold:      {lifetime.String()},
	})
	return err
}

// isReceipt reports whether a hold is a receipt. A receipt is part of the history, and is not exported.
func isReceipt(hold model.Hold) bool {
	return hold.IsTag && hold.Subject == "" && strings.HasPrefix(hold.Text, receiptTagPrefix)
}
