package sidecar

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/sidecar/internal/dispatch"
	"github.com/nats-delayer/delayer/swap"
)

const (
	coreSubject      = "core"
	processedSubject = "slow"
	// pacedSubject is a core subject that gets bursts, and replySubject has a subscriber that must reply.
	pacedSubject = "paced"
	replySubject = "reply"
)

var simSubjects = [...]string{"a", "b", "c", "d", pacedSubject, replySubject, coreSubject, processedSubject}

// crowdSubjects also have many subjects below them, such as a.17, which share their stream and their faults.
var crowdSubjects = [...]string{"a", "b", "c", coreSubject, processedSubject}

// crowdSize is enough subjects for each partition to take them as a crowd.
const crowdSize = 90

func firstToken(subject string) string {
	token, _, _ := strings.Cut(subject, ".")
	return token
}

// hasStream reports whether a subject has a stream of its own. The others have a core subscriber.
func hasStream(subject string) bool {
	return firstToken(subject) != coreSubject && subject != pacedSubject && subject != replySubject
}

// users publish messages, and remember all that they did and saw. They know nothing of the tracker.
type users struct {
	*world
	sent     []*sentMessage
	requests []*userRequest
	// latest is the newest message of each subject and ID.
	latest map[[2]string]*sentMessage
	// debounces has the messages of each publisher who uses Delayer-Max-Wait, in order.
	debounces [][]*sentMessage
	// released has the sequences for which a record has a verdict.
	released map[uint64]bool
	// setAside has the sequences that a record has told to wait for the turn of a rate limit.
	setAside map[uint64]bool
	// logEnds has the last sequence of each partition.
	logEnds [simPartitions]uint64
	// epochs and levels are those of each partition's last claim.
	epochs [simPartitions]uint64
	levels [simPartitions]level.Level
	// inOrigins has the orders and the payments by their bodies. storedAt has when each reached the log, by sequence.
	inOrigins map[string]*originMessage
	storedAt  map[uint64]time.Time
	// retriesToStore counts the retries that the consumer of failingSubject is about to publish.
	retriesToStore int
}

type sentMessage struct {
	number           int
	subject, id, tag string
	seq              uint64
	stored, due      time.Time

	expires, oversized, replaced, inTrial bool
	requests                              []*userRequest
	block                                 *userBlock

	// order is set if the message comes through a source, and payment if it is also cancelled through one.
	order, payment *originMessage

	// debounced is set if the message has Delayer-Max-Wait. Its due time is then known only in the audit.
	debounced bool
	// attempt is set on failingSubject.
	attempt *attempt

	// held is set if an imported hold covers the message, and does not spare it.
	held bool
	// atLevelOne is set if the message was stored while format level 1 was in force.
	atLevelOne bool

	// failed is set once an attempt was refused or lost.
	failed bool
	// replied is set once a subscriber has replied with no error.
	replied     bool
	attempts    int
	arrivals    []arrival
	deadLetters int
}

type arrival struct {
	at      time.Time
	due     string
	inTrial bool
}

// userRequest is a cancel or a move.
type userRequest struct {
	stored time.Time
	byTag  bool
	moveTo time.Time
	answer *userAnswer
	// keptPlace is set by the audit, for a move that left its message as it was.
	keptPlace bool
}

func (r *userRequest) isMove() bool { return !r.moveTo.IsZero() }

type userAnswer struct {
	Ask     string `json:"ask"`
	Done    int    `json:"done"`
	TooLate int    `json:"too_late"`
}

type userBlock struct {
	stored time.Time
	lifted bool
}

func newUsers(w *world) users {
	return users{
		world:     w,
		latest:    map[[2]string]*sentMessage{},
		released:  map[uint64]bool{},
		setAside:  map[uint64]bool{},
		inOrigins: map[string]*originMessage{},
		storedAt:  map[uint64]time.Time{},
	}
}

func isFiltered(number int) bool { return number%5 == 0 }

func processSlowly(ctx context.Context, m *swap.Message) (keep bool, _ error) {
	number, err := strconv.Atoi(string(m.Body))
	wait.Sleep(ctx, time.Duration(number%7)*7*time.Millisecond)
	return !isFiltered(number), err
}

// act schedules a new message, or changes a recent one.
func (u *users) act() {
	if u.oneIn(25) && !u.anyAtLevelOne() {
		u.importWithHold()
		return
	}
	if len(u.sent) == 0 || u.oneIn(2) {
		u.schedule(pick(u.world, simSubjects[:]...), "", u.dueSoon())
		return
	}
	m := u.sent[max(len(u.sent)-1-u.random.IntN(30), 0)]
	if m.order != nil {
		return // It may not be in the log yet.
	}
	if m.debounced {
		return
	}
	if m.attempt != nil {
		return // Its consumer cancels it.
	}
	// The races are close to the due time, so most requests wait for that.
	var delay time.Duration
	if !u.oneIn(3) {
		delay = time.Until(m.due) + u.plusOrMinus(pick(u.world, 5*u.conditions.latency, 200*time.Millisecond))
	}
	u.after(delay, func() { u.change(u.latest[[2]string{m.subject, m.id}]) })
}

// dueSoon returns a due time. It is often a round one, so that messages share it.
func (u *users) dueSoon() time.Time {
	delay := u.upTo(pick(u.world, 50*time.Millisecond, time.Second, 5*time.Second))
	return time.Now().Add(delay).Truncate(pick(u.world, 1, 100*time.Millisecond))
}

func (u *users) burst() {
	subject, due := pick(u.world, simSubjects[:6]...), u.dueSoon()
	for range pick(u.world, 10, 10, 40, 40, dispatch.RoundMessages+50) {
		u.schedule(subject, "", due)
	}
	if u.oneIn(2) {
		u.crowd(pick(u.world, crowdSubjects[:]...), u.dueSoon())
	}
}

// crowd schedules a message on each of many subjects with one first token.
func (u *users) crowd(token string, due time.Time) {
	u.counts["crowds"]++
	for i := range crowdSize {
		u.schedule(token+"."+strconv.Itoa(i), "", due)
	}
}

// schedule publishes a message. With an ID, it replaces the latest message of that ID.
func (u *users) schedule(subject, id string, due time.Time) {
	u.scheduleWith(subject, id, due, nats.Header{})
}

// importWithHold imports a hold on a tag, and then a message with that tag, which may be spared. The hold
// must not cancel the spared messages that are pending from before.
func (u *users) importWithHold() {
	subject := pick(u.world, simSubjects[:]...)
	hold := model.Hold{Text: "held", IsTag: true, Until: time.Now().Add(24 * time.Hour).UnixNano()}
	u.broker.store(u.broker.named(u.names.LogStream()), &nats.Msg{
		Subject: u.names.InPartition(u.names.Partition(subject, simPartitions), "all"),
		Data:    codec.EncodeAdminCommand(&model.AdminCommand{Kind: model.AddHolds, Holds: []model.Hold{hold}}),
	}, false)

	origin := header.Imported{Spared: u.oneIn(2)}
	u.scheduleWith(subject, "", u.dueSoon(), nats.Header{header.Import: {origin.String()}, header.Tags: {hold.Text}})
	u.sent[len(u.sent)-1].held = !origin.Spared
}

// scheduleWith is like schedule, and adds the message's own headers to h.
func (u *users) scheduleWith(subject, id string, due time.Time, h nats.Header) {
	m := &sentMessage{
		number:  len(u.sent),
		subject: subject,
		id:      id,
		tag:     "t" + strconv.Itoa(len(u.sent)/20),
		stored:  time.Now(),
		due:     due,
		inTrial: u.now() >= trialStarts,
	}
	if id == "" {
		m.id = "m" + strconv.Itoa(m.number)
	} else {
		old := u.latest[[2]string{subject, id}]
		old.replaced = true
		m.block = old.block
	}
	h.Set(header.At, u.spellTime(due))
	h.Set(header.ID, m.id)
	h.Add(header.Tags, m.tag)
	m.expires = u.oneIn(15)
	m.oversized = hasStream(subject) && u.oneIn(40)
	if subject == replySubject {
		h.Set(header.Delivery, "reply")
	}
	if m.expires {
		h.Set(header.Expires, "300ms")
	}
	u.sent = append(u.sent, m)
	u.latest[[2]string{subject, m.id}] = m
	m.atLevelOne = u.levels[u.names.Partition(subject, simPartitions)] == level.One
	m.seq = u.publish(subject, h, strconv.Itoa(m.number))
}

func timeText(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

// spellTime writes about half of the times in a form that level 1 refuses, once no partition is at that level.
func (u *users) spellTime(t time.Time) string {
	if u.anyAtLevelOne() || t.UnixMilli()%2 == 0 {
		return timeText(t)
	}
	return t.UTC().Format("20060102T150405.999999999Z")
}

func (u *users) change(m *sentMessage) {
	r := &userRequest{stored: time.Now()}
	switch pick(u.world, "cancel", "cancel", "cancel", "tag", "move", "move", "replace", "block", "block") {
	case "cancel":
		u.ask(m.subject, r, nats.Header{header.Cancel: {m.id}}, m)
	case "tag":
		var tagged []*sentMessage
		for _, other := range u.sent {
			if other.subject == m.subject && other.tag == m.tag {
				tagged = append(tagged, other)
			}
		}
		r.byTag = true
		u.ask(m.subject, r, nats.Header{header.CancelTag: {m.tag}}, tagged...)
	case "move":
		r.moveTo = u.dueSoon()
		u.ask(m.subject, r, nats.Header{header.Move: {m.id}, header.At: {timeText(r.moveTo)}}, m)
	case "replace":
		u.schedule(m.subject, m.id, u.dueSoon())
	case "block":
		u.blockOrLift(m)
	}
}

func (u *users) ask(subject string, r *userRequest, h nats.Header, about ...*sentMessage) {
	h.Set(header.Ask, "user."+strconv.Itoa(len(u.requests)))
	u.requests = append(u.requests, r)
	for _, m := range about {
		m.requests = append(m.requests, r)
	}
	u.publish(subject, h, "")
}

func (u *users) blockOrLift(m *sentMessage) {
	put := &nats.Msg{Subject: "$KV." + u.names.CancelBucket() + ".block.id." + m.id + "." + m.subject}
	if m.block != nil {
		m.block.lifted = true
		put.Header = nats.Header{"KV-Operation": {"DEL"}}
	} else {
		block := &userBlock{stored: time.Now()}
		for _, other := range u.sent {
			if other.id == m.id {
				other.block = block
			}
		}
	}
	u.counts["blocks"]++
	u.broker.store(u.broker.covering(put.Subject), put, false)
}

// publish stores a message in the log.
func (u *users) publish(target string, h nats.Header, body string) (seq uint64) {
	msg := &nats.Msg{Subject: u.names.Publish(target), Header: h, Data: []byte(body)}
	return u.broker.store(u.broker.named(u.names.LogStream()), msg, false).Sequence
}

// onAnswer is given every answer, including those from a standby or a replay. They must all agree.
func (u *users) onAnswer(data []byte) {
	var a userAnswer
	must(json.Unmarshal(data, &a))
	number, _ := strconv.Atoi(strings.TrimPrefix(a.Ask, "user."))
	if r := u.requests[number]; r.answer == nil {
		r.answer = &a
		u.note("answer %+v", a)
	} else if *r.answer != a {
		u.fail("P4: a request got two answers, %+v and %+v", *r.answer, a)
	}
}

// onAttempt counts an attempt to deliver a message, and returns that message.
func (u *users) onAttempt(delivery *nats.Msg) *sentMessage {
	number, err := strconv.Atoi(string(delivery.Data))
	if err != nil || !strings.HasSuffix(delivery.Subject, u.sent[number].subject) || delivery.Header.Get(header.ID) != u.sent[number].id {
		u.fail("P1: nobody scheduled %q for %s with the headers %v", delivery.Data, delivery.Subject, delivery.Header)
	}
	u.sent[number].attempts++
	return u.sent[number]
}

// onOutcome notes whether the target accepted an attempt.
func (u *users) onOutcome(m *sentMessage, delivery *nats.Msg, accepted bool) {
	switch {
	case !accepted:
		u.note("%s does not take %d", delivery.Subject, m.number)
		m.failed = true
	case delivery.Subject != m.subject:
		m.deadLetters++
	default:
		inTrial := u.now() > trialStarts && u.now() < trialEnds
		m.arrivals = append(m.arrivals, arrival{time.Now(), delivery.Header.Get(header.Due), inTrial})
		if m.attempt != nil {
			u.consumeFailing(m, delivery.Header)
		}
	}
}

// observe counts a message that the broker has stored, and returns its description for the trace.
func (w *world) observe(m *storedMsg) string {
	for number := range simPartitions {
		switch rest, _ := strings.CutPrefix(m.Subject, w.names.InPartition(number, "")); {
		case rest == "rec":
			w.users.logEnds[number] = m.seq
			record, err := codec.DecodeRecord(m.Data)
			must(err)
			text := fmt.Sprintf("epoch %d", record.Epoch)
			if record.Claim != nil {
				text = w.observeClaim(number, record) + " " + text
			}
			for _, s := range record.Settles {
				text += fmt.Sprintf(" settle #%d:%d", s.Seq, s.Outcome)
			}
			for _, r := range record.Releases {
				text += fmt.Sprintf(" release #%d:%d", r.Seq, r.Verdict)
				w.users.released[r.Seq] = true
				if r.Verdict == model.SetAside || r.Verdict == model.SetAsideAndWait {
					w.users.setAside[r.Seq] = true
				}
			}
			return text
		case strings.HasPrefix(rest, "in."):
			w.users.logEnds[number] = m.seq
			w.users.observeSourced(m)
			return fmt.Sprintf("%s %v", m.Data, m.Header)
		case rest == "all":
			w.users.logEnds[number] = m.seq
			return "an admin command " + m.Header.Get(header.Readings)
		case rest == "manifest":
			w.counts["manifests"]++
		}
	}
	return m.Header.Get(header.ID)
}
