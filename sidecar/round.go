package sidecar

import (
	"context"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/tracker"
)

const (
	batchMessages = 512
	batchBytes    = 1 << 20
	// maxPreparing bounds the lanes that wait for a processor or a lookup.
	maxPreparing = 1024
	// What one record may hold. itemBytes is the most that an item takes, but for its fault.
	maxRecordReleases = 2 * batchMessages
	maxRecordResolves = 512
	itemBytes         = 32
)

// dispatcher runs the rounds of one epoch, on the partition's goroutine. A run of one lane's
// messages goes through
//
//	take → prepare → barrier → release record → read back → send → settle record
//
// and its lane is busy until the read-back. Different lanes can be at different stages.
type dispatcher struct {
	*partition
	epoch uint64
	// ctx ends with the epoch.
	ctx     context.Context
	abandon context.CancelFunc

	busy      map[string]bool
	preparing int
	prepared  []*run // waiting for the next barrier
	atBarrier bool
	cleared   []*run // waiting for the next record
	written   *written
	// notBefore holds off the next round while the log's clock is behind the bucket's.
	notBefore int64

	outbox
}

// run is a tracker.Run and what the round has found out about it.
type run struct {
	tracker.Run
	chain   *swap.Chain
	plans   []plan
	barrier int64
}

// written is what the record in flight holds.
type written struct {
	runs    []*run
	settles int
}

func newDispatcher(ctx context.Context, p *partition, epoch uint64) *dispatcher {
	d := &dispatcher{partition: p, epoch: epoch, busy: map[string]bool{}, outbox: newOutbox()}
	d.ctx, d.abandon = context.WithCancel(ctx)
	return d
}

// step moves every run as far as it can go, and returns when to be called again at the latest.
func (d *dispatcher) step() (wake int64) {
	wake = d.take()
	d.passBarrier()
	wake = min(wake, d.writeRecord())
	// Last, so that the next round is under way while this one is published.
	d.sendReleased()
	return wake
}

func (d *dispatcher) take() (wake int64) {
	if d.draining || d.atBarrier || len(d.cleared) > 0 || d.preparing >= maxPreparing {
		return tracker.Never
	}
	now, started := d.clock.now(), time.Now()
	if full, until := d.windowFull(started); full {
		return now + int64(until)
	}
	isBusy := func(lane string) bool { return d.busy[lane] || d.heldUp(lane, started) }
	if next := max(d.tracker.NextTurn(isBusy), d.notBefore); next > now {
		return next
	}
	chain := d.config.Processors.Chain()
	for _, due := range d.tracker.Due(now, batchMessages, batchBytes, isBusy) {
		d.busy[due.Lane] = true
		d.prepare(&run{Run: due, chain: chain})
	}
	if len(d.prepared) > 0 {
		return tracker.Never // the barrier's return calls again
	}
	return now
}

func (d *dispatcher) passBarrier() {
	if d.draining || d.atBarrier || len(d.prepared) == 0 {
		return
	}
	runs := d.prepared
	d.prepared, d.atBarrier = nil, true
	d.bucket.Barrier(func(brokerTime int64) {
		d.mail.Put(func() {
			for _, r := range runs {
				r.barrier = d.clock.warp.Shift(brokerTime)
				d.checkBlocks(r)
			}
			d.cleared, d.atBarrier = append(d.cleared, runs...), false
		})
	})
}

func (d *dispatcher) checkBlocks(r *run) {
	for i := range r.Messages {
		// What may have been sent is past stopping.
		if m := &r.Messages[i]; m.State == tracker.Pending && !m.MaybeSent && d.bucket.Blocked(m.Subject, m.ID, m.Seq, m.Tags) {
			r.plans[i] = plan{verdict: tracker.Block}
		}
	}
}

// writeRecord puts the settles and releases that are waiting into one record, as far as they fit.
// Settles wait a little for a release to ride with. It returns when that wait is over.
func (d *dispatcher) writeRecord() (wake int64) {
	if d.written != nil {
		return tracker.Never
	}
	if len(d.cleared) == 0 && !d.tracker.WantsRecord() {
		if len(d.unsettled) == 0 {
			return tracker.Never
		}
		if d.clock.now() < d.settleBy {
			return d.settleBy
		}
	}
	room := d.log.MaxRecordBytes()
	fits := func(fault *tracker.Fault) bool {
		if room -= itemBytes; fault != nil {
			room -= len(fault.Code) + len(fault.Text)
		}
		return room >= 0
	}
	record := &tracker.Record{Epoch: d.epoch, Resolves: d.tracker.Unpinned(min(maxRecordResolves, room/itemBytes/2))}
	room -= len(record.Resolves) * itemBytes
	for _, s := range d.unsettled {
		if !fits(s.Fault) {
			break
		}
		record.Settles = append(record.Settles, s.Settle)
	}
	runs := d.nextRuns()
	for _, r := range runs {
		record.Barrier, record.Processors = runs[0].barrier, r.chain.Version()
		for i, p := range r.plans {
			if fits(p.fault) {
				record.Releases = append(record.Releases, tracker.Release{Seq: r.Messages[i].Seq, Verdict: p.verdict, Fault: p.fault})
			}
		}
	}
	if len(record.Resolves)+len(record.Settles)+len(runs) > 0 {
		d.written = &written{runs: runs, settles: len(record.Settles)}
		d.append(record)
	}
	return tracker.Never
}

// nextRuns takes cleared runs that share a barrier and a version of the processors.
func (d *dispatcher) nextRuns() []*run {
	count, messages := 0, 0
	for _, r := range d.cleared {
		if first := d.cleared[0]; messages >= maxRecordReleases || r.barrier != first.barrier || r.chain != first.chain {
			break
		}
		count, messages = count+1, messages+len(r.Messages)
	}
	runs := slices.Clone(d.cleared[:count])
	d.cleared = slices.Delete(d.cleared, 0, count)
	return runs
}

// onRecord takes the read-back. Only what the tracker released on applying it may be sent.
func (d *dispatcher) onRecord(ours bool, released []tracker.Message) {
	w := d.written
	if w == nil {
		return
	}
	d.written = nil
	if ours {
		d.markSettled(w.settles)
	}
	d.queueReleased(w.runs, released)
	for _, r := range w.runs {
		delete(d.busy, r.Lane)
		if early := r.Messages[0].Due - d.tracker.Now(); early > 0 {
			d.notBefore = d.clock.now() + min(early, int64(time.Second))
		}
	}
}

// settled reports whether nothing is released, or about to be, and not settled. Asking hurries it.
func (d *dispatcher) settled() bool {
	d.settleBy = 0
	return d.written == nil && !d.atBarrier && len(d.cleared) == 0 && d.flying == 0 && len(d.unsettled) == 0
}

func (d *dispatcher) idle() bool {
	return d.settled() && len(d.busy) == 0 && d.tracker.NextTurn(func(string) bool { return false }) > d.clock.now()
}
