package e2e

import (
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

// hops is a stream that one source delivers to, and that another takes from.
var hops = natsjs.StreamConfig{Name: "HOPS", Subjects: []string{"hop.>"}}

const (
	eventsToHops = "EVENTS:later.>=hop.> delay=1ms id-header=Order"
	hopsToDue    = "HOPS:hop.>=due.> delay=1ms"
)

func TestALoopThroughASourceIsStoppedAndNamed(t *testing.T) {
	// requireStops sends one message into the loop. The dead letter ends it, so the counts are final.
	requireStops := func(s *sourceRig) {
		dead := s.Watch(deadStream)
		emit(s.Rig, "later.a", "goes round", "Order:1")
		const most = 3 // the message and two deliveries
		s.Eventually("the loop has ended or run on", func() bool {
			return s.State(deadStream).Msgs > 0 || s.State(events.Name).Msgs > most
		})
		rig.Equal(s.T, "whether the loop has run on", s.State(events.Name).Msgs > most, false)
		letter := dead.Next()
		rig.Equal(s.T, "the letter", letter.Header.Get("Delayer-Error-Code")+" "+string(letter.Data), "source_loop goes round")
		awaitProblem(s.Rig, "loop")
		awaitNothingPending(s.Rig)
		rig.Equal(s.T, "the number of dead letters", s.State(deadStream).Msgs, 1)
	}
	const routeBack = "name: back, subjects: [due.a], route: {to: later.a}"
	republishBack := func(c *natsjs.StreamConfig) { c.RePublish = &natsjs.RePublish{Source: "due.>", Destination: "later.>"} }
	sourceCases(t, map[string]func(*sourceRig){
		"by a route": func(s *sourceRig) {
			s.start(allOfEvents)
			apply(s.Rig, routeBack)
			requireStops(s)
			s.expectNoMore("later.b")
		},
		"by a route, though a processor removes the header that shows it": func(s *sourceRig) {
			s.start(allOfEvents)
			apply(s.Rig, "name: strip, headers: {remove: [Via-Delayer]}", routeBack)
			requireStops(s)
		},
		"by the republish of the target stream": func(s *sourceRig) {
			s.Edit(dueStream.Name, republishBack)
			s.start(allOfEvents)
			requireStops(s)
		},
		"by a route, through two sources": func(s *sourceRig) {
			s.Stream(hops)
			s.start(eventsToHops, hopsToDue)
			apply(s.Rig, routeBack)
			requireStops(s)
		},
		"by a republish, through two sources": func(s *sourceRig) {
			s.Stream(hops)
			s.Edit(dueStream.Name, republishBack)
			s.start(eventsToHops, hopsToDue)
			requireStops(s)
		},
	})
}

func TestAChainOfSourcesIsNoLoop(t *testing.T) {
	requireDelivers := func(s *sourceRig, subject string) {
		s.expect(s.emitMany(subject, "chained", 5)...)
		s.expectNoMore(subject)
		s.requireClean()
		rig.Equal(s.T, "the number of dead letters", s.State(deadStream).Msgs, 0)
	}
	sourceCases(t, map[string]func(*sourceRig){
		"through two streams": func(s *sourceRig) {
			s.Stream(hops)
			s.start(eventsToHops, hopsToDue)
			requireDelivers(s, "later.a")
		},
		"through one stream three times": func(s *sourceRig) {
			s.start("EVENTS:later.1=later.2 delay=1ms", "EVENTS:later.2=later.3 delay=1ms", "EVENTS:later.3=due.a delay=1ms")
			requireDelivers(s, "later.1")
		},
	})
}
