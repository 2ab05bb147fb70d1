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

type verb uint8

const (
	schedule verb = iota
	cancel
	move
	putBlock
	// leave happens between a delivery's due time and the time at which the target stored it.
	leave
	// finish is when nothing was pending any more.
	finish
)

type answer uint8

const (
	unknown answer = iota
	// stored is an acknowledgement, which tells no result.
	stored
	done
	tooLate
	notFound
)

var answers = map[string]answer{api.Cancelled: done, api.Moved: done, api.TooLate: tooLate, api.NotFound: notFound}

// event's times are Unix nanoseconds. Every process has the one clock of this machine.
type event struct {
	verb             verb
	answer           answer
	version          uint8
	due              int64
	called, returned int64
}

// story is what happened under one ID.
type story struct {
	id       int
	versions uint8
	events   []event
}

func (s *story) String() string {
	clock := func(nanos int64) string { return time.Unix(0, nanos).UTC().Format("15:04:05.0000") }
	var text strings.Builder
	fmt.Fprintf(&text, "ID %d on %s:", s.id, subjectOf(s.id))
	for _, e := range s.events {
		fmt.Fprintf(&text, "\n  %s to %s  %s", clock(e.called), clock(e.returned), [...]string{"schedule", "cancel", "move", "block", "leave", "finish"}[e.verb])
		if e.version != 0 {
			fmt.Fprintf(&text, " version %d", e.version)
		}
		if e.due != 0 {
			fmt.Fprintf(&text, " due %s", clock(e.due))
		}
		fmt.Fprintf(&text, ": %s", [...]string{"unknown", "stored", "done", "too_late", "not_found"}[e.answer])
	}
	return text.String()
}

type phase uint8

const (
	absent phase = iota
	pending
	left
	cancelled
)

// state is that of the newest message under an ID, as if one machine did everything at once and never failed.
type state struct {
	phase   phase
	version uint8
	due     int64
	blocked bool
}

func (s state) after(e *event) (possible bool, _ state) {
	var truth answer
	switch e.verb {
	case schedule:
		return true, state{pending, e.version, e.due, s.blocked}
	case putBlock:
		s.blocked = true
		return true, s
	case leave:
		possible, s.phase = s.phase == pending && !s.blocked && s.version == e.version && s.due == e.due, left
		return possible, s
	case finish:
		return s.phase != pending || s.blocked, s
	case cancel:
		if truth = [...]answer{absent: notFound, pending: done, left: tooLate, cancelled: done}[s.phase]; truth == done {
			s.phase = cancelled
		}
	case move:
		if truth = [...]answer{absent: notFound, pending: done, left: tooLate, cancelled: notFound}[s.phase]; truth == done {
			s.due = e.due
		}
	}
	return e.answer <= stored || e.answer == truth, s
}

var specification = porcupine.Model{
	Init: func() any { return state{} },
	Step: func(before, input, _ any) (bool, any) { return before.(state).after(input.(*event)) },
}

// isPossible reports whether the events have an order, each within its own times, in which the model does the same.
func (s *story) isPossible(finished int64) bool {
	history := []porcupine.Operation{{Input: &event{verb: finish}, Call: finished, Return: finished}}
	for i := range s.events {
		e := &s.events[i]
		operation := porcupine.Operation{Input: e, Call: e.called, Return: e.returned}
		// Put after the finish, it never happened.
		if e.answer == unknown {
			operation.Return = math.MaxInt64
		}
		history = append(history, operation)
	}
	return porcupine.CheckOperations(specification, history)
}

func TestTheModelRefusesEachBrokenPromise(t *testing.T) {
	scheduled, delivered := event{schedule, stored, 1, 10, 0, 1}, event{leave, stored, 1, 10, 10, 20}
	for name, c := range map[string]struct {
		events   []event
		possible bool
	}{
		"delivered":                           {[]event{scheduled, delivered}, true},
		"lost":                                {[]event{scheduled}, false},
		"never stored":                        {[]event{{schedule, unknown, 1, 10, 0, 1}}, true},
		"made up":                             {[]event{delivered}, false},
		"stored twice":                        {[]event{scheduled, delivered, delivered}, false},
		"too late, and delivered":             {[]event{scheduled, {cancel, tooLate, 0, 0, 9, 11}, delivered}, true},
		"too late, and not delivered":         {[]event{scheduled, {cancel, tooLate, 0, 0, 9, 11}}, false},
		"too late before the due time":        {[]event{scheduled, {cancel, tooLate, 0, 0, 5, 6}, delivered}, false},
		"cancelled, and delivered":            {[]event{scheduled, {cancel, done, 0, 0, 15, 16}, delivered}, false},
		"cancelled by header, and delivered":  {[]event{scheduled, {cancel, stored, 0, 0, 5, 6}, delivered}, false},
		"perhaps cancelled, and not there":    {[]event{scheduled, {cancel, unknown, 0, 0, 5, 6}}, true},
		"blocked, and delivered":              {[]event{scheduled, {putBlock, stored, 0, 0, 5, 6}, delivered}, false},
		"moved, and delivered when it was":    {[]event{scheduled, {move, done, 0, 15, 5, 6}, delivered}, false},
		"not found, though it was stored":     {[]event{scheduled, {cancel, notFound, 0, 0, 5, 6}, delivered}, false},
		"replaced while leaving, and both go": {[]event{scheduled, delivered, {schedule, stored, 2, 30, 11, 12}, {leave, stored, 2, 30, 30, 31}}, true},
	} {
		if got := (&story{events: c.events}).isPossible(100); got != c.possible {
			t.Errorf("%s: possible is %t", name, got)
		}
	}
}
