package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

const (
	// onlyA and onlyB each take a part of what allOfEvents takes, to the same targets.
	onlyA = "EVENTS:later.a=due.a delay=1ms id-header=Order"
	onlyB = "EVENTS:later.b=due.b delay=1ms id-header=Order"

	startFirst = " start=first"
)

func TestAFilterThatIsChangedAndChangedBackTakesNothingAgain(t *testing.T) {
	widenAndNarrow := func(start string) func(*sourceRig) {
		return func(s *sourceRig) {
			s.start(onlyA + start)
			s.expect(s.emitMany("later.a", "narrow", 3)...)
			s.start(allOfEvents + start)
			s.emitAndCancel("a", "cancelled")
			s.expect(s.emitMany("later.a", "wide", 9)...)
			s.start(onlyA + start)
			s.expectNoMore("later.a")
			s.requireClean()
		}
	}
	sourceCases(t, map[string]func(*sourceRig){
		"with start=new":   widenAndNarrow(""),
		"with start=first": widenAndNarrow(startFirst),
		"and a wider one with start=first takes what the narrow one left": func(s *sourceRig) {
			s.takeAndTruncate(allOfEvents + startFirst)
			s.start(onlyA + startFirst)
			left := s.emitMany("later.b", "left", 5)
			s.expect(s.emitMany("later.a", "narrow", 5)...)
			s.start(allOfEvents + startFirst)
			s.expect(left...)
			s.expectNoMore("later.b")
		},
		"when it is split in two and joined again": func(s *sourceRig) {
			for _, sources := range [][]string{{allOfEvents}, {onlyA + startFirst, onlyB}, {allOfEvents + startFirst}} {
				s.start(sources...)
				s.expect(s.emitMany("later.a", "a", 3)...)
				s.expect(s.emitMany("later.b", "b", 3)...)
			}
			s.expectNoMore("later.b")
		},
	})
}

func TestASourceThatIsChangedWhileItLagsGoesOnWhereItStopped(t *testing.T) {
	// lagging runs the first source until it stalls, changes it to the second, and returns the bodies on
	// later.a that the first did not take.
	lagging := func(s *sourceRig, first, second string) (behind []string) {
		s.start(first)
		s.expect(s.emitMany("later.a", "taken", 5)...)
		large, resume := s.stall("later.a")
		behind = append(s.emitMany("later.a", "behind", 20), large)
		s.start(second)
		resume()
		return behind
	}
	sourceCases(t, map[string]func(*sourceRig){
		"another target": func(s *sourceRig) {
			behind := lagging(s, allOfEvents, strings.Replace(allOfEvents, "due.>", "due.new.>", 1))
			for _, delivery := range s.expect(behind...) {
				rig.Equal(s.T, "the subject", delivery.Subject, "due.new.a")
			}
			s.expectNoMore("later.a")
			s.requireClean()
		},
		"a wider filter with start=new": func(s *sourceRig) {
			s.start(onlyA)
			s.emitMany("later.b", "before the change", 5)
			behind := lagging(s, onlyA, allOfEvents)
			s.expect(slices.Concat(behind, s.emitMany("later.b", "after the change", 5))...)
			s.expectNoMore("later.b")
			s.requireClean()
		},
		"a wider filter with start=first": func(s *sourceRig) {
			older := s.emitMany("later.b", "before the change", 5)
			behind := lagging(s, onlyA, allOfEvents+startFirst)
			s.expect(slices.Concat(behind, older)...)
			s.expectNoMore("later.b")
			s.requireClean()
		},
		"a narrower filter with start=new": func(s *sourceRig) {
			s.expect(lagging(s, allOfEvents, onlyA)...)
			s.emitMany("later.b", "left out", 5)
			s.expectNoMore("later.a")
			s.requireClean()
		},
		"a narrower filter with start=first": func(s *sourceRig) {
			s.expect(lagging(s, allOfEvents, onlyA+startFirst)...)
			s.expectNoMore("later.a")
			s.requireClean()
		},
	})
}

func TestASourceThatIsRemovedAndAddedAgainFollowsItsStart(t *testing.T) {
	// removeAndPublish returns the bodies that are published while there is no source.
	removeAndPublish := func(s *sourceRig) []string {
		s.expect(s.emitMany("later.a", "taken", 5)...)
		s.start("none")
		return s.emitMany("later.a", "meanwhile", 5)
	}
	sourceCases(t, map[string]func(*sourceRig){
		"start=new leaves out what was published meanwhile": func(s *sourceRig) {
			s.start(allOfEvents)
			removeAndPublish(s)
			s.start(allOfEvents)
			s.expectNoMore("later.a")
			s.requireClean()
		},
		"start=first takes only what was never taken": func(s *sourceRig) {
			older := s.emitMany("later.a", "before the source", 5)
			s.start(allOfEvents)
			s.emitAndCancel("a", "cancelled")
			meanwhile := removeAndPublish(s)
			s.start(allOfEvents + startFirst)
			s.expect(slices.Concat(older, meanwhile)...)
			s.expectNoMore("later.a")
			s.requireClean()
		},
		"start=first takes nothing again after a truncation and a restore": func(s *sourceRig) {
			s.takeAndTruncate(allOfEvents + startFirst)
			meanwhile := removeAndPublish(s)
			s.start(allOfEvents + startFirst)
			s.expect(meanwhile...)
			s.AwaitTruncated()
			s.backUpAndRestore()
			s.start()
			s.expectNoMore("later.a")
		},
	})
}
