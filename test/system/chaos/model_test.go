//go:build unix

package chaos

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/nats-delayer/delayer/internal/wire/api"
)

// eventKind is what happened in an event. The first four kinds are a user's calls.
type eventKind uint8

const (
	schedule eventKind = iota
	cancel
	move
	block
	// deliver takes effect between a message's due time and the time at which the target stored it.
	deliver
	// finish is the moment at the end of the test when no message was pending any more.
	finish
)

func (k eventKind) String() string {
	return [...]string{"schedule", "cancel", "move", "block", "deliver", "finish"}[k]
}

// answer is what a user was told about a call.
type answer uint8

const (
	// unknown means that the call failed or timed out.
	unknown answer = iota
	// stored is the acknowledgement of a publish. It does not say what effect the publish had.
	stored
	// done means that the message was cancelled or moved.
	done
	tooLate
	notFound
)

func (a answer) String() string {
	return [...]string{"unknown", "stored", "done", "too_late", "not_found"}[a]
}

// answerOfResult translates the result in an API reply.
var answerOfResult = map[string]answer{
	api.Cancelled: done,
	api.Moved:     done,
	api.TooLate:   tooLate,
	api.NotFound:  notFound,
}

// event is a user's call or a delivery. Its times are in Unix nanoseconds. All the processes share
// this machine's clock, so their times can be compared.
type event struct {
	kind   eventKind
	answer answer
	// version is set for a schedule and for a delivery.
	version uint8
	// due is set for a schedule, a move and a delivery.
	due int64
	// The event took effect at some moment from start to end, unless its answer is unknown.
	start, end int64
}

// trace is all the events of one message ID.
type trace struct {
	id     int
	events []event
}

func (t *trace) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "ID %d on %s:", t.id, subjectOf(t.id))
	for _, e := range t.events {
		fmt.Fprintf(&text, "\n  %s to %s  %s", timeOfDay(e.start), timeOfDay(e.end), e.kind)
		if e.version != 0 {
			fmt.Fprintf(&text, " version %d", e.version)
		}
		if e.due != 0 {
			fmt.Fprintf(&text, " due %s", timeOfDay(e.due))
		}
		fmt.Fprintf(&text, ": %s", e.answer)
	}
	return text.String()
}

func timeOfDay(unixNanos int64) string {
	return time.Unix(0, unixNanos).UTC().Format("15:04:05.0000")
}

// phase is how far the model's message has got.
type phase uint8

const (
	absent phase = iota
	pending
	delivered
	cancelled
)

// The true answer to a cancel and to a move, in each phase.
var (
	cancelAnswers = [...]answer{absent: notFound, pending: done, delivered: tooLate, cancelled: done}
	moveAnswers   = [...]answer{absent: notFound, pending: done, delivered: tooLate, cancelled: notFound}
)

// state is the model's view of the newest message with an ID. The model is an ideal scheduler: a
// single machine that does each thing instantly and never fails.
type state struct {
	phase   phase
	version uint8
	due     int64
	blocked bool
}

// step reports whether the model allows the event in this state, and returns the next state.
func (s state) step(e *event) (allowed bool, next state) {
	next = s
	switch e.kind {
	case schedule:
		next.phase = pending
		next.version = e.version
		next.due = e.due
		allowed = true
	case cancel:
		truth := cancelAnswers[s.phase]
		if truth == done {
			next.phase = cancelled
		}
		allowed = e.answer.agreesWith(truth)
	case move:
		truth := moveAnswers[s.phase]
		if truth == done {
			next.due = e.due
		}
		allowed = e.answer.agreesWith(truth)
	case block:
		next.blocked = true
		allowed = true
	case deliver:
		next.phase = delivered
		isNewest := s.version == e.version && s.due == e.due
		allowed = s.phase == pending && !s.blocked && isNewest
	case finish:
		// A message that is still pending in the model was lost, unless a block stopped it.
		allowed = s.phase != pending || s.blocked
	}
	return allowed, next
}

// agreesWith reports whether a user's answer is the true answer, or says nothing about the result.
func (a answer) agreesWith(truth answer) bool {
	return a == truth || a == unknown || a == stored
}

var idealScheduler = porcupine.Model{
	Init: func() any { return state{} },
	Step: func(before, input, _ any) (bool, any) { return before.(state).step(input.(*event)) },
}

// isLinearizable reports whether the model could have produced the trace. That is so if each event
// can be given a moment between its start and its end, such that the model allows the events in that
// order. The argument is the time of the finish event.
func (t *trace) isLinearizable(finished int64) bool {
	operations := []porcupine.Operation{{Input: &event{kind: finish}, Call: finished, Return: finished}}
	for i := range t.events {
		e := &t.events[i]
		operation := porcupine.Operation{Input: e, Call: e.start, Return: e.end}
		// A call with no answer may take effect at any later time. If it is ordered after the finish,
		// that stands for a call that never took effect.
		if e.answer == unknown {
			operation.Return = math.MaxInt64
		}
		operations = append(operations, operation)
	}
	return porcupine.CheckOperations(idealScheduler, operations)
}

func TestTheModelRefusesEachBrokenPromise(t *testing.T) {
	// The message is scheduled by time 1, due at 10, and stored by its target at 20.
	scheduled := event{kind: schedule, answer: stored, version: 1, due: 10, start: 0, end: 1}
	delivery := event{kind: deliver, answer: stored, version: 1, due: 10, start: 10, end: 20}

	perhapsScheduled := event{kind: schedule, answer: unknown, version: 1, due: 10, start: 0, end: 1}
	blocked := event{kind: block, answer: stored, start: 5, end: 6}
	moved := event{kind: move, answer: done, due: 15, start: 5, end: 6}
	replaced := event{kind: schedule, answer: stored, version: 2, due: 30, start: 11, end: 12}
	secondDelivery := event{kind: deliver, answer: stored, version: 2, due: 30, start: 30, end: 31}
	cancelCall := func(a answer, start, end int64) event {
		return event{kind: cancel, answer: a, start: start, end: end}
	}

	cases := []struct {
		name         string
		events       []event
		linearizable bool
	}{
		{"delivered", []event{scheduled, delivery}, true},
		{"lost", []event{scheduled}, false},
		{"never stored", []event{perhapsScheduled}, true},
		{"delivered but never scheduled", []event{delivery}, false},
		{"delivered twice", []event{scheduled, delivery, delivery}, false},
		{"too late, and delivered", []event{scheduled, cancelCall(tooLate, 9, 11), delivery}, true},
		{"too late, but not delivered", []event{scheduled, cancelCall(tooLate, 9, 11)}, false},
		{"too late before the due time", []event{scheduled, cancelCall(tooLate, 5, 6), delivery}, false},
		{"cancelled, but delivered", []event{scheduled, cancelCall(done, 15, 16), delivery}, false},
		{"cancelled by header, but delivered", []event{scheduled, cancelCall(stored, 5, 6), delivery}, false},
		{"perhaps cancelled, and not delivered", []event{scheduled, cancelCall(unknown, 5, 6)}, true},
		{"blocked, but delivered", []event{scheduled, blocked, delivery}, false},
		{"moved, but delivered at the old time", []event{scheduled, moved, delivery}, false},
		{"not found, though it was stored", []event{scheduled, cancelCall(notFound, 5, 6), delivery}, false},
		{"replaced in flight, and both delivered", []event{scheduled, delivery, replaced, secondDelivery}, true},
	}
	for _, c := range cases {
		got := (&trace{events: c.events}).isLinearizable(100)
		if got != c.linearizable {
			t.Errorf("%s: isLinearizable returned %t, want %t", c.name, got, c.linearizable)
		}
	}
}
