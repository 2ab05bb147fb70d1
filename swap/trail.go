package swap

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/nats-delayer/delayer/internal/processing"
)

// Trail has what the shadow steps of a chain need to see a message later: copies of the message, as it stood when it
// passed them. It is for the sidecar and is not part of the public API.
//
// Get a trail from [Pipeline.Trail] or [Chain.UnprocessedTrail]. Call Detach before keeping it for long, and then
// either RunShadows or Miss. It belongs to one goroutine at a time, and holds no reference to its chain.
type Trail struct {
	chain         *Chain
	scheduledBody []byte
	// stops has a copy for the first shadow step, and another wherever a live step has had the message since.
	stops []stop
	// end is the index after the last step that the message reached.
	end int
}

// stop is a message as it reached the step at an index.
type stop struct {
	at  int
	msg Message
}

// shallowCopy returns a copy that a built-in processor cannot affect, since those never write into a slice.
func shallowCopy(msg *Message) Message {
	copied := *msg
	copied.Header = maps.Clone(msg.Header)
	return copied
}

// UnprocessedTrail returns the trail of a message that no live step applies to. The trail takes over the message.
func (c *Chain) UnprocessedTrail(msg Message) *Trail {
	return &Trail{chain: c, scheduledBody: msg.Body, stops: []stop{{msg: msg}}, end: len(c.steps)}
}

// Bytes returns the size of the headers and the bodies that a trail has after Detach.
func (t *Trail) Bytes() int {
	last := t.scheduledBody
	size := len(last)
	for i := range t.stops {
		msg := &t.stops[i].msg
		if !isSameSlice(msg.Body, last) {
			last = msg.Body
			size += len(last)
		}
		for name, values := range msg.Header {
			for _, value := range values {
				size += len(name) + len(value)
			}
		}
	}
	return size
}

// Detach copies the bodies, each of which may keep a whole page in memory.
func (t *Trail) Detach() {
	original := t.scheduledBody
	copied := bytes.Clone(original)
	t.scheduledBody = copied
	for i := range t.stops {
		msg := &t.stops[i].msg
		if !isSameSlice(msg.Body, original) {
			original = msg.Body
			copied = bytes.Clone(original)
		}
		msg.Body = copied
	}
}

func isSameSlice(a, b []byte) bool {
	return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0])
}

// Miss counts the message as missed by the shadow steps that it reached.
func (t *Trail) Miss() {
	for i := range t.stops {
		end := t.end
		if i+1 < len(t.stops) {
			end = t.stops[i+1].at
		}
		countMissed(t.chain.steps[t.stops[i].at:end], t.stops[i].msg.Subject)
	}
}

// MissShadows counts a message that has no trail as missed by the shadow steps that apply to its subject.
func (c *Chain) MissShadows(subject string) { countMissed(c.steps, subject) }

func countMissed(steps []*step, subject string) {
	for _, s := range steps {
		if s.isShadow() && s.appliesTo(subject) {
			s.tally.addMissed()
		}
	}
}

// RunShadows passes the message through the shadow steps, and counts what each would have done. The caller holds cpu,
// which is given up while a step waits. If the chain has been replaced, the message counts as missed.
func (t *Trail) RunShadows(ctx context.Context, rules processing.Rules, cpu sync.Locker) {
	if ctx.Err() != nil || !t.chain.refIfRunning() {
		t.Miss()
		return
	}
	defer t.chain.Unref()
	t.walk(ctx, rules, cpu, func(s *step, msg *Message, tried *trial) {
		// A processor that was stopped has said nothing about its message.
		if ctx.Err() != nil {
			s.tally.addMissed()
		} else {
			s.tally.add(msg, tried)
		}
	})
}

// walk tries each shadow step on the message as the earlier steps, both live and shadow, have left it.
func (t *Trail) walk(ctx context.Context, rules processing.Rules, cpu sync.Locker, report func(*step, *Message, *trial)) {
	shown := redactor{chain: t.chain, scheduledBody: t.scheduledBody, inShadow: true}
	msg := shallowCopy(&t.stops[0].msg)
	msg.Shadow = true
	// A deferral by a live step was not this step's, which sees each message only once.
	msg.Deferred = false
	next := 1
	for at := t.stops[0].at; at < t.end; at++ {
		if next < len(t.stops) && t.stops[next].at == at {
			repeatChanges(&msg, &t.stops[next-1].msg, &t.stops[next].msg)
			next++
		}
		s := t.chain.steps[at]
		if !s.isShadow() || !s.appliesTo(msg.Subject) {
			continue
		}
		tried := s.try(ctx, &msg, rules, shown, cpu)
		report(s, &msg, &tried)
		if !tried.reachesNextStep() {
			return
		}
	}
}

// repeatChanges makes the changes to a shadow's message that live steps made to the real one. The live steps are not
// called again, since that could have effects.
func repeatChanges(msg, before, after *Message) {
	if after.Subject != before.Subject {
		msg.Subject = after.Subject
	}
	if !bytes.Equal(after.Body, before.Body) {
		msg.Body = after.Body
	}
	for name := range before.Header {
		if _, kept := after.Header[name]; !kept {
			delete(msg.Header, name)
		}
	}
	for name, values := range after.Header {
		if !slices.Equal(values, before.Header[name]) {
			msg.Header[name] = values
		}
	}
}
