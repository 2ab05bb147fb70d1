package dispatch

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker"
)

// A batch that waits for a processor, a probe or its target holds memory, so only so many may wait. If they all
// shared one limit, whatever is stuck would soon have all of it. So the batches that wait for one thing may
// hold no more of a room than they leave free, and those with one first token no more than half of that.
// However many things are stuck, the next one finds room.
//
// A subject that finds no room is parked in a line, where it holds no body and costs the others nothing.

// soleShare is the part of an otherwise empty room that the batches with one roomKey can fill: one in soleShare.
const soleShare = 3

// usage is an amount of a room.
type usage struct{ batches, bytes int }

func (u usage) plus(other usage) usage {
	return usage{u.batches + other.batches, u.bytes + other.bytes}
}
func (u usage) minus(other usage) usage {
	return usage{u.batches - other.batches, u.bytes - other.bytes}
}
func (u usage) isPositive() bool { return u.batches > 0 && u.bytes > 0 }

// cause is what a batch waits for.
type cause struct {
	// name is that of the processors or of the stream. It is empty for a probe, and for any other target.
	name string
	// light keeps light traffic apart, so that it does not stand in line behind a backlog.
	light bool
}

// roomKey identifies the batches that share a limit.
type roomKey struct {
	cause cause
	// group is the first token of their subjects, or "" if that does not matter.
	group string
}

// line is the subjects that are parked until there is room for a key.
type line struct {
	room *room
	key  roomKey
	// reason is also the line's name in the tracker, so no part of the key may be cut short in it.
	reason string
}

// room limits the batches of one partition that wait at one step. It belongs to the partition's goroutine.
//
// Call lineFor, and then either take a seat or park the subject for the line's reason. Serve openLines first in
// each step, so that newcomers do not take the room that they wait for.
type room struct {
	tracker  *tracker.Partition
	capacity func() usage
	// messageBytes is the least that a message counts for.
	messageBytes int
	// describe words the name of a cause for users.
	describe func(name string) string

	total   usage
	byCause map[cause]usage
	byKey   map[roomKey]usage
	// lines has the lines in the order in which to serve them, and lineOf has the same by key.
	lines  []*line
	lineOf map[roomKey]*line
}

func newRoom(t *tracker.Partition, capacity func() usage, messageBytes int, describe func(string) string) *room {
	return &room{
		tracker:      t,
		capacity:     capacity,
		messageBytes: messageBytes,
		describe:     describe,
		byCause:      map[cause]usage{},
		byKey:        map[roomKey]usage{},
		lineOf:       map[roomKey]*line{},
	}
}

// freeForCause returns what is free beyond what a cause holds. A cause that holds nothing always has room.
func (r *room) freeForCause(c cause) usage {
	held, holdsAny := r.byCause[c]
	free := r.capacity().minus(r.total).minus(held)
	if !holdsAny {
		return usage{batches: max(free.batches, 1), bytes: max(free.bytes, 1)}
	}
	return free
}

// free returns about how much more the batches with a key may take.
func (r *room) free(key roomKey) usage {
	free := r.freeForCause(key.cause).minus(r.byKey[key])
	if !free.isPositive() {
		return usage{}
	}
	return usage{batches: max(free.batches/soleShare, 1), bytes: max(free.bytes/soleShare, 1)}
}

// lineFor returns the line in which a batch with a key must wait, or nil if it may take a seat. A batch that has
// waited need not go behind those that still do.
func (r *room) lineFor(key roomKey, hasWaited bool) *line {
	// While a whole cause is full, its subjects share one line, however many first tokens they have.
	wholeCause := roomKey{cause: key.cause}
	switch {
	case !hasWaited && r.lineOf[key] != nil:
		return r.lineOf[key]
	case !hasWaited && r.lineOf[wholeCause] != nil, !r.freeForCause(key.cause).isPositive():
		return r.open(wholeCause)
	case !r.free(key).isPositive():
		return r.open(key)
	}
	return nil
}

// open returns the line for a key, and starts it if there is none.
func (r *room) open(key roomKey) *line {
	if l := r.lineOf[key]; l != nil {
		return l
	}
	reason := "its subject waits in line for " + r.describe(key.cause.name)
	if key.group != "" {
		reason += ", with others that begin with " + strconv.Quote(key.group)
	}
	if !key.cause.light {
		reason += ", as part of a backlog"
	}
	l := &line{room: r, key: key, reason: reason}
	r.lines = append(r.lines, l)
	r.lineOf[key] = l
	return l
}

// openLines drops the lines that are empty, and returns the others. Each is the first in its turn.
func (r *room) openLines() []*line {
	r.lines = slices.DeleteFunc(r.lines, func(l *line) bool {
		isEmpty := !r.tracker.HasLine(private.Key{}, l.reason)
		if isEmpty {
			delete(r.lineOf, l.key)
		}
		return isEmpty
	})
	return slices.Clone(r.lines)
}

// nextBatches returns the batches of the line's first subjects, as far as there is room. A line that gets any
// goes behind the other lines.
func (l *line) nextBatches(now int64, filter model.QueueFilter) []model.SubjectBatch {
	r := l.room
	free := r.free(l.key)
	if !free.isPositive() {
		return nil
	}
	limit := min(cmp.Or(free.bytes/r.messageBytes, 1), RoundMessages)
	due := r.tracker.FirstParkedBatches(l.reason, now, min(free.batches, limit), limit, min(free.bytes, roundBytes), filter)
	if len(due) > 0 {
		r.lines = append(slices.DeleteFunc(r.lines, func(other *line) bool { return other == l }), l)
	}
	return due
}

// seat is what one batch holds of a room. Its zero value holds nothing.
type seat struct {
	room *room
	key  roomKey
	held usage
}

// take returns a seat, whether or not there is room for it.
func (r *room) take(key roomKey, amount usage) seat {
	r.add(key, amount)
	return seat{room: r, key: key, held: amount}
}

func (r *room) add(key roomKey, amount usage) {
	r.total = r.total.plus(amount)
	addUsage(r.byCause, key.cause, amount)
	addUsage(r.byKey, key, amount)
}

func addUsage[K comparable](usages map[K]usage, key K, amount usage) {
	sum := usages[key].plus(amount)
	if sum == (usage{}) {
		delete(usages, key)
	} else {
		usages[key] = sum
	}
}

// split moves up to so much of a seat to a new one.
func (s *seat) split(amount usage) seat {
	amount = usage{batches: min(amount.batches, s.held.batches), bytes: min(amount.bytes, s.held.bytes)}
	s.held = s.held.minus(amount)
	return seat{room: s.room, key: s.key, held: amount}
}

// leave gives back what a seat holds.
func (s *seat) leave() {
	if s.held != (usage{}) {
		s.room.add(s.key, usage{}.minus(s.held))
	}
	*s = seat{}
}
