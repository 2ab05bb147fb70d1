package service

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/tracker"
)

// A receipt is a hold on a tag that no message has. It says that a whole batch was imported, and
// outlasts the history of its messages.
const (
	receiptMark = "#imported-"
	// receiptLife counts from the batch's last due time.
	receiptLife     = 365 * 24 * time.Hour
	maxReceiptLife  = 100 * receiptLife
	maxReceiptBytes = 64
)

// arrival is a message to import.
type arrival struct {
	entry     *nats.Msg
	partition int
	key       importKey
	due       time.Time
	outcome   api.Outcome
}

// importKey's name is the subject, a space and the ID. As a string, JSON could take six bytes for one.
type importKey struct {
	Name      []byte `json:"n"`
	Scheduled int64  `json:"t"`
}

type knownQuery struct {
	Keys    []importKey `json:"keys"`
	Receipt string      `json:"receipt"`
}

type known struct {
	// States has a tracker.State for each key.
	States     []byte `json:"states"`
	HasReceipt bool   `json:"has_receipt"`
}

func (q *knownQuery) into(r *report) func(*tracker.Tracker) bool {
	const step = 512
	r.Known = &known{}
	return func(t *tracker.Tracker) bool {
		if t.AwaitsPast() {
			return false
		}
		left := q.Keys[len(r.Known.States):]
		for _, key := range left[:min(step, len(left))] {
			subject, id, _ := bytes.Cut(key.Name, []byte(" "))
			r.Known.States = append(r.Known.States, byte(t.Knows(string(subject), string(id), key.Scheduled)))
		}
		r.Known.HasReceipt = q.Receipt != "" && t.HoldsTag(receiptMark+q.Receipt)
		return len(left) <= step
	}
}

// importBatch asks first what is known, so that a repeat puts nothing in the log. The tracker checks
// each entry again in its turn, which settles a race.
func (s *Service) importBatch(ctx context.Context, _ string, body []byte) ([]byte, error) {
	batch, err := codec.DecodeImports(body)
	if err != nil {
		return nil, badRequest(`the request %v; use "delayer import"`, err)
	}
	if len(batch.Messages) == 0 || len(batch.Messages) > api.MaxImported || len(batch.Receipt) > maxReceiptBytes {
		return nil, badRequest("send 1 to %d messages, and a receipt of up to %d bytes", api.MaxImported, maxReceiptBytes)
	}
	arrivals := make([]arrival, len(batch.Messages))
	for i, m := range batch.Messages {
		if arrivals[i], err = s.arrivalOf(m); err != nil {
			return nil, err
		}
	}
	hasReceipt, err := s.sift(ctx, arrivals, batch.Receipt)
	if err != nil {
		return nil, err
	}
	err = s.storeAll(ctx, arrivals, batch.DryRun)
	outcomes := make([]byte, len(arrivals))
	for i := range arrivals {
		outcomes[i] = byte(arrivals[i].outcome)
	}
	if err == nil && !batch.DryRun && !hasReceipt && batch.Receipt != "" && !slices.Contains(outcomes, byte(api.TooLarge)) {
		err = s.storeReceipt(ctx, arrivals, batch.Receipt)
	}
	reply := api.ImportReply{Outcomes: string(outcomes)}
	if err != nil {
		reply.Failure = asError(err)
	}
	return encode(reply, nil)
}

func (s *Service) arrivalOf(m codec.Import) (arrival, error) {
	h := nats.Header{}
	for name, value := range header.Unpack(m.Header) {
		if header.IsBrokers(name) {
			return arrival{}, badRequest("header %s: the log would act on it; remove it", problem.Quote(name))
		}
		h.Add(name, value)
	}
	c, refusal := header.Parse(h, true, s.now())
	if refusal := cmp.Or(refusal, s.Names.CheckAllowed(m.Target, s.Settings.AllowTargets), s.checkCaptured(m.Target)); refusal != nil {
		return arrival{}, refusal
	}
	// Leave to import is not leave to cancel or move.
	if c.Imported == nil || !c.Schedules() || c.CancelIDs != nil || c.CancelTags != nil {
		return arrival{}, badRequest(`a message for %s is not one to import; use "delayer import"`, problem.Quote(m.Target))
	}
	return arrival{
		entry:     &nats.Msg{Subject: s.Names.Publish(m.Target), Header: h, Data: m.Data},
		partition: s.partitionOf(m.Target),
		key:       importKey{[]byte(m.Target + " " + c.ID), c.Imported.Scheduled}, due: c.Due, outcome: api.Unknown,
	}, nil
}

// sift gives its outcome to each message that is here, or has been. The first one's partition keeps the receipt.
func (s *Service) sift(ctx context.Context, arrivals []arrival, receipt string) (hasReceipt bool, _ error) {
	shares := map[int][]*arrival{}
	for i := range arrivals {
		shares[arrivals[i].partition] = append(shares[arrivals[i].partition], &arrivals[i])
	}
	var group errgroup.Group
	for partition, share := range shares {
		group.Go(func() error {
			q := &knownQuery{Receipt: receipt}
			for _, a := range share {
				q.Keys = append(q.Keys, a.key)
			}
			r, err := s.ask(ctx, partition, query{Known: q})
			if err != nil {
				return err
			}
			for i, state := range r.Known.States {
				if tracker.State(state) == tracker.Pending {
					share[i].outcome = api.StillPending
				} else if state != 0 {
					share[i].outcome = api.HasEnded
				}
			}
			if partition == arrivals[0].partition {
				hasReceipt = r.Known.HasReceipt
			}
			return nil
		})
	}
	err := group.Wait()
	for i := range arrivals {
		if hasReceipt && arrivals[i].outcome == api.Unknown {
			arrivals[i].outcome = api.HasEnded
		}
	}
	return hasReceipt, err
}

func (s *Service) storeReceipt(ctx context.Context, arrivals []arrival, receipt string) error {
	last := slices.MaxFunc(arrivals, func(a, b arrival) int { return a.due.Compare(b.due) }).due
	life := min(max(last.Sub(s.now()), 0)+receiptLife, maxReceiptLife)
	_, err := s.submit(ctx, &nats.Msg{Subject: s.Log.EverySubject(arrivals[0].partition), Header: nats.Header{
		header.CancelTag: {receiptMark + receipt}, header.Hold: {life.String()},
	}})
	return err
}
