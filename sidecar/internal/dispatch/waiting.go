package dispatch

import (
	"math"
	"slices"
	"strconv"

	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker"
)

// This file says which room (room.go) a batch needs at each step, and serves the subjects that wait for one.

const (
	// maxPreparing and maxPreparingBytes limit the batches of an instance that wait for one set of processors, or
	// for probes, and have one first token. The instance's partitions share them evenly.
	maxPreparing      = 1024
	maxPreparingBytes = 32 << 20
	// However many partitions there are, each has this much of that.
	minPreparing      = 16
	minPreparingBytes = 1 << 20
	// Near the server, a batch that waits for a probe counts nearProbeWeight times. More probes at once would be no
	// quicker there, and other subjects' deliveries would queue behind them.
	nearProbeWeight = 4
	// preparedMessageBytes is about what a message takes in a batch, beside its headers and body.
	preparedMessageBytes = 512

	// maxSendingCredits limits what a partition has waiting for one stream. It is below what a stream will queue.
	maxSendingCredits = 4096
)

// rooms are one dispatcher's rooms.
type rooms struct {
	// preparing has the batches that wait for a processor, a probe or a search, until they get a seat in sending
	// or their record is read back.
	preparing *room
	// turns has those instead whose subjects have waited for the pace or for replies. It has no lines: while it is
	// full, no such turn begins.
	turns *room
	// sending has the batches from when they are admitted until their target has answered.
	sending *room
}

func newRooms(t *tracker.Partition, shared *Shared) rooms {
	forPreparing := func() usage {
		owned := shared.owned()
		return usage{
			batches: soleShare * shared.scaled(max(maxPreparing/owned, minPreparing)),
			bytes:   soleShare * shared.scaled(max(maxPreparingBytes/owned, minPreparingBytes)),
		}
	}
	forTurns := func() usage { return usage{batches: soleShare * maxPreparing, bytes: forPreparing().bytes} }
	forSending := func() usage {
		return usage{batches: math.MaxInt32, bytes: soleShare * shared.scaled(maxSendingCredits) * creditBytes}
	}
	return rooms{
		preparing: newRoom(t, forPreparing, preparedMessageBytes, describeProcessors),
		turns:     newRoom(t, forTurns, preparedMessageBytes, describeProcessors),
		sending:   newRoom(t, forSending, creditBytes, describeStream),
	}
}

func describeProcessors(names string) string {
	if names == "" {
		return "a probe or a search of its target"
	}
	return "the processors " + strconv.Quote(names)
}

func describeStream(name string) string {
	if name == "" {
		return "answers from targets"
	}
	return "answers from stream " + strconv.Quote(name)
}

func (r *rooms) anyLines() bool { return len(r.preparing.openLines())+len(r.sending.openLines()) > 0 }

// preparingKey returns the key of a batch that has work left to do.
func (b *batch) preparingKey(work remainingWork) roomKey {
	key := roomKey{cause: cause{light: b.light}, group: groupOf(b.subject)}
	if work == processAndLookUp {
		key.cause.name = b.chain.NamesFor(private.Key{}, b.subject)
	}
	return key
}

// fitForPreparing shortens a batch to half of the room that is free for it, so that the next subject finds some
// too. If there is none, it parks the subject and reports false.
func (d *Dispatcher) fitForPreparing(b *batch, key roomKey) bool {
	if b.parkedFor != "" {
		return true
	}
	if l := d.rooms.preparing.lineFor(key, b.line != nil); l != nil {
		d.standInLine(b.subject, l)
		return false
	}
	left := d.rooms.preparing.free(key).bytes / 2
	for i := range b.messages {
		left -= preparedMessageBytes + b.messages[i].Size
		if left < 0 {
			b.shorten(max(i, 1))
			break
		}
	}
	return true
}

func (d *Dispatcher) seatForPreparing(b *batch, key roomKey) {
	amount := usage{batches: 1}
	if key.cause.name == "" && !d.sizer.isFar() {
		amount.batches = nearProbeWeight
	}
	for i := range b.messages {
		amount.bytes += preparedMessageBytes + b.messages[i].Size
	}
	if b.parkedFor != "" {
		b.preparingSeat = d.rooms.turns.take(roomKey{}, amount)
	} else {
		b.preparingSeat = d.rooms.preparing.take(key, amount)
	}
}

// sendingKey returns the key of a prepared batch. It reports false if the batch needs no seat, because it sends
// nothing, or is limited by the room for replies instead.
func (b *batch) sendingKey() (key roomKey, needsSeat bool) {
	first := slices.IndexFunc(b.plans, func(p plan) bool { return p.verdict == model.Send })
	if first < 0 || b.wantsReplies() {
		return roomKey{}, false
	}
	key.cause = cause{name: b.plans[first].route.Stream, light: b.light}
	if key.cause.name == "" {
		key.group = groupOf(b.subject)
	}
	return key, true
}

func sendingUsage(messages []model.Message) usage {
	return usage{bytes: creditsFor(messages) * creditBytes}
}

// standInLine parks a subject in a line. If it stands there already, it keeps its place.
func (d *Dispatcher) standInLine(subject string, l *line) {
	if d.partition.Tracker.ParkedFor(private.Key{}, subject) != l.reason {
		d.partition.Tracker.Park(private.Key{}, subject, l.reason)
	}
}

// selectFromLines starts a batch for each of the first subjects in the lines that have room. It returns when it
// must be called again.
func (d *Dispatcher) selectFromLines(r *room) (wake int64) {
	wake = model.Never
	for _, l := range r.openLines() {
		if !d.canSelect() || d.prefetch.isSwamped() {
			break
		}
		now := d.shared.Clock.Now()
		due := l.nextBatches(now, d.selectable())
		waitedForPages := len(d.prefetch.waiting)
		d.startRound(due, origin{line: l})
		// The rest of the line probably needs the same page, whose arrival starts the next step.
		if len(due) > 0 && len(d.prefetch.waiting) == waitedForPages {
			wake = now
		}
	}
	return wake
}

// onPrepared takes a batch whose plans were made on another goroutine. It holds nothing of the window, so that
// a slow processor does not take that from the other subjects.
func (d *Dispatcher) onPrepared(b *batch) {
	// Its memory counts until it is admitted, but the next subject can be prepared meanwhile.
	goroutine := b.preparingSeat.split(usage{batches: b.preparingSeat.held.batches})
	goroutine.leave()
	d.batches.remove(b)
	d.queueForWindow(b)
}

// queueForWindow has a batch with plans wait for credits. A small batch of light traffic need not, and nor need
// a turn of the pace.
func (d *Dispatcher) queueForWindow(b *batch) {
	if b.parkedFor != "" || b.light && creditsFor(b.messages) <= expressCredits {
		d.batches.addInOrder(b, passingWindow)
	} else {
		d.batches.addInOrder(b, awaitingWindow)
	}
}

// admitFrom admits the first batches at a stage, until they have taken so many credits. It reports whether there
// were any.
func (d *Dispatcher) admitFrom(s stage, credits int) (tookAny bool) {
	if d.batches.count(s) == 0 || d.draining {
		return false
	}
	r := newReservation()
	for d.batches.count(s) > 0 && r.credits < credits {
		b := d.batches.at(s)[0]
		d.batches.remove(b)
		d.admit(b, r)
	}
	d.share.reserve(r)
	return true
}
