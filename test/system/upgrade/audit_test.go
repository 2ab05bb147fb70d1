package upgrade

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// delivery is a message as the target stream stored it.
type delivery struct {
	subject string
	body    string
	stored  time.Time
}

// readDeliveries returns everything in the target stream, by the ID of the message.
func readDeliveries(r *rig.Rig) map[string][]delivery {
	deliveries := map[string][]delivery{}
	r.Each(r.Open(orders.Name), func(msg natsjs.Msg) {
		id := msg.Headers().Get("Delayer-Id")
		deliveries[id] = append(deliveries[id], delivery{
			subject: msg.Subject(),
			body:    string(msg.Data()),
			stored:  rig.Must(msg.Metadata())(r.T).Timestamp,
		})
	})
	return deliveries
}

// audit compares what users were told with what the target stored, and returns each broken promise.
// docs/reference/promises.md numbers the promises.
func audit(messages []message, deliveries map[string][]delivery) []string {
	var breaches []string
	scheduled := map[string]bool{}
	for _, m := range messages {
		scheduled[m.id] = true
		if breach := auditMessage(m, deliveries[m.id]); breach != "" {
			breaches = append(breaches, fmt.Sprintf("%s on %s: %s", m.id, m.subject, breach))
		}
	}
	for id := range deliveries {
		if !scheduled[id] {
			breaches = append(breaches, fmt.Sprintf("%q was delivered, but never scheduled", id))
		}
	}
	return breaches
}

// auditMessage returns the promise that was broken for one message, or "" if all were kept.
func auditMessage(m message, deliveries []delivery) string {
	delivered := len(deliveries) > 0
	cancelled := !m.cancelSent.IsZero()
	cancelledInTime := cancelled && m.cancelConfirmed.Before(m.due)
	switch {
	case m.err != nil:
		return "a call failed: " + m.err.Error()
	case !cancelled && !delivered:
		return "P1: it was lost"
	case len(deliveries) > 1:
		return "P5: it was stored twice"
	case delivered && (deliveries[0].body != m.body() || deliveries[0].subject != m.subject):
		return "P1: its body or subject was changed"
	case delivered && deliveries[0].stored.Before(m.due):
		return "P2: it was early"
	case delivered && cancelledInTime:
		return "P3: it was delivered after a cancel that was stored before the due time"
	case m.answer == client.Cancelled && delivered:
		return "P4: its cancel said cancelled, but it was delivered"
	case m.answer == client.TooLate && !delivered:
		return "P4: its cancel said too_late, but it was not delivered"
	case m.answer == client.NotFound:
		return "P4: its cancel said not_found"
	}
	return ""
}

func TestTheAuditNoticesEachBrokenPromise(t *testing.T) {
	due := time.Now()
	before, after := due.Add(-time.Millisecond), due.Add(time.Millisecond)
	plain := message{id: "m", subject: "a", due: due}
	cancelled := func(at time.Time, answer client.Result) message {
		return message{id: "m", subject: "a", due: due, cancelSent: at, cancelConfirmed: at, answer: answer}
	}
	onTime := delivery{subject: "a", body: plain.body(), stored: due}

	for _, c := range []struct {
		want       string
		message    message
		deliveries []delivery
	}{
		{"lost", plain, nil},
		{"twice", plain, []delivery{onTime, onTime}},
		{"changed", plain, []delivery{{subject: "a", body: "other", stored: due}}},
		{"early", plain, []delivery{{subject: "a", body: plain.body(), stored: before}}},
		{"P3", cancelled(before, ""), []delivery{onTime}},
		{"said cancelled", cancelled(after, client.Cancelled), []delivery{onTime}},
		{"said too_late", cancelled(after, client.TooLate), nil},
		{"said not_found", cancelled(after, client.NotFound), nil},
		{"a call failed", message{id: "m", err: errors.New("timeout")}, nil},
		{"never scheduled", message{id: "other", cancelSent: after}, []delivery{onTime}},
	} {
		breaches := audit([]message{c.message}, map[string][]delivery{"m": c.deliveries})
		rig.Contains(t, strings.Join(breaches, "\n"), c.want)
	}
}
