package e2e

import (
	"strconv"
	"testing"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// In these tests, an order that is placed starts a timeout on due.<region>, and its payment cancels it.
const (
	placed      = "EVENTS:later.placed.*=due.* delay=1h "
	paid        = "EVENTS:later.paid.*=due.* cancel "
	paidInOther = "OTHER:other.paid.*=due.* cancel "

	byHeader = "id-header=Order"
	byField  = "id-field=order.id"
)

// emitOrder publishes a message that has the ID both in the header Order and in the field order.id.
func (s *sourceRig) emitOrder(subject, id string, headers ...string) {
	s.T.Helper()
	emit(s.Rig, subject, `{"order":{"id":"`+id+`"}}`, append(headers, "Order:"+id)...)
}

// place publishes an order in the region eu, and waits until its timeout is in this state.
func (s *sourceRig) place(id string, state client.State, headers ...string) {
	s.T.Helper()
	s.emitOrder("later.placed.eu", id, headers...)
	s.AwaitState("due.eu", id, state)
}

// awaitPayments returns once the payments that were published on the subject have been applied.
func (s *sourceRig) awaitPayments(subject string) {
	s.T.Helper()
	s.Publish("due.eu", "", inHour, "Delayer-Id:last")
	s.AwaitState("due.eu", "last", client.StatePending)
	s.emitOrder(subject, "last")
	s.AwaitState("due.eu", "last", client.StateCancelled)
}

func TestASourceCancelsInEitherOrderWithinItsHold(t *testing.T) {
	// eitherOrder gives the two messages of an order the same Nats-Msg-Id if they are in different
	// streams. The log then drops whichever comes second.
	eitherOrder := func(id, payments, subject string) func(*sourceRig) {
		return func(s *sourceRig) {
			msgID := func(order string) string {
				if payments == paid {
					return "Mine:" + order
				}
				return "Nats-Msg-Id:" + order
			}
			s.Stream(otherEvents)
			s.start(placed+id, payments+id+" hold=1h")
			s.place("unpaid", client.StatePending)
			s.place("placed-first", client.StatePending, msgID("placed-first"))
			s.emitOrder(subject, "placed-first", msgID("placed-first"))
			s.emitOrder(subject, "paid-first", msgID("paid-first"))
			s.awaitPayments(subject)
			s.place("paid-first", client.StateCancelled, msgID("paid-first"))
			s.AwaitState("due.eu", "placed-first", client.StateCancelled)

			rig.Equal(s.T, "the number pending", s.Status().Pending, 1)
			s.Publish("due.eu", "", now, "Delayer-Move:unpaid")
			s.expect(`{"order":{"id":"unpaid"}}`)
			s.requireAllReceived()
			s.requireClean()
		}
	}
	sourceCases(t, map[string]func(*sourceRig){
		"by a header, from one stream":  eitherOrder(byHeader, paid, "later.paid.eu"),
		"by a field, from one stream":   eitherOrder(byField, paid, "later.paid.eu"),
		"by a header, from two streams": eitherOrder(byHeader, paidInOther, "other.paid.eu"),
		"by a field, from two streams":  eitherOrder(byField, paidInOther, "other.paid.eu"),
	})
}

func TestASourceCancelsOnlyWhatItsMessageNames(t *testing.T) {
	sourceCases(t, map[string]func(*sourceRig){
		"not a later message, if it has no hold": func(s *sourceRig) {
			s.start(placed+byHeader, paid+byHeader)
			s.emitOrder("later.paid.eu", "1")
			s.awaitPayments("later.paid.eu")
			s.place("1", client.StatePending)
		},
		"not the same ID on another target": func(s *sourceRig) {
			s.start(placed+byHeader, paid+byHeader+" hold=1h")
			s.place("1", client.StatePending)
			s.emitOrder("later.paid.us", "1")
			s.awaitPayments("later.paid.eu")
			rig.Equal(s.T, "the state", s.Get("due.eu", "1").State, client.StatePending)
		},
		"by Delayer-Id first, whatever other headers it has": func(s *sourceRig) {
			s.start(placed+byHeader, paid+byHeader)
			s.place("1", client.StatePending)
			s.place("2", client.StatePending, "Delayer-Tags:red")
			s.emitOrder("later.paid.eu", "2", "Delayer-Id:1", now, "Delayer-Cancel-Tag:red", "Delayer-Unknown:x")
			s.AwaitState("due.eu", "1", client.StateCancelled)
			rig.Equal(s.T, "the other order", s.Get("due.eu", "2").State, client.StatePending)
			rig.Equal(s.T, "deliveries and dead letters", s.State(dueStream.Name).Msgs+s.State(deadStream).Msgs, 0)
		},
		"even if that message is too large for the log": func(s *sourceRig) {
			s.start(placed+byField, paid+byField)
			s.place("1", client.StatePending)
			emit(s.Rig, "later.paid.eu", `{"receipt":"`+tooLargeBody+`","order":{"id":1}}`)
			s.AwaitState("due.eu", "1", client.StateCancelled)
		},
		"not a message that reuses the ID, after a restore": func(s *sourceRig) {
			s.truncateOften()
			s.start(placed+byHeader, paid+byHeader)
			s.place("1", client.StatePending)
			s.emitOrder("later.paid.eu", "1")
			s.AwaitState("due.eu", "1", client.StateCancelled)
			s.place("1", client.StatePending)
			s.AwaitTruncated()
			s.backUpAndRestore()
			s.start()
			s.awaitPayments("later.paid.eu")
			rig.Equal(s.T, "the state", s.Get("due.eu", "1").State, client.StatePending)
		},
	})
}

func TestASourcesHoldIsTheDefaultOfItsCancelHeaders(t *testing.T) {
	t.Parallel()
	s := newSourceRig(t)
	s.start(placed + byHeader + " hold=1h")
	emit(s.Rig, "later.placed.eu", "", "Delayer-Cancel:1")
	emit(s.Rig, "later.placed.eu", "", "Delayer-Cancel-Tag:red")
	s.place("1", client.StateCancelled)
	s.place("2", client.StateCancelled, "Delayer-Tags:red")
	s.place("3", client.StatePending)
}

func TestAMessageOfASourceThatLacksItsIDIsDeadLettered(t *testing.T) {
	requireBadID := func(s *sourceRig, subject string, bodies ...string) {
		dead := s.Watch(deadStream)
		for _, body := range bodies {
			emit(s.Rig, subject, body)
			letter := dead.Next()
			rig.Equal(s.T, "the letter", letter.Header.Get("Delayer-Error-Code")+" "+string(letter.Data), "bad_id "+body)
		}
		rig.Equal(s.T, "the number pending", s.Status().Pending, 0)
	}
	withoutID := []string{
		``, `not JSON`, `[]`, `{"order":7}`, `{"order":{}}`, `{"id":7}`, `{"order":{"id":`,
		`{"order":{"id":null}}`, `{"order":{"id":""}}`, `{"order":{"id":true}}`, `{"order":{"id":[7]}}`,
		`{"order":{"id":1.5}}`, `{"order":{"id":1e999999999}}`,
	}
	sourceCases(t, map[string]func(*sourceRig){
		"a cancel without the header": func(s *sourceRig) {
			s.start(paid + byHeader)
			requireBadID(s, "later.paid.eu", "no header")
			// A retry would schedule the payment as if it were an order.
			rig.Contains(s.T, s.CLI(1, "dead", "retry", "1", "--in", "0s"), "stays", "cancel")
		},
		"a cancel without the field": func(s *sourceRig) {
			s.start(paid + byField)
			requireBadID(s, "later.paid.eu", withoutID...)
		},
		"a schedule without the field": func(s *sourceRig) {
			s.start(placed + byField)
			requireBadID(s, "later.placed.eu", withoutID...)
			// With a default ID, no payment could cancel the message.
			rig.Contains(s.T, s.CLI(1, "dead", "retry", "1"), "stays", "-H Delayer-Id")
			s.CLI(0, "dead", "retry", "1", "-H", "Delayer-Id:7")
			s.AwaitState("due.eu", "7", client.StatePending)
		},
	})
}

func TestANumberIsTheSameIDHoweverItIsWritten(t *testing.T) {
	t.Parallel()
	s := newSourceRig(t)
	s.start(placed+"id-field=orders.1.id", paid+"id-field=id")
	place := func(value string) {
		emit(s.Rig, "later.placed.eu", `{"orders": [{"id": "other"}, {"id": `+value+`}]}`)
	}
	// A float64 cannot tell this number from 9007199254740993.
	const neighbour = "9007199254740992"
	place(neighbour)
	for _, c := range []struct{ id, placed, paid string }{
		{"42", `42`, `"42"`},
		{"43", `43.0`, `4.3e1`},
		{"44", `"#44"`, `4400E-2`},
		{"45", `"4\u0035"`, `45`},
		{"1000", `1e3`, `1E+3`},
		{"-7", `-7`, `-7.00`},
		{"0", `0`, `-0.0`},
		{"9007199254740993", `9007199254740993`, `9.007199254740993e15`},
		{"123456789012345678901234567890", `123456789012345678901234567890`, `"123456789012345678901234567890"`},
	} {
		place(c.placed)
		s.AwaitState("due.eu", c.id, client.StatePending)
		emit(s.Rig, "later.paid.eu", `{"id": `+c.paid+`}`)
		s.AwaitState("due.eu", c.id, client.StateCancelled)
	}
	rig.Equal(t, "the neighbouring number", s.Get("due.eu", neighbour).State, client.StatePending)
}

func TestAStartingSidecarWaitsForTheCancelsOfAnOriginThatWasCreatedAgain(t *testing.T) {
	t.Parallel()
	s := newSourceRig(t)
	s.Stream(otherEvents)
	s.start("EVENTS:later.placed.*=due.* delay=1ms "+byHeader, paidInOther+"hold=1h "+byHeader)
	s.stop()
	before := s.State(rig.Log).LastSeq
	s.emitOrder("later.placed.eu", "paid")
	s.Eventually("the order is in the log", func() bool { return s.State(rig.Log).LastSeq > before })
	rig.Must(0, s.JS.DeleteStream(s.Ctx(), otherEvents.Name))(t)
	s.Stream(otherEvents)
	s.emitOrder("other.paid.eu", "paid")
	// A cancel that comes after the due time still wins if no sidecar has released the message.
	s.start()
	s.AwaitStatus("the order has ended", func(status api.StatusReply) bool { return status.Pending == 0 })
	rig.Equal(t, "the order", s.Get("due.eu", "paid").State, client.StateCancelled)
}

func TestSidecarsThatStartTogetherAllWaitForTheCancelsThatTheLogDropped(t *testing.T) {
	t.Parallel()
	s := newSourceRig(t)
	s.Stream(otherEvents)
	s.start("EVENTS:later.placed.*=due.* delay=1ms "+byHeader, paidInOther+"hold=1h "+byHeader)
	s.stop()
	const orders = 8
	before := s.State(rig.Log).LastSeq
	emitAll := func(subjectRoot string) {
		for i := range orders {
			id := strconv.Itoa(i)
			s.emitOrder(subjectRoot+id, id, "Nats-Msg-Id:order-"+id)
		}
	}
	emitAll("later.placed.")
	s.Eventually("the orders are in the log", func() bool { return s.State(rig.Log).LastSeq >= before+orders })
	emitAll("other.paid.")

	for _, process := range []*rig.Process{s.Serve(), s.Serve()} {
		process.AwaitLog("msg=holding")
	}
	s.AwaitStatus("the orders have ended", func(status api.StatusReply) bool {
		return status.Ended["cancelled"]+status.Ended["delivered"] == orders
	})
	rig.Equal(t, "the number of timeouts", s.State(dueStream.Name).Msgs, 0)
}
