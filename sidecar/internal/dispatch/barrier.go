package dispatch

import (
	"slices"
	"time"

	"github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/internal/natsx/blockstore"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// A block that was stored before a message's due time must stop it. The instance checks blocks against
// its mirror of the bucket, which may lag. So it first writes a barrier key to the bucket, and waits
// until the mirror has seen it. The mirror then has every block that was stored before the barrier.
//
// The bucket itself is asked about whatever the mirror cannot rule out. That is everything, if the mirror is
// so far behind that the barrier passes without it. Such a batch waits by itself. See lookups.go.

// lastRoundWaits reports whether a batch waits for its barrier, for a place in a record, or for a slow record.
func (d *Dispatcher) lastRoundWaits() bool {
	return d.batches.count(atBarrier) > 0 || d.batches.count(checked) > 0 || d.waitsForRecord()
}

// canStartBarrier is false whenever selectDue must wait. Otherwise the batches that keep coming from processors
// and probes would start one barrier after another, and no other subject would be selected.
func (d *Dispatcher) canStartBarrier() bool {
	return !d.draining && !d.lastRoundWaits() && d.batches.count(prepared) > 0
}

// startBarrier writes one barrier for all batches that are prepared.
func (d *Dispatcher) startBarrier() {
	if !d.canStartBarrier() {
		return
	}
	d.batches.moveAll(prepared, atBarrier)
	d.barrierStarted = time.Now()
	post := d.partition.Post
	d.shared.Bucket.Barrier(func(brokerTime int64) { post(barrierPassed{brokerTime: brokerTime}) })
}

// checkBlocks checks the batches at the barrier against the mirror, once the barrier has passed.
func (d *Dispatcher) checkBlocks(brokerTime int64) {
	d.times.barrier = time.Since(d.barrierStarted)
	d.sizer.onBarrier(d.barrierStarted, time.Now())
	hasLine := d.partition.Tracker.AnyParked(waitsForLookups, d.shared.Clock.Now(), model.QueueFilter{})
	var checks []blockstore.Check
	for _, b := range d.batches.takeAll(atBarrier) {
		b.barrierTime = d.shared.Clock.Shift(brokerTime)
		possible, needsMirror := possibleBlocks(d.shared.Bucket, b)
		if needsMirror {
			d.putBack(b, waitsForMirror)
			continue
		}
		if len(possible) == 0 {
			d.batches.add(b, checked)
			continue
		}
		s := &suspect{batch: b, possible: possible}
		if !d.lookups.admit(s, hasLine) {
			d.putBack(b, waitsForLookups)
			continue
		}
		d.batches.add(b, confirming)
		checks = append(checks, s.check(brokerTime, d.partition.Post))
	}
	d.shared.Bucket.ConfirmBlocks(d.ctx, checks)
}

// suspect is a batch that the bucket has to be asked about.
type suspect struct {
	batch    *batch
	possible []possibleBlock
	// urgent is set if the batch goes ahead of the others.
	urgent bool
}

// possibleBlock is a message for which the mirror cannot rule out a block of one of these targets.
type possibleBlock struct {
	plan    *plan
	targets []blockkey.Target
}

// possibleBlocks returns the messages of a batch that the bucket has to be asked about. If needsMirror is true,
// the batch cannot be checked until the mirror has caught up.
func possibleBlocks(bucket *cancel.Bucket, b *batch) (possible []possibleBlock, needsMirror bool) {
	for i := range b.messages {
		m := &b.messages[i]
		// A message that may have been sent cannot be stopped any more.
		if m.State != model.Pending || m.MaybeSent || b.plans[i].verdict == model.Found {
			continue
		}
		targets, needsMirror := bucket.MayBlock(m)
		if needsMirror {
			return nil, true
		}
		if len(targets) > 0 {
			possible = append(possible, possibleBlock{plan: &b.plans[i], targets: targets})
		}
	}
	return possible, false
}

// check returns the question for the bucket, whose answer is posted as an event.
func (s *suspect) check(brokerTime int64, post func(Event)) blockstore.Check {
	return blockstore.Check{
		Targets: s.targets(),
		At:      brokerTime,
		Urgent:  s.urgent,
		Done:    func(blocked map[blockkey.Target]bool) { post(blocksConfirmed{suspect: s, blocked: blocked}) },
	}
}

// targets returns each target of the suspect's messages once.
func (s *suspect) targets() []blockkey.Target {
	var targets []blockkey.Target
	seen := map[blockkey.Target]bool{}
	for _, p := range s.possible {
		for _, target := range p.targets {
			if !seen[target] {
				seen[target] = true
				targets = append(targets, target)
			}
		}
	}
	return targets
}

// onBlocksConfirmed changes the plans of the messages that are blocked, and lets their batch go on.
func (d *Dispatcher) onBlocksConfirmed(s *suspect, blocked map[blockkey.Target]bool) {
	d.lookups.end(s)
	// A handover does not wait for lookups, so the last record may have been written already.
	if d.draining {
		return
	}
	for _, p := range s.possible {
		if slices.ContainsFunc(p.targets, func(target blockkey.Target) bool { return blocked[target] }) {
			*p.plan = plan{verdict: model.Block}
		}
	}
	d.batches.move(s.batch, checked)
}
