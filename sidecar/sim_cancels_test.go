package sidecar

import (
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// largeTag is more messages than a cancel by tag removes at once.
const largeTag = 300

// cancelLargeTag schedules many messages with one tag, and cancels the tag at about their due time or before.
func (u *users) cancelLargeTag() {
	subject := pick(u.world, simSubjects[:4]...)
	due := time.Now().Add(u.upTo(2 * time.Second))
	first := len(u.sent)
	for range largeTag {
		u.scheduleWith(subject, "", due, nats.Header{header.Tags: {"large"}})
	}
	tagged := u.sent[first:len(u.sent):len(u.sent)]
	u.after(time.Until(due)-u.upTo(pick(u.world, 5*u.conditions.latency, time.Second)), func() {
		request := &userRequest{stored: time.Now(), byTag: true}
		u.ask(subject, request, nats.Header{header.CancelTag: {"large"}}, tagged...)
	})
}

// auditCancelRecord requires that a message has a cancel record that says "cancelled" if, and only if,
// it was cancelled. The model's bucket keeps every revision.
func (u *users) auditCancelRecord(m *sentMessage, final model.Message) {
	key, err := cancel.RecordKey(m.subject, m.id)
	must(err)
	subject := "$KV." + u.names.CancelBucket() + "." + key
	recorded := false
	for _, stored := range u.broker.covering(subject).kept {
		if stored.Subject != subject {
			continue
		}
		record, err := cancel.DecodeRecord(stored.Data)
		must(err)
		recorded = recorded || record.Seq == m.seq && record.Result == api.Cancelled
	}
	cancelled := final.State == model.Cancelled
	if cancelled {
		u.ran(checkRecorded)
	}
	if recorded != cancelled {
		u.fail("P4: %v is %q, but its having a cancel record is %t", m, final.State, recorded)
	}
}
