package e2e

import (
	"context"
	"slices"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

// These tests are about delayer's own streams: the server then loses its position in a source.

// takeAndTruncate starts a source, has 99 messages delivered and one cancelled, and waits until
// the log has none of them.
func (s *sourceRig) takeAndTruncate(source string) {
	s.T.Helper()
	s.truncateOften()
	s.start(source)
	s.emitAndCancel("a", "cancelled")
	s.expect(s.emitMany("later.a", "a", 50)...)
	s.expect(s.emitMany("later.b", "b", 49)...)
	s.AwaitTruncated()
}

func TestARestoredDeploymentTakesNothingOfASourceAgain(t *testing.T) {
	sourceCases(t, map[string]func(*sourceRig){
		"with the same flags": func(s *sourceRig) {
			s.takeAndTruncate(allOfEvents)
			s.backUpAndRestore()
			s.start(allOfEvents)
			s.expectNoMore("later.a")
			s.requireClean()
		},
		"twice, and with no flags": func(s *sourceRig) {
			s.takeAndTruncate(allOfEvents + startFirst)
			for _, name := range []string{"first", "second"} {
				s.backUpAndRestore()
				s.start()
				s.expect(s.emitMany("later.a", name, 3)...)
			}
			s.expectNoMore("later.a")
		},
		"and takes what was published since the backup": func(s *sourceRig) {
			s.takeAndTruncate(allOfEvents)
			s.stop()
			backup := s.Backup(rig.OwnStreams...)
			since := s.emitMany("later.a", "since", 10, "Nats-Msg-Id")
			s.Restore(backup)
			s.start()
			s.expect(since...)
			s.expectNoMore("later.a")
		},
		"that was fetched": func(s *sourceRig) {
			s.truncateOften()
			s.start(allOfEvents)
			emit(s.Rig, "later.a", "fetched", s.usedMsgID())
			s.expect("fetched")
			s.AwaitTruncated()
			// The restored log has forgotten the Nats-Msg-Id, so now the server does copy the message.
			s.backUpAndRestore()
			s.start()
			s.expectNoMore("later.a")
		},
	})
}

func TestADeploymentThatIsRestoredWithItsOriginGoesOnFromTheBackup(t *testing.T) {
	restoring := func(streams ...string) func(*sourceRig) {
		return func(s *sourceRig) {
			s.takeAndTruncate(allOfEvents)
			s.stop()
			backup := s.Backup(streams...)
			s.start()
			s.expect(s.emitMany("later.a", "after the backup", 10)...)
			s.stop()

			s.Restore(backup)
			reusing := s.emitMany("later.a", "with a reused sequence", 5)
			s.start()
			s.expect(reusing...)
			s.expectNoMore("later.a")
			s.requireClean()
		}
	}
	sourceCases(t, map[string]func(*sourceRig){
		"the origin first": restoring(slices.Concat([]string{events.Name}, rig.OwnStreams)...),
		"the origin last":  restoring(slices.Concat(rig.OwnStreams, []string{events.Name})...),
	})
}

func TestASourceTakesNothingAgainAfterTheControlBucketIsDeleted(t *testing.T) {
	deleteBucket := func(s *sourceRig) { rig.Must(0, s.JS.DeleteStream(s.Ctx(), controlStream))(s.T) }
	sourceCases(t, map[string]func(*sourceRig){
		"under a running sidecar": func(s *sourceRig) {
			s.takeAndTruncate(allOfEvents + startFirst)
			deleteBucket(s)
			s.expect(s.emitMany("later.a", "since", 5)...)
			s.expectNoMore("later.a")
		},
		"before a start with the same flags": func(s *sourceRig) {
			s.takeAndTruncate(allOfEvents + startFirst)
			s.stop()
			deleteBucket(s)
			since := s.emitMany("later.a", "since", 5)
			s.start(allOfEvents + startFirst)
			s.expect(since...)
			s.expectNoMore("later.a")
		},
		"before a restart of the server": func(s *sourceRig) {
			s.takeAndTruncate(allOfEvents)
			s.stop()
			deleteBucket(s)
			s.Server.Stop()
			s.StartServer()
			s.start()
			s.expectNoMore("later.a")
		},
		"and the deployment is restored without it": func(s *sourceRig) {
			s.takeAndTruncate(allOfEvents)
			s.stop()
			deleteBucket(s)
			s.Restore(s.Backup(rig.OwnStreams[:len(rig.OwnStreams)-1]...))
			s.start()
			s.expectNoMore("later.a")
		},
		"before a change of the source": func(s *sourceRig) {
			s.takeAndTruncate(allOfEvents)
			s.start(onlyA)
			s.expectNoMore("later.a") // The server's position leaves out the last message, which was fetched.
			s.stop()
			deleteBucket(s)
			s.start("EVENTS:later.a=due.new delay=1ms start=first")
			s.expectNoMore("later.a")
		},
		"before a start with no flags, and a restore": func(s *sourceRig) {
			s.takeAndTruncate(allOfEvents + startFirst)
			s.stop()
			deleteBucket(s)
			s.start()
			s.expectNoMore("later.a")
			s.backUpAndRestore()
			s.start()
			s.expectNoMore("later.a")
		},
	})
}

func TestASourceTakesNothingAgainWhenANewReplicaLeadsTheLog(t *testing.T) {
	t.Parallel()
	s := sourceRigOn(newGrowingCluster(t, 3).nodes[0])
	s.config.Replicas = 1
	s.takeAndTruncate(allOfEvents)
	firstLeader := s.Open(rig.Log).CachedInfo().Cluster.Leader

	s.Edit(rig.Log, func(c *natsjs.StreamConfig) { c.Replicas = 3 })
	s.Eventually("a new replica leads the log", func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		log, err := s.JS.Stream(ctx, rig.Log)
		if err != nil {
			return false
		}
		cluster := log.CachedInfo().Cluster
		isBehind := func(replica *natsjs.PeerInfo) bool { return !replica.Current }
		if cluster.Leader == firstLeader && len(cluster.Replicas) == 2 && !slices.ContainsFunc(cluster.Replicas, isBehind) {
			// The next poll shows whether it worked.
			_, _ = s.Conn.RequestWithContext(ctx, "$JS.API.STREAM.LEADER.STEPDOWN."+rig.Log, nil)
		}
		return cluster.Leader != "" && cluster.Leader != firstLeader
	})
	s.expectNoMore("later.a")
}

func TestASourceThatIsEditedOutOfTheLogIsPutBack(t *testing.T) {
	t.Parallel()
	s := newSourceRig(t)
	s.takeAndTruncate(allOfEvents)
	s.Edit(rig.Log, func(c *natsjs.StreamConfig) { c.Sources = nil })
	s.expect(s.emitMany("later.a", "meanwhile", 5)...)
	s.expectNoMore("later.a")
	s.requireClean()
}
