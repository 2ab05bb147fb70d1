package sidecar

import (
	"maps"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

const (
	// failingSubject has a consumer that fails on every attempt, and asks for a retry.
	failingSubject = "c.failing"
	simAttempts    = 4
	simRetryDelay  = 200 * time.Millisecond
)

const (
	checkRetried  promiseCheck = "retries: attempts compared with the deliveries that failed"
	checkRepeated promiseCheck = "retries: repeats that must change nothing"
)

var retryChecks = []promiseCheck{checkRetried, checkRepeated}

// attempt is what is known about a message on failingSubject. Each stored copy of a retry is a sentMessage with
// a body of its own, so the audit can tell which copy arrived.
type attempt struct {
	number int
	// isRepeat is set if the same retry was stored before.
	isRepeat bool
}

func (m *sentMessage) isExhausted() bool { return m.attempt != nil && m.attempt.number > simAttempts }

// scheduleFailing schedules the first attempt of a message.
func (u *users) scheduleFailing() {
	if u.anyAtLevelOne() {
		return
	}
	h := nats.Header{header.At: {timeText(u.dueSoon())}, header.Tags: {"failing"}}
	h.Set(header.ID, "f"+strconv.Itoa(len(u.sent)))
	m := u.publishAttempt(h, &attempt{number: 1})
	m.due, _ = time.Parse(time.RFC3339Nano, h.Get(header.At))
}

// publishAttempt returns nil if the log drops the message as a duplicate.
func (u *users) publishAttempt(h nats.Header, a *attempt) *sentMessage {
	m := &sentMessage{
		number:   len(u.sent),
		subject:  failingSubject,
		id:       h.Get(header.ID),
		stored:   time.Now(),
		due:      time.Now().Add(simRetryDelay),
		replaced: a.isRepeat,
		attempt:  a,
	}
	msg := &nats.Msg{Subject: u.names.Publish(m.subject), Header: h, Data: []byte(strconv.Itoa(m.number))}
	ack := u.broker.store(u.broker.named(u.names.LogStream()), msg, false)
	if ack.Duplicate {
		return nil
	}
	m.seq = ack.Sequence
	u.sent = append(u.sent, m)
	return m
}

// consumeFailing is the consumer. It may be quicker than the delivery's settle. It may crash before its
// acknowledgement, and so store the retry again much later.
func (u *users) consumeFailing(failed *sentMessage, delivery nats.Header) {
	number, _ := strconv.Atoi(delivery.Get(header.Attempt))
	if max(number, 1) != failed.attempt.number || delivery.Get(header.Tags) != "failing" {
		u.fail("retries: %v is attempt %d, but has the headers %v", failed, failed.attempt.number, delivery)
	}
	// The delay counts from the log's time, so only the delivery tells the exact due time.
	due, _ := time.Parse(time.RFC3339Nano, delivery.Get(header.Due))
	if u.surelyBefore(due, failed.due) {
		u.fail("P2: %v was due %v too soon", failed, failed.due.Sub(due))
	}
	failed.due = due

	delays := []time.Duration{u.upTo(pick(u.world, time.Microsecond, 100*time.Millisecond))}
	for u.oneIn(2) {
		delays = append(delays, u.upTo(pick(u.world, simRetryDelay, 3*time.Second)))
	}
	isRepeat := false
	for _, delay := range delays {
		u.retriesToStore++
		u.after(delay, func() {
			u.retriesToStore--
			u.storeRetry(delivery, &attempt{number: failed.attempt.number + 1, isRepeat: isRepeat})
			isRepeat = true
		})
	}
}

func (u *users) storeRetry(delivery nats.Header, a *attempt) {
	h := maps.Clone(delivery)
	h.Set(header.Retry, simRetryDelay.String())
	h.Set(header.MaxAttempts, strconv.Itoa(simAttempts))
	// The copies differ in their bodies, so they need the Nats-Msg-Id. A suffix gets past the log's duplicate window.
	if !u.oneIn(3) {
		h.Set(header.MsgID, h.Get(header.MsgID)+header.RetrySuffix+strconv.Itoa(len(u.sent)))
	}
	m := u.publishAttempt(h, a)
	if m == nil && !a.isRepeat {
		u.fail("retries: the log dropped attempt %d of %s", a.number, h.Get(header.ID))
	}
	if m != nil && !a.isRepeat && !m.isExhausted() && u.oneIn(6) {
		u.ask(m.subject, &userRequest{stored: time.Now()}, nats.Header{header.Cancel: {m.id}}, m)
	}
}

// auditAttempt requires that only the first copy of a retry counts. The other checks follow that copy to its end.
func (u *users) auditAttempt(m *sentMessage, final model.Message) {
	switch {
	case m.attempt == nil || m.attempt.number == 1:
	case m.attempt.isRepeat:
		u.ran(checkRepeated)
		if final.State != model.Replaced {
			u.fail("retries: %v repeats attempt %d, and is %q", m, m.attempt.number, final.State)
		}
	default:
		u.ran(checkRetried)
		if m.isExhausted() && final.State != model.Dead {
			u.fail("retries: %v came after the last attempt, and is %q", m, final.State)
		}
	}
}
