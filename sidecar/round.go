package sidecar

import (
	"context"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/codec"
	"github.com/nats-delayer/delayer/internal/processor"
	"github.com/nats-delayer/delayer/internal/tracker"
)

const (
	batchMessages = 512
	batchBytes    = 1 << 20
	// maxPreparing bounds the lanes that wait for a page, a processor or a lookup.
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
	ctx  context.Context
	stop context.CancelFunc

	// unfetched are the lanes that wait for a page. taken counts the messages since the last prefetch.
	unfetched  map[string]bool
	taken      int
	prefetchAt int64

	busy      map[string]bool
	preparing int
	prepared  []*run // waiting for the next barrier
	atBarrier bool
	cleared   []*run // waiting for the next record
	written   *written
	// notBefore holds off the next round while the log's clock is behind the bucket's.
	notBefore int64
	// wantsMark asks for a record, even an empty one.
	wantsMark bool

	share
	outbox
}

// run is a tracker.Run and what the round has found out about it.
type run struct {
	tracker.Run
	chain   *processor.Chain
	bodies  []codec.Body
	plans   []plan
	barrier int64
	ticket  *ticket
	weight  int
}

// written is what the record in flight holds.
type written struct {
	runs    []*run
	settles int
}

func newDispatcher(ctx context.Context, p *partition, epoch uint64) *dispatcher {
	d := &dispatcher{partition: p, epoch: epoch, unfetched: map[string]bool{}, busy: map[string]bool{}, outbox: newOutbox()}
	d.ctx, d.stop = context.WithCancel(ctx)
	return d
}

// abandon ends the epoch at once.
func (d *dispatcher) abandon() {
	d.stop()
	d.window.withdraw(d)
	d.heedCall()
	d.unreserve()
	d.expireTickets(time.Now())
}

// step moves every run as far as it can go, and returns when to be called again at the latest.
func (d *dispatcher) step() (wake int64) {
	wake = d.take()
	d.passBarrier()
	wake = min(wake, d.writeRecord())
	// Last, so that the next round is under way while this one is published.
	d.sendReleased()
	if left, waiting := d.expireTickets(time.Now().Add(-stallTime)); waiting {
		wake = min(wake, d.clock.now()+int64(left))
	}
	return min(wake, d.prefetch())
}

func (d *dispatcher) take() (wake int64) {
	if d.atBarrier || len(d.cleared) > 0 {
		return tracker.Never
	}
	d.heedCall()
	defer d.unreserve()
	if d.draining || d.flying >= hardWindow || d.preparing+len(d.unfetched) >= maxPreparing || d.shelf.Behind() {
		return tracker.Never
	}
	now, started := d.clock.now(), time.Now()
	pick := tracker.Pick{Busy: func(lane string) bool { return d.busy[lane] || d.unfetched[lane] || d.heldUp(lane, started) }}
	if next := max(d.tracker.NextTurn(pick), d.notBefore); next > now {
		return next
	}
	var limit int
	if limit, pick.Fresh = d.room(); limit <= 0 {
		return tracker.Never
	}
	t, chain := &ticket{taken: started, express: pick.Fresh}, d.config.registry().Acquire()
	defer chain.Release()
	for _, due := range d.tracker.Due(now, limit, batchBytes*limit/batchMessages, pick) {
		if bodies := d.withBodies(&due); len(bodies) > 0 {
			r := &run{Run: due, bodies: bodies, chain: chain, ticket: t, weight: weigh(due.Messages)}
			d.busy[due.Lane], t.weight = true, t.weight+r.weight
			d.prepare(r)
		}
	}
	if d.issue(t); len(d.prepared) > 0 {
		return tracker.Never // the barrier's return calls again
	}
	return d.tracker.NextTurn(pick)
}

// writeRecord puts the settles and releases that are waiting into one record, as far as they fit.
// Settles wait a little for a release to ride with. It returns when that wait is over.
func (d *dispatcher) writeRecord() (wake int64) {
	if d.written != nil {
		return tracker.Never
	}
	if len(d.cleared) == 0 && !d.tracker.WantsRecord() && !d.wantsMark {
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
				record.Releases = append(record.Releases, tracker.Release{Seq: r.Messages[i].Seq, Verdict: p.verdict, Fault: p.fault, Until: p.until})
			}
		}
	}
	if len(record.Resolves)+len(record.Settles)+len(runs) > 0 || d.wantsMark {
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
	d.written, d.wantsMark = nil, false
	if ours {
		d.markSettled(w.settles)
	}
	for _, r := range w.runs {
		delete(d.busy, r.Lane)
		if early := r.Messages[0].Due - d.tracker.Now(); early > 0 {
			d.notBefore = d.clock.now() + min(early, int64(time.Second))
		}
	}
	d.queueReleased(w.runs, released)
}

// settled reports whether nothing is released, or about to be, and not settled. Asking hurries it.
func (d *dispatcher) settled() bool {
	d.settleBy = 0
	return d.written == nil && !d.atBarrier && len(d.cleared) == 0 && d.flying == 0 && len(d.unsettled) == 0
}

func (d *dispatcher) idle() bool {
	return d.settled() && len(d.busy) == 0 && d.tracker.NextTurn(tracker.Pick{}) > d.clock.now()
}
