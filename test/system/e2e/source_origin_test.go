package e2e

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

// These tests are about an origin that is replaced by another stream of the same name.

func (s *sourceRig) createOriginAgain() {
	s.T.Helper()
	rig.Must(0, s.JS.DeleteStream(s.Ctx(), events.Name))(s.T)
	s.Stream(events)
}

func TestAnOriginThatIsCreatedAgainIsReadFromItsFirstMessage(t *testing.T) {
	// The source starts at sequence 6 of the first stream.
	startAfterFive := func(s *sourceRig) {
		s.emitMany("later.a", "before the source", 5)
		s.start(allOfEvents)
	}
	sourceCases(t, map[string]func(*sourceRig){
		"under a running sidecar": func(s *sourceRig) {
			startAfterFive(s)
			s.createOriginAgain()
			s.expect(s.emitMany("later.a", "new", 8)...)
			s.expectNoMore("later.a")
			s.requireClean()
		},
		"while no sidecar runs": func(s *sourceRig) {
			startAfterFive(s)
			s.expect(s.emitMany("later.a", "old", 2)...)
			s.stop()
			s.createOriginAgain()
			bodies := s.emitMany("later.a", "new", 10)
			s.start()
			s.expect(bodies...)
			s.expectNoMore("later.a")
			s.requireClean()
		},
		"after the server has restarted and copied some of it": func(s *sourceRig) {
			startAfterFive(s)
			s.stop()
			s.createOriginAgain()
			bodies := s.emitMany("later.a", "new", 8)
			s.Server.Stop()
			s.StartServer()
			s.Eventually("the server has copied", func() bool { return len(s.Subjects(rig.Log, "_DELAYER.*.in.>")) > 0 })
			s.start(allOfEvents)
			s.expect(bodies...)
			s.expectNoMore("later.a")
		},
		"with fewer messages, which repeat the values of Nats-Msg-Id": func(s *sourceRig) {
			s.start(allOfEvents)
			s.expect(s.emitMany("later.a", "order", 10, "Nats-Msg-Id")...)
			s.createOriginAgain()
			s.expect(s.emitMany("later.a", "order", 3, "Nats-Msg-Id")...)
			s.expectNoMore("later.a")
		},
		"after a sidecar has started without it": func(s *sourceRig) {
			startAfterFive(s)
			rig.Must(0, s.JS.DeleteStream(s.Ctx(), events.Name))(s.T)
			s.start(allOfEvents)
			awaitProblem(s.Rig, "stream EVENTS cannot be read")
			s.Stream(events)
			s.expect(s.emitMany("later.a", "new", 8)...)
			s.expectNoMore("later.a")
			s.requireClean()
		},
		"and not again after a restore": func(s *sourceRig) {
			s.takeAndTruncate(allOfEvents)
			s.createOriginAgain()
			s.expect(s.emitMany("later.a", "new", 8)...)
			s.AwaitTruncated()
			s.backUpAndRestore()
			s.start()
			s.expectNoMore("later.a")
		},
	})
}

// emitNoise publishes enough for a backup to have several of the blocks in which it is compressed.
func (s *sourceRig) emitNoise() (bodies []string) {
	s.T.Helper()
	for range 40 {
		noise := make([]byte, 128<<10)
		rig.Must(rand.Read(noise))(s.T)
		bodies = append(bodies, string(noise))
		emit(s.Rig, "later.a", string(noise))
	}
	return bodies
}

// awaitLooksAtThePart waits until a part of EVENTS is restored, and a sidecar has looked at it a few times.
func (s *sourceRig) awaitLooksAtThePart() {
	s.T.Helper()
	s.Eventually("a part is restored", func() bool {
		stream, err := s.JS.Stream(s.Ctx(), events.Name)
		return err == nil && stream.CachedInfo().State.Msgs > 3
	})
	looks := s.Listen("$JS.API.STREAM.INFO." + events.Name)
	for range 3 {
		looks.Next()
	}
}

func TestAnOriginThatIsRestoredFromItsBackupGivesNothingAgain(t *testing.T) {
	sourceCases(t, map[string]func(*sourceRig){
		"under a running sidecar": func(s *sourceRig) {
			s.start(allOfEvents)
			s.expect(s.emitMany("later.a", "old", 50)...)
			s.Restore(s.Backup(events.Name))
			s.expectNoMore("later.a")
			s.requireClean()
		},
		"after a program has created it again meanwhile": func(s *sourceRig) {
			s.start(allOfEvents)
			s.expect(s.emitNoise()...)
			backup := s.Backup(events.Name)
			rig.Must(0, s.JS.DeleteStream(s.Ctx(), events.Name))(s.T)
			s.Stream(events)
			s.expect(s.emitMany("later.a", "meanwhile", 3)...)
			s.RestoreSlowly(backup, s.awaitLooksAtThePart)
			s.expectNoMore("later.a")
		},
		"though a sidecar sees it half restored": func(s *sourceRig) {
			s.start(allOfEvents)
			s.expect(s.emitNoise()...)
			s.RestoreSlowly(s.Backup(events.Name), s.awaitLooksAtThePart)
			s.expectNoMore("later.a")
			s.requireClean()
		},
		"after the log is truncated": func(s *sourceRig) {
			s.takeAndTruncate(allOfEvents)
			s.Restore(s.Backup(events.Name))
			s.expectNoMore("later.a")
		},
		"after a restored deployment has started without it": func(s *sourceRig) {
			s.takeAndTruncate(allOfEvents)
			backup := s.Backup(events.Name)
			rig.Must(0, s.JS.DeleteStream(s.Ctx(), events.Name))(s.T)
			s.backUpAndRestore()
			s.start()
			s.Restore(backup)
			s.expectNoMore("later.a")
			s.requireClean()
		},
		"and gives what the source had yet to read": func(s *sourceRig) {
			s.start(allOfEvents)
			s.expect(s.emitMany("later.a", "old", 5)...)
			large, resume := s.stall("later.a")
			unread := s.emitMany("later.a", "unread", 5)
			s.Restore(s.Backup(events.Name))
			resume()
			s.expect(append(unread, large)...)
			s.expectNoMore("later.a")
			s.requireClean()
		},
		"when its messages have a Nats-Msg-Id": func(s *sourceRig) {
			s.start(allOfEvents)
			s.expect(s.emitMany("later.a", "old", 50, "Nats-Msg-Id")...)
			s.Restore(s.Backup(events.Name))
			s.expectNoMore("later.a")
		},
		"after the server has restarted while no sidecar ran": func(s *sourceRig) {
			s.start(allOfEvents)
			s.expect(s.emitMany("later.a", "old", 50)...)
			s.stop()
			s.Restore(s.Backup(events.Name))
			since := s.emitMany("later.a", "since", 5)
			logBefore := s.State(rig.Log).LastSeq
			s.Server.Stop()
			s.StartServer()
			s.Eventually("the server has copied", func() bool { return s.State(rig.Log).LastSeq > logBefore })
			s.start()
			s.expect(since...)
			s.expectNoMore("later.a")
		},
	})
}

func TestAnOriginThatIsRestoredFromAnOlderBackupGivesTheMessagesThatReuseItsSequences(t *testing.T) {
	// The source has read 20 messages when the origin goes back to 10.
	reusing := func(count int, stopped bool) func(*sourceRig) {
		return func(s *sourceRig) {
			s.start(allOfEvents)
			s.expect(s.emitMany("later.a", "in the backup", 10)...)
			backup := s.Backup(events.Name)
			s.expect(s.emitMany("later.a", "after the backup", 10)...)
			if stopped {
				s.stop()
			}
			s.Restore(backup)
			bodies := s.emitMany("later.a", "new", count)
			if stopped {
				s.start()
			}
			s.expect(bodies...)
			s.expectNoMore("later.a")
		}
	}
	sourceCases(t, map[string]func(*sourceRig){
		"some of them, under a running sidecar": reusing(5, false),
		"all of them, under a running sidecar":  reusing(15, false),
		"some of them, while no sidecar runs":   reusing(5, true),
		"all of them, while no sidecar runs":    reusing(15, true),
	})
}

func TestASourceTakesEachMessageOnceThroughAPowerLoss(t *testing.T) {
	sourceCases(t, map[string]func(*sourceRig){
		"that cuts the end off the origin": func(s *sourceRig) {
			s.start(allOfEvents)
			s.expect(s.emitMany("later.a", "synced", 5)...)
			s.stop()
			synced := markSynced(s.Rig, events.Name)
			s.start()
			s.expect(s.emitMany("later.a", "cut off", 5)...)
			s.stop()
			synced.losePower(false)
			// A sidecar tells the new messages by their times, and no real server is back this soon.
			rig.SleepUntil(time.Now().Add(200 * time.Millisecond))
			reusing := s.emitMany("later.a", "with a reused sequence", 8)
			s.start()
			s.expect(reusing...)
			s.expectNoMore("later.a")
		},
		"that cuts the end off the log": func(s *sourceRig) {
			s.start(allOfEvents)
			s.expect(s.emitMany("later.a", "synced", 5)...)
			s.stop()
			synced := markSynced(s.Rig, rig.Log)
			logBefore := s.State(rig.Log).LastSeq
			cutOff := s.emitMany("later.a", "cut off", 5)
			s.Eventually("the server has copied", func() bool { return s.State(rig.Log).LastSeq >= logBefore+5 })
			synced.losePower(false)
			s.start()
			s.expect(cutOff...)
			s.expectNoMore("later.a")
		},
	})
}
