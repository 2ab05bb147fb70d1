package dispatch

import (
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/deadletter"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// deliveryBuilder makes a batch's messages as their target will see them. To save allocations it reuses
// one set of headers, so each message must be published before the next is built.
type deliveryBuilder struct {
	names names.Deployment
	// largestLetter is as Shared.LargestLetter.
	largestLetter func() int64

	batch  *batch
	header nats.Header
	// These back the values of the headers that delayer adds.
	id, due, msgID, tags, attempt [1]string
	// dueTime is the time that due spells. The messages of a burst share it.
	dueTime int64
}

func newDeliveryBuilder(shared *Shared, b *batch) *deliveryBuilder {
	return &deliveryBuilder{names: shared.Names, largestLetter: shared.LargestLetter, batch: b, header: make(nats.Header, 4)}
}

// fill sets msg to the delivery of the batch's message i.
func (d *deliveryBuilder) fill(i int, msg *nats.Msg) {
	m, body := &d.batch.messages[i], &d.batch.bodies[i]
	if m.State == model.Dead {
		d.fillDeadLetter(m, body, msg)
		return
	}

	clear(d.header)
	msg.Header = d.header
	if processed := d.batch.plans[i].processed; processed != nil {
		msg.Subject = processed.Subject
		msg.Data = processed.Body
		for name, values := range processed.Header {
			if header.IsUsers(name) {
				d.header[name] = values
			}
		}
		restoreVia(d.header, body.Header)
	} else {
		msg.Subject = m.Subject
		msg.Data = body.Data
		addUserHeaders(d.header, body.Header)
	}

	addTargetHeaders(d.header, body.Header)

	d.id[0] = m.RunID()
	d.msgID[0] = msgID(d.names, m)
	if m.FirstDue() != d.dueTime {
		d.dueTime = m.FirstDue()
		d.due[0] = dueText(m)
	}
	d.header[header.ID] = d.id[:]
	d.header[header.Due] = d.due[:]
	d.header[header.MsgID] = d.msgID[:]
	if len(m.Tags) > 0 {
		d.tags[0] = strings.Join(m.Tags, ",")
		d.header[header.Tags] = d.tags[:]
	}
	// A first attempt lacks the header, because released clients would refuse to publish it again.
	if m.RetryOf != nil {
		d.attempt[0] = strconv.FormatUint(uint64(m.Attempt()), 10)
		d.header[header.Attempt] = d.attempt[:]
	}
}

func (d *deliveryBuilder) fillDeadLetter(m *model.Message, body *codec.Body, msg *nats.Msg) {
	letter := deadletter.Wrap(d.names, m.Subject, originalHeader(m, body), body.Data, problem.Error{Code: m.Fault.Code, Text: m.Fault.Text()})
	letter.Header.Set(header.MsgID, msgID(d.names, m))
	if d.isTooLargeToKeep(letter) {
		deadletter.DropBody(letter, body.Data)
	}
	msg.Subject = letter.Subject
	msg.Header = letter.Header
	msg.Data = letter.Data
}

func (d *deliveryBuilder) isTooLargeToKeep(letter *nats.Msg) bool {
	if d.largestLetter == nil {
		return false
	}
	largest := d.largestLetter()
	return largest > 0 && int64(letter.Size()) > largest
}

func dueText(m *model.Message) string {
	return time.Unix(0, m.FirstDue()).UTC().Format(time.RFC3339Nano)
}

// originalHeader returns the packed headers that a dead letter keeps, so that it can be retried.
func originalHeader(m *model.Message, body *codec.Body) string {
	if !body.Lost && m.Series == nil {
		return body.Header
	}
	h := nats.Header{}
	if body.Lost {
		// Only what the tracker knows is left.
		header.AddGiven(h, header.Tags, strings.Join(m.Tags, ","))
	} else {
		// A series' run becomes a message of its own, so that retrying it leaves the series alone.
		for name, value := range header.Unpack(body.Header) {
			h.Add(name, value)
		}
		header.Remove(h, header.ID, header.In, header.At, header.Cron, header.Missed, header.Until, header.Count,
			header.Jitter, header.IfExists)
	}
	h[header.ID] = []string{m.RunID()}
	h[header.At] = []string{dueText(m)}
	return header.Pack(h)
}

func msgID(deployment names.Deployment, m *model.Message) string { return m.MsgID(deployment.Name) }

// restoreVia puts back the list of the sources that a message has passed. If a processor could remove the list,
// a loop would not be stopped.
func restoreVia(h nats.Header, packed string) {
	if !strings.Contains(packed, header.Via) {
		return
	}
	delete(h, header.Via)
	for name, value := range header.Unpack(packed) {
		if name == header.Via {
			h.Add(name, value)
		}
	}
}

// addTargetHeaders sets the headers of JetStream's that the publisher asked for. No processor sees or changes them.
func addTargetHeaders(h nats.Header, packed string) {
	for name, value := range header.Unpack(packed) {
		if name, value := header.OnDelivery(name, value); name != "" {
			h.Set(name, value)
		}
	}
}

// addUserHeaders unpacks the publisher's own headers into h, and leaves out those meant for delayer.
func addUserHeaders(h nats.Header, packed string) {
	for name, value := range header.Unpack(packed) {
		if header.IsUsers(name) {
			h.Add(name, value)
		}
	}
}
