package dispatch

import (
	"context"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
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
	d.barrierStarted = time.Now()
	post := d.partition.Post
	d.shared.Bucket.Barrier(func(brokerTime int64) { post(barrierPassed{brokerTime: brokerTime}) })
}

// checkBlocks checks the batches at the barrier against the mirror, once the barrier has passed.
func (d *Dispatcher) checkBlocks(brokerTime int64) {
	d.sizer.onBarrier(d.barrierStarted, time.Now())
	bucket := d.shared.Bucket
	var unconfirmed []possibleBlock
	for _, b := range d.batches.at(atBarrier) {
		b.barrierTime = d.shared.Clock.Shift(brokerTime)
		unconfirmed = append(unconfirmed, possibleBlocks(bucket, b)...)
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

// possibleBlock is a message for which the mirror cannot rule out a block of one of these targets.
type possibleBlock struct {
	plan    *plan
	targets []blockkey.Target
}

// possibleBlocks returns the messages of a batch that the bucket has to be asked about.
func possibleBlocks(bucket *cancel.Bucket, b *batch) []possibleBlock {
	var possible []possibleBlock
	for i := range b.messages {
		m := &b.messages[i]
		// A message that may have been sent cannot be stopped any more.
		if m.State != model.Pending || m.MaybeSent || b.plans[i].verdict == model.Found {
			continue
		}
		if targets := bucket.MayBlock(m); len(targets) > 0 {
			possible = append(possible, possibleBlock{plan: &b.plans[i], targets: targets})
		}
	}
	return possible
}

// confirmBlocks asks the bucket, and changes the plans of the messages that are blocked.
func confirmBlocks(ctx context.Context, bucket *cancel.Bucket, possible []possibleBlock, brokerTime int64) error {
	var targets []blockkey.Target
	for _, p := range possible {
		targets = append(targets, p.targets...)
	}
	blocked, err := bucket.ConfirmBlocks(ctx, targets, brokerTime)
	if err != nil {
		return err
	}
	for _, p := range possible {
		if slices.ContainsFunc(p.targets, func(target blockkey.Target) bool { return blocked[target] }) {
			*p.plan = plan{verdict: model.Block}
		}
	}
	return nil
}
