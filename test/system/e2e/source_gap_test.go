package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

// These tests are about messages of an origin that the server does not copy.

const allOfOther = "OTHER:other.>=due.other.> delay=1ms id-header=Order"

// tooLargeBody fits in an origin, and not in the log.
var tooLargeBody = strings.Repeat("x", 1_044_000)

func TestAMessageWhoseMsgIDTheLogHasSeenIsStillDelivered(t *testing.T) {
	sourceCases(t, map[string]func(*sourceRig){
		"from two origins": func(s *sourceRig) {
			s.Stream(otherEvents)
			s.start(allOfEvents, allOfOther)
			emit(s.Rig, "other.a", "first", "Nats-Msg-Id:order-42")
			s.expect("first")
			emit(s.Rig, "later.a", "second", "Nats-Msg-Id:order-42", "Order:42", "Mine:1", "Mine:2")
			second := s.expect("second")[0]
			rig.Equal(s.T, "the subject, the ID and the header",
				fmt.Sprintln(second.Subject, second.Header.Get("Delayer-Id"), second.Header.Values("Mine")), "due.a 42 [1 2]\n")
			s.awaitCounts(0, 1, *s.site)
			s.expectNoMore("later.a")
			s.requireClean()
		},
		"when it was dropped while no sidecar ran": func(s *sourceRig) {
			s.truncateOften()
			s.start(allOfEvents)
			s.stop()
			emit(s.Rig, "later.a", "first", s.usedMsgID())
			emit(s.Rig, "later.a", "copied")
			emit(s.Rig, "later.b", "last", s.usedMsgID())
			s.start()
			s.expect("first", "copied", "last")
			s.expectNoMore("later.a")
		},
		"when the origin has a shorter duplicate window": func(s *sourceRig) {
			s.Edit(events.Name, shortenWindow)
			s.start(allOfEvents)
			emit(s.Rig, "later.a", "first", "Nats-Msg-Id:x")
			s.Eventually("the origin takes the ID again", func() bool {
				return !rig.Must(s.JS.PublishMsg(s.Ctx(), rig.Msg("later.a", "second", "Nats-Msg-Id:x")))(s.T).Duplicate
			})
			s.expect("first", "second")
			s.expectNoMore("later.a")
		},
		"while instances come and go": func(s *sourceRig) {
			s.truncateOften()
			s.start(allOfEvents)
			const rounds, each = 3, 20
			for round := range rounds {
				next := s.serve(allOfEvents)
				var bodies []string
				for i := range each {
					dropped := fmt.Sprint("dropped-", round, "-", i)
					emit(s.Rig, "later.a", dropped, s.usedMsgID())
					bodies = append(bodies, dropped)
					bodies = append(bodies, s.emitMany("later.b", "copied after "+dropped, 1)...)
				}
				// The oldest instance stops, so sooner or later it is the one that fetches.
				s.stop()
				s.site = &next
				s.expect(bodies...)
			}
			s.awaitCounts(0, rounds*each, *s.site, s.serve())
			s.expectNoMore("later.a")
		},
	})
}

func TestAMessageThatIsTooLargeForTheLogIsDeadLetteredByReference(t *testing.T) {
	// passOver has one message delivered on each side of the one that is too large, which is message 2.
	passOver := func(s *sourceRig) {
		dead := s.Watch(deadStream)
		emit(s.Rig, "later.a", "before")
		emit(s.Rig, "later.a", tooLargeBody, "Order:large")
		emit(s.Rig, "later.a", "behind")
		s.expect("before", "behind")
		letter := dead.Next()
		rig.Equal(s.T, "the subject", letter.Subject, "delayer.dead.due.a")
		rig.Equal(s.T, "the code", letter.Header.Get("Delayer-Error-Code"), "too_large")
		rig.Equal(s.T, "the size of the body", len(letter.Data), 0)
		rig.Contains(s.T, letter.Header.Get("Delayer-Error"), "EVENTS", " 2 ")
	}
	requireLetters := func(s *sourceRig, want uint64) {
		s.expectNoMore("later.a")
		rig.Equal(s.T, "the number of dead letters", s.State(deadStream).Msgs, want)
	}
	sourceCases(t, map[string]func(*sourceRig){
		"and its letter cannot be retried": func(s *sourceRig) {
			s.start(allOfEvents)
			passOver(s)
			rig.Contains(s.T, s.CLI(1, "dead", "retry", "1", "--in", "0s"), "stays", "too large")
			requireLetters(s, 1)
		},
		"once, through a restore": func(s *sourceRig) {
			s.truncateOften()
			s.start(allOfEvents)
			passOver(s)
			s.AwaitTruncated()
			s.backUpAndRestore()
			s.start()
			requireLetters(s, 1)
		},
		"as is each of several in a row": func(s *sourceRig) {
			for range 3 {
				emit(s.Rig, "later.a", tooLargeBody)
			}
			s.start(allOfEvents + startFirst)
			requireLetters(s, 3)
		},
		"if only the server's header makes it too large": func(s *sourceRig) {
			s.start(allOfEvents)
			limit := int(s.Open(rig.Log).CachedInfo().Config.MaxMsgSize)
			emit(s.Rig, "later.a", tooLargeBody[:limit-10])
			fits := tooLargeBody[:limit-300]
			emit(s.Rig, "later.a", fits)
			s.expect(fits)
			requireLetters(s, 1)
		},
	})
}

func TestMessagesThatTheOriginDropsBeforeTheyAreReadAreCounted(t *testing.T) {
	// missing stalls the source with 4 messages unread, of which drop removes count.
	missing := func(count uint64, drop func(*sourceRig)) func(*sourceRig) {
		return func(s *sourceRig) {
			s.start(allOfEvents)
			s.expect(s.emitMany("later.a", "taken", 5)...)
			s.expectNoMore("later.a")
			large, resume := s.stall("later.b")
			// None of them fits in the log, so the server copies none while the origin is removing them.
			unread := []string{"1" + large, "2" + large, "3" + large}
			for _, body := range unread {
				emit(s.Rig, "later.a", body)
			}
			drop(s)
			resume()
			s.expect(unread[count-1:]...)
			s.expectNoMore("later.a")
			s.awaitCounts(count, 2, *s.site)
			awaitProblem(s.Rig, "EVENTS", fmt.Sprintf("missed messages (%d)", count))

			s.start()
			s.awaitCounts(count, 2, *s.site)
		}
	}
	sourceCases(t, map[string]func(*sourceRig){
		"purged": missing(4, func(s *sourceRig) { removals["purged"](s.Rig, events.Name) }),
		"aged out": missing(4, func(s *sourceRig) {
			s.Edit(events.Name, func(c *natsjs.StreamConfig) {
				c.MaxAge = shortWindow
				c.Duplicates = shortWindow
			})
			s.Eventually("the origin is empty", func() bool { return s.State(events.Name).Msgs == 0 })
			s.Edit(events.Name, func(c *natsjs.StreamConfig) { c.MaxAge = 0 })
		}),
		"over the origin's limit": missing(2, func(s *sourceRig) {
			s.Edit(events.Name, func(c *natsjs.StreamConfig) { c.MaxMsgs = 2 })
		}),
		"deleted from the middle": missing(1, func(s *sourceRig) { s.Remove(events.Name, "later.b") }),
	})
}

func TestAHealthyOriginHasNoMissedMessages(t *testing.T) {
	// requireNoCount also requires that only the last message of expectNoMore was fetched.
	requireNoCount := func(s *sourceRig) {
		s.expectNoMore("later.a")
		s.requireClean()
		s.awaitCounts(0, 1, *s.site)
	}
	sourceCases(t, map[string]func(*sourceRig){
		"with other subjects": func(s *sourceRig) {
			s.start(onlyA)
			for range 3 {
				s.emitMany("later.b", "other", 50)
				s.expect(s.emitMany("later.a", "taken", 2)...)
			}
			requireNoCount(s)
		},
		"with other subjects that keep only their last message": func(s *sourceRig) {
			s.Edit(events.Name, func(c *natsjs.StreamConfig) { c.AllowRollup = true })
			s.start(onlyA)
			for range 3 {
				s.expect(s.emitMany("later.a", "taken", 2)...)
				emit(s.Rig, "later.b", "other", "Nats-Rollup:sub")
			}
			requireNoCount(s)
		},
		"with subjects that it no longer captures": func(s *sourceRig) {
			var bodies []string
			for _, name := range []string{"first", "second"} {
				s.emitMany("later.b", "other", 5)
				bodies = append(bodies, s.emitMany("later.a", name, 2)...)
			}
			s.Edit(events.Name, func(c *natsjs.StreamConfig) { c.Subjects = []string{"later.a"} })
			s.start(onlyA + startFirst)
			s.expect(bodies...)
			requireNoCount(s)
		},
		"that has other subjects from a source of its own": func(s *sourceRig) {
			s.Stream(otherEvents)
			s.Edit(events.Name, func(c *natsjs.StreamConfig) { c.Sources = []*natsjs.StreamSource{{Name: otherEvents.Name}} })
			s.start(allOfEvents)
			s.emitMany("other.a", "other", 5)
			s.Eventually("the origin has them", func() bool { return s.State(events.Name).Msgs == 5 })
			requireNoCount(s)
		},
		"that is a mirror with other subjects": func(s *sourceRig) {
			s.Stream(natsjs.StreamConfig{Name: "MIRROR", Mirror: &natsjs.StreamSource{Name: events.Name}})
			s.start(strings.Replace(onlyA, "EVENTS", "MIRROR", 1))
			s.emitMany("later.b", "other", 5)
			requireNoCount(s)
		},
		"with deletions from before the source was added": func(s *sourceRig) {
			bodies := s.emitMany("later.a", "old", 10)
			origin := s.Open(events.Name)
			rig.Must(0, origin.Purge(s.Ctx(), natsjs.WithPurgeSequence(4)))(s.T)
			for _, seq := range []uint64{6, 10} {
				rig.Must(0, origin.DeleteMsg(s.Ctx(), seq))(s.T)
			}
			s.start(allOfEvents + startFirst)
			s.expect(slices.Concat(bodies[3:5], bodies[6:9])...)
			requireNoCount(s)
		},
		"that is purged as soon as it is read": func(s *sourceRig) {
			s.start(allOfEvents)
			for range 3 {
				s.expect(s.emitMany("later.a", "taken", 5)...)
				removals["purged"](s.Rig, events.Name)
			}
			requireNoCount(s)
		},
		"that drops what was copied while no sidecar ran": func(s *sourceRig) {
			s.start(allOfEvents)
			s.stop()
			logBefore := s.State(rig.Log).LastSeq
			bodies := s.emitMany("later.a", "copied", 5)
			s.Eventually("the server has copied", func() bool { return s.State(rig.Log).LastSeq >= logBefore+5 })
			removals["purged"](s.Rig, events.Name)
			s.start()
			s.expect(bodies...)
			requireNoCount(s)
		},
	})
}

func TestTheServersOwnHeadersInAnOriginDoNoHarm(t *testing.T) {
	sourceCases(t, map[string]func(*sourceRig){
		"a delete marker is not delivered": func(s *sourceRig) {
			s.Edit(events.Name, func(c *natsjs.StreamConfig) {
				c.MaxAge = time.Second
				c.Duplicates = time.Second
				c.SubjectDeleteMarkerTTL = time.Minute
			})
			s.start(allOfEvents)
			emit(s.Rig, "later.a", "ages out")
			s.expect("ages out")
			s.Eventually("the log has the marker", func() bool {
				subjects := s.Subjects(rig.Log, "_DELAYER.*.in.due.a")
				return s.Last(rig.Log, subjects[0]).Header.Get("Nats-Marker-Reason") != ""
			})
			s.Edit(events.Name, func(c *natsjs.StreamConfig) { c.MaxAge = time.Hour })
			s.expectNoMore("later.a")
			s.requireClean()
			rig.Equal(s.T, "the number of dead letters", s.State(deadStream).Msgs, 0)
		},
		"a message with a TTL, a rollup or an expectation is delivered": func(s *sourceRig) {
			s.Edit(events.Name, func(c *natsjs.StreamConfig) {
				c.AllowMsgTTL = true
				c.AllowRollup = true
			})
			s.start(allOfEvents)
			for _, header := range []string{"Nats-TTL:1h", "Nats-Rollup:sub", "Nats-Expected-Stream:EVENTS"} {
				emit(s.Rig, "later.a", "copied with "+header, header)
				emit(s.Rig, "later.b", "fetched with "+header, header, s.usedMsgID())
				s.expect("copied with "+header, "fetched with "+header)
			}
			s.expectNoMore("later.a")
		},
	})
}
