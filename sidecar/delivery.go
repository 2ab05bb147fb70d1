package sidecar

import (
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/deadletter"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/tracker"
)

// filler returns the function that makes each of a run's messages as the target will see it.
func (d *dispatcher) filler(r *run) func(int, *nats.Msg) {
	h := make(nats.Header, 4)
	var own [3]string // backs the headers of every delivery in turn
	var due int64
	return func(i int, msg *nats.Msg) {
		m, body := &r.Messages[i], &r.bodies[i]
		if m.State == tracker.Dead {
			letter := deadletter.Wrap(d.names, m.Subject, originalHeader(m, body), body.Data, problem.Error(*m.Fault))
			letter.Header.Set(header.MsgID, d.msgID(m))
			msg.Subject, msg.Header, msg.Data = letter.Subject, letter.Header, letter.Data
			return
		}
		clear(h)
		msg.Subject, msg.Header, msg.Data = m.Subject, h, body.Data
		if processed := r.plans[i].processed; processed != nil {
			msg.Subject, msg.Data = processed.Subject, processed.Body
			for name, values := range processed.Header {
				if header.IsUsers(name) {
					h[name] = values
				}
			}
		} else {
			addUserHeaders(h, body.Header)
		}
		if own[0], own[2] = m.RunID(), d.msgID(m); m.FirstDue() != due {
			due, own[1] = m.FirstDue(), dueText(m)
		}
		h[header.ID], h[header.Due], h[header.MsgID] = own[0:1], own[1:2], own[2:3]
	}
}

func dueText(m *tracker.Message) string {
	return time.Unix(0, m.FirstDue()).UTC().Format(time.RFC3339Nano)
}

// originalHeader is packed. For a message whose body is lost it has what the tracker knows.
// A run of a series becomes a message of its own, so that retrying it leaves the series alone.
func originalHeader(m *tracker.Message, body *codec.Body) string {
	h := nats.Header{}
	switch {
	case body.Lost:
		header.AddGiven(h, header.Tags, strings.Join(m.Tags, ","))
	case m.Series == nil:
		return body.Header
	default:
		for name, value := range header.Unpack(body.Header) {
			h.Add(name, value)
		}
		header.Remove(h, header.ID, header.In, header.At, header.Cron, header.Missed, header.Until, header.Count, header.Jitter, header.IfExists)
	}
	h[header.ID], h[header.At] = []string{m.RunID()}, []string{dueText(m)}
	return header.Pack(h)
}

// msgID is the same for every attempt, by any instance. The time at which the message was stored
// tells it from one with the same sequence in a log that was deleted or restored.
func (d *dispatcher) msgID(m *tracker.Message) string {
	var buffer [96]byte
	id := append(append(buffer[:0], d.names.Name...), '-')
	id = append(strconv.AppendUint(id, m.Seq, 10), '-')
	if id = strconv.AppendInt(id, m.Stored, 36); m.Series != nil {
		id = strconv.AppendInt(append(id, '-'), m.Series.Tick, 36)
	}
	return string(id)
}

func addUserHeaders(h nats.Header, packed string) {
	for name, value := range header.Unpack(packed) {
		if header.IsUsers(name) {
			h.Add(name, value)
		}
	}
}
