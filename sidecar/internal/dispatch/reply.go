package dispatch

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/google/btree"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/sidecar/internal/brokerclock"
	"github.com/nats-delayer/delayer/tracker"
)

// With "Delayer-Delivery: reply", a message is delivered once a core subscriber has replied to it. A subject
// has one attempt at a time, and is parked meanwhile. An attempt is one message at first, and grows only
// while the replies are quick. So the subscriber sets the pace.
//
// The sender soon gives up on a reply, and the message is settled as Unsure. But the subject stays parked
// for longer, because the subscriber may only be slow. If the reply then comes, the message's next release
// ends it as delivered, without sending it. A reply with a final failure makes it a dead letter in the same way.

const (
	// waitsForReply is the reason for which a subject is parked during an attempt.
	waitsForReply = "its subject waits for a subscriber's reply"

	// maxAttemptMessages is the most messages of one subject that wait for a reply.
	maxAttemptMessages = 64
	// The next attempt is twice as large if the replies took less than quickReplies, and half as large if
	// they took twice that long.
	quickReplies = 800 * time.Millisecond

	// A message with no reply is sent again after firstRepeat. The delay doubles, up to longestRepeat. It is
	// always at least twice as long as the slowest recent reply in the subject's group.
	firstRepeat   = 5 * time.Second
	longestRepeat = 5 * time.Minute

	// roomPoll is how often a partition looks whether a full group has room again.
	roomPoll = 20 * time.Millisecond
	// minSweep is the number of subjects below which those that are no longer needed are not looked for.
	minSweep = 256
)

// waitsForRoom returns the reason for which a subject is parked while its group is full.
func waitsForRoom(group string) string {
	return "too many messages for subjects that begin with " + problem.Quote(group) + " wait for a reply"
}

func needsReply(m model.Message) bool {
	return header.Mode(m.Mode) == header.Reply && !isDeadLetter(&m)
}

// wantsReplies reports whether a prepared batch sends messages that a subscriber must reply to.
func (b *batch) wantsReplies() bool {
	return slices.ContainsFunc(b.plans, func(p plan) bool { return p.route.Replied })
}

// replyGroup returns the group of the target of a batch that wants replies.
func (b *batch) replyGroup() string {
	return groupOf(b.shownTarget(slices.IndexFunc(b.plans, func(p plan) bool { return p.route.Replied })))
}

// runKey identifies a message, or one run of a series.
type runKey struct {
	seq  uint64
	tick int64
}

func runKeyOf(m *model.Message) runKey {
	if m.Series == nil {
		return runKey{seq: m.Seq}
	}
	return runKey{seq: m.Seq, tick: m.Series.Tick}
}

// replySubject is what is known about one subject's subscriber.
type replySubject struct {
	// limit is how many messages the next attempt may have.
	limit int
	// first is the first message of the last attempt. patience is how long an attempt that begins with that
	// message waits for its replies.
	first    runKey
	patience time.Duration
	// unsure has the messages that were settled as Unsure. The value is zero until a final reply has come.
	unsure map[runKey]streams.Reply
	// attempt is nil unless an attempt is under way.
	attempt *replyAttempt
}

// replyAttempt is one batch, from when it is admitted until its replies have come or it is to be repeated.
type replyAttempt struct {
	subject string
	state   *replySubject
	// counted is what the attempt adds to the load of its group.
	group   string
	counted load

	// sent and repeatAt go by the broker's clock.
	sent, repeatAt int64
	// parts counts the attempt's batches that are being sent. There is one for each target.
	parts    int
	accepted int
	failed   bool
	// silent has the messages that got no reply while they were in flight.
	silent []runKey
}

// replyWaits has one dispatcher's attempts. It belongs to the partition's goroutine.
//
// For each batch, call trim before it is prepared. Call whyNoRoom and begin when it is admitted, onReleased
// when its record is read back, and onSent with its outcomes. Call expire in each step.
type replyWaits struct {
	tracker *tracker.Partition
	groups  *replyGroups
	clock   *brokerclock.Clock

	subjects map[string]*replySubject
	// sweepAt is the number of subjects at which those that are no longer needed are dropped.
	sweepAt int
	// overdue has the attempts that wait for a late reply, by repeatAt.
	overdue *btree.BTreeG[*replyAttempt]
	// fullGroups has the groups for whose room subjects are parked. They are next looked at at nextPoll.
	fullGroups []string
	nextPoll   time.Time
}

func newReplyWaits(t *tracker.Partition, groups *replyGroups, clock *brokerclock.Clock) replyWaits {
	repeatsFirst := func(a, b *replyAttempt) bool {
		return cmp.Or(cmp.Compare(a.repeatAt, b.repeatAt), cmp.Compare(a.subject, b.subject)) < 0
	}
	return replyWaits{
		tracker:  t,
		groups:   groups,
		clock:    clock,
		subjects: map[string]*replySubject{},
		overdue:  btree.NewG(8, repeatsFirst),
	}
}

// trim returns those of a subject's first due messages that can share a batch: messages that need no
// reply, one attempt, or messages whose final reply has come. It reports whether they are the last kind.
func (w *replyWaits) trim(due model.SubjectBatch) (messages []model.Message, replied bool) {
	messages = due.Messages
	if !slices.ContainsFunc(messages, needsReply) {
		return messages, false
	}
	state := cmp.Or(w.subjects[due.Subject], &replySubject{limit: 1})
	isAttempt := needsReply(messages[0])
	replied = isAttempt && state.unsure[runKeyOf(&messages[0])].Final
	for i, m := range messages {
		isFull := isAttempt && !replied && !due.Expired && i == state.limit
		if isFull || needsReply(m) != isAttempt || isAttempt && state.unsure[runKeyOf(&m)].Final != replied {
			return messages[:i], replied
		}
	}
	return messages, replied
}

// planReplied plans a batch whose messages have all had a final reply.
func (w *replyWaits) planReplied(b *batch) {
	for i := range b.plans {
		if failure := w.subjects[b.subject].unsure[runKeyOf(&b.messages[i])].Failure; failure != nil {
			b.plans[i] = plan{verdict: model.DeadLetter, fault: failure}
		} else {
			b.planFound(i)
		}
	}
}

// whyNoRoom returns the reason to park a batch's subject if its group is full, and otherwise "". A repeat
// needs no room, or subjects that never reply would keep their group full.
//
// The second half of the room is only for subjects that have been parked. Otherwise a subject with a backlog
// would at once take the room that its own reply has made, and the parked subjects would never get any.
func (w *replyWaits) whyNoRoom(b *batch) string {
	if !b.wantsReplies() || b.messages[0].MaybeSent {
		return ""
	}
	group := b.replyGroup()
	room, hasRoom := w.groups.room(group)
	halfIsFree := room.messages > maxUnrepliedMessages/2 && room.bytes > maxUnrepliedBytes/2
	if halfIsFree || hasRoom && b.parkedFor != "" {
		return ""
	}
	if !slices.Contains(w.fullGroups, group) {
		w.fullGroups = append(w.fullGroups, group)
	}
	return waitsForRoom(group)
}

// begin starts the attempt of a batch that wants replies. The caller parks the subject.
func (w *replyWaits) begin(b *batch) {
	state := w.subjects[b.subject]
	if state == nil {
		w.sweep()
		state = &replySubject{limit: 1}
		w.subjects[b.subject] = state
	}
	if first := runKeyOf(&b.messages[0]); first != state.first {
		state.first = first
		state.patience = firstRepeat
	}
	maps.DeleteFunc(state.unsure, func(key runKey, _ streams.Reply) bool { return !w.isPending(b.subject, key) })

	b.attempt = &replyAttempt{subject: b.subject, state: state, group: b.replyGroup()}
	state.attempt = b.attempt
	for i, size := range b.pacedSizes() {
		if size != unpaced && !b.messages[i].MaybeSent {
			b.attempt.counted = b.attempt.counted.plus(load{messages: 1, bytes: size})
		}
	}
	w.groups.add(b.attempt.group, b.attempt.counted)
}

func (w *replyWaits) isPending(subject string, key runKey) bool {
	m, _ := w.tracker.Get(subject, model.DefaultID(key.seq))
	return (m.State == model.Pending || m.State == model.Releasing) && runKeyOf(&m) == key
}

// onReleased takes the number of batches in which an attempt is published. It may be zero.
func (w *replyWaits) onReleased(a *replyAttempt, parts int) {
	a.parts = parts
	a.sent = w.clock.Now()
	if parts == 0 {
		w.end(a)
	}
}

// onSent takes the outcomes of one of an attempt's batches.
func (w *replyWaits) onSent(b *batch, settles []model.Settle) {
	a, state := b.attempt, b.attempt.state
	for i, settle := range settles {
		if settle.Outcome == model.Accepted {
			a.accepted++
			continue
		}
		a.failed = true
		key := runKeyOf(&b.messages[i])
		if settle.Outcome == model.Unsure {
			state.noteUnsure(key)
		}
		if settle.Fault == streams.NoReply {
			a.silent = append(a.silent, key)
		}
	}
	a.parts--
	if a.parts > 0 {
		return
	}

	state.resize(a, time.Duration(w.clock.Now()-a.sent))
	if a.hasAllReplies() {
		state.patience = firstRepeat
		w.end(a)
		return
	}
	a.repeatAt = a.sent + int64(state.patience)
	w.overdue.ReplaceOrInsert(a)
}

// noteUnsure remembers that a message may still get a reply. An earlier attempt may have got one already.
func (s *replySubject) noteUnsure(key runKey) {
	if s.unsure == nil {
		s.unsure = map[runKey]streams.Reply{}
	}
	if !s.unsure[key].Final {
		s.unsure[key] = streams.Reply{}
	}
}

// resize sets the size of the next attempt, by how the last one went.
func (s *replySubject) resize(last *replyAttempt, took time.Duration) {
	switch {
	case last.failed:
		s.limit = 1
	case took > 2*quickReplies:
		s.limit = max(s.limit/2, 1)
	case took < quickReplies && last.accepted == s.limit:
		s.limit = min(2*s.limit, maxAttemptMessages)
	}
}

func (a *replyAttempt) hasAllReplies() bool {
	return !slices.ContainsFunc(a.silent, func(key runKey) bool { return !a.state.unsure[key].Final })
}

// onFinalReply takes a final reply to a message that is settled as Unsure, or is about to be. If several
// subscribers reply, a success wins.
func (w *replyWaits) onFinalReply(subject string, key runKey, reply streams.Reply) {
	state := w.subjects[subject]
	if state == nil || !w.isPending(subject, key) {
		return
	}
	state.noteUnsure(key)
	if !state.unsure[key].Final || reply.Failure == nil {
		state.unsure[key] = reply
	}
	if a := state.attempt; a != nil && a.repeatAt != 0 && a.hasAllReplies() {
		w.end(a)
	}
}

// expire ends the attempts that have waited long enough, so that they are repeated. It returns when it must
// be called again.
func (w *replyWaits) expire() (wake int64) {
	now := w.clock.Now()
	for {
		a, found := w.overdue.Min()
		if !found {
			return model.Never
		}
		if a.repeatAt > now {
			return a.repeatAt
		}
		w.overdue.DeleteMin()
		a.repeatAt = a.sent + 2*int64(w.groups.slowestReply(a.group, time.Now()))
		if a.repeatAt > now {
			w.overdue.ReplaceOrInsert(a)
			continue
		}
		a.state.patience = min(2*a.state.patience, longestRepeat)
		w.end(a)
	}
}

// end finishes an attempt, and lets its subject go on.
func (w *replyWaits) end(a *replyAttempt) {
	w.uncount(a)
	a.state.attempt = nil
	if w.tracker.ParkedFor(private.Key{}, a.subject) == waitsForReply {
		w.tracker.Park(private.Key{}, a.subject, "")
	}
	if len(a.state.unsure) == 0 && !w.hasDue(a.subject) {
		delete(w.subjects, a.subject)
	}
}

// uncount takes an attempt out of its group's load, and out of the overdue attempts.
func (w *replyWaits) uncount(a *replyAttempt) {
	w.groups.add(a.group, load{}.minus(a.counted))
	a.counted = load{}
	w.overdue.Delete(a)
}

func (w *replyWaits) hasDue(subject string) bool {
	return w.tracker.CountDue(private.Key{}, subject, w.clock.Now(), 1) > 0
}

// sweep drops the subjects that have nothing left to send, whenever their number has doubled.
func (w *replyWaits) sweep() {
	if len(w.subjects) < w.sweepAt {
		return
	}
	maps.DeleteFunc(w.subjects, func(subject string, state *replySubject) bool {
		return state.attempt == nil && !w.hasDue(subject)
	})
	w.sweepAt = max(2*len(w.subjects), minSweep)
}

// close gives the groups back all that the attempts hold.
func (w *replyWaits) close() {
	for _, state := range w.subjects {
		if state.attempt != nil {
			w.uncount(state.attempt)
		}
	}
}

// selectWithRoom starts a round for each full group that has room again. It returns when it must be called again.
func (d *Dispatcher) selectWithRoom() (wake int64) {
	w, t := &d.replies, d.partition.Tracker
	if len(w.fullGroups) == 0 {
		return model.Never
	}
	now, started := d.shared.Clock.Now(), time.Now()
	if started.Before(w.nextPoll) {
		return now + int64(w.nextPoll.Sub(started))
	}
	w.nextPoll = started.Add(roomPoll)

	w.fullGroups = slices.DeleteFunc(w.fullGroups, func(group string) bool {
		return !t.AnyParked(waitsForRoom(group), now, model.QueueFilter{})
	})
	for _, group := range w.fullGroups {
		room, hasRoom := w.groups.room(group)
		if !hasRoom || !d.canTakeTurn() {
			continue
		}
		reason := waitsForRoom(group)
		due := t.ParkedBatches(reason, now, min(room.messages, RoundMessages), room.bytes, d.selectable())
		d.startRound(due, origin{parkedFor: reason})
	}
	return now + int64(roomPoll)
}

// replyHandler returns the streams.Outgoing.OnReply of a batch's message i.
func (d *Dispatcher) replyHandler(b *batch, i int) func(reply streams.Reply, took time.Duration) {
	groups, group, latePost := d.replies.groups, b.attempt.group, d.latePost
	subject, key := b.subject, runKeyOf(&b.messages[i])
	return func(reply streams.Reply, took time.Duration) {
		groups.observe(group, took, time.Now())
		if post := latePost.Load(); reply.Final && post != nil {
			(*post)(finalReplyCame{subject: subject, key: key, reply: reply})
		}
	}
}
