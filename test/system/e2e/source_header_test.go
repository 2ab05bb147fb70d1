package e2e

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

// A partition ignores a copy that it has applied before. These tests are about messages that only look like one.
func TestAMessageThatLooksLikeACopyIsNotIgnored(t *testing.T) {
	sourceCases(t, map[string]func(*sourceRig){
		"the origin has it from a source of its own": func(s *sourceRig) {
			s.Stream(otherEvents)
			s.Edit(events.Name, func(c *natsjs.StreamConfig) { c.Sources = []*natsjs.StreamSource{{Name: otherEvents.Name}} })
			s.start("EVENTS:other.>=due.> delay=1ms")
			s.expectNoMore("other.a")
		},
		"its dead letter is retried": func(s *sourceRig) {
			s.start("EVENTS:later.>=due.>")
			dead := s.Watch(deadStream)
			emit(s.Rig, "later.a", "copied")
			emit(s.Rig, "later.a", "fetched", s.usedMsgID())
			dead.Expect("copied", "fetched")
			for _, letter := range []string{"1", "2"} {
				s.CLI(0, "dead", "retry", letter, "--in", "0s")
			}
			s.expect("copied", "fetched")
			s.expectNoMore("later.a")
		},
	})
}

func TestAFetchedMessageIsDeliveredLikeACopiedOne(t *testing.T) {
	t.Parallel()
	s := newSourceRig(t)
	s.start(allOfEvents)
	describe := func(msg *nats.Msg) string {
		return fmt.Sprint(msg.Subject, slices.Sorted(maps.Keys(msg.Header)), msg.Header["Delayer-Id"], msg.Header["mine"])
	}
	emit(s.Rig, "later.a", "\xff", "Order:#7", "mine:1", "mine:2", "Nats-Msg-Id:new")
	copied := s.expect("\xff")[0]
	emit(s.Rig, "later.a", "\xff", "Order:#7", "mine:1", "mine:2", s.usedMsgID())
	rig.Equal(t, "the delivery", describe(s.expect("\xff")[0]), describe(copied))
}
