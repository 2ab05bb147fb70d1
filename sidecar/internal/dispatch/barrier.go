package dispatch

import (
	"context"

	"github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// A block that was stored before a message's due time must stop it. The instance checks blocks against
// its mirror of the bucket, which may lag. So it first writes a barrier key to the bucket, and waits
// until the mirror has seen it. The mirror then has every block that was stored before the barrier.

// startBarrier writes one barrier for all batches that are prepared.
func (d *Dispatcher) startBarrier() {
	if d.draining || d.batches.count(atBarrier) > 0 || d.batches.count(prepared) == 0 {
		return
	}
	d.batches.moveAll(prepared, atBarrier)
	post := d.partition.Post
	d.shared.Bucket.Barrier(func(brokerTime int64) { post(barrierPassed{brokerTime: brokerTime}) })
}

// checkBlocks checks the batches at the barrier against the mirror, once the barrier has passed.
func (d *Dispatcher) checkBlocks(brokerTime int64) {
	bucket := d.shared.Bucket
	var unconfirmed []possibleBlock
	for _, b := range d.batches.at(atBarrier) {
		b.barrierTime = d.shared.Clock.Shift(brokerTime)
		unconfirmed = append(unconfirmed, planBlocks(bucket, b)...)
	}
	if len(unconfirmed) == 0 {
		d.batches.moveAll(atBarrier, checked)
		return
	}

	// The batches stay at the barrier meanwhile, so nothing else touches their plans.
	ctx, post := d.ctx, d.partition.Post
	d.partition.Go(func() {
		if confirmBlocks(ctx, bucket, unconfirmed, brokerTime) == nil {
			post(blocksConfirmed{})
		}
	})
}

// possibleBlock is a message that one of these keys may block. The mirror had no room to hold them, so
// the server has to be asked.
type possibleBlock struct {
	plan *plan
	keys []string
}

// planBlocks changes the plan of each message that the mirror has a block for. It returns the messages
// that the mirror is unsure of.
func planBlocks(bucket *cancel.Bucket, b *batch) []possibleBlock {
	var unconfirmed []possibleBlock
	for i := range b.messages {
		m := &b.messages[i]
		// A message that may have been sent cannot be stopped any more.
		if m.State != model.Pending || m.MaybeSent {
			continue
		}
		blocked, unsure := bucket.Blocked(m.Subject, m.ID, m.Seq, m.Tags)
		if m.Series != nil && !blocked {
			runBlocked, runUnsure := bucket.Blocked(m.Subject, m.RunID(), m.Seq, nil)
			blocked = runBlocked
			unsure = append(unsure, runUnsure...)
		}

		if blocked {
			b.plans[i] = plan{verdict: model.Block}
		} else if unsure != nil {
			unconfirmed = append(unconfirmed, possibleBlock{plan: &b.plans[i], keys: unsure})
		}
	}
	return unconfirmed
}

// confirmBlocks asks the server once about each key, and changes the plans of the blocked messages.
func confirmBlocks(ctx context.Context, bucket *cancel.Bucket, possible []possibleBlock, brokerTime int64) error {
	answers := map[string]bool{}
	for _, p := range possible {
		for _, key := range p.keys {
			if _, asked := answers[key]; !asked {
				inPlace, err := bucket.ConfirmBlock(ctx, key, brokerTime)
				if err != nil {
					return err
				}
				answers[key] = inPlace
			}
			if answers[key] {
				*p.plan = plan{verdict: model.Block}
			}
		}
	}
	return nil
}
