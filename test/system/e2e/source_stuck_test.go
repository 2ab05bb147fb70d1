package e2e

import (
	"bufio"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// These tests are about what could stop a source, or the truncation of the log, for good.

// moreThanTheLedgerHolds is a number of gaps.
const moreThanTheLedgerHolds = 4500

// emitBetweenOthers publishes on later.a, with a gap after each message, and waits until the log has the copies.
func (s *sourceRig) emitBetweenOthers(count int) (bodies []string) {
	s.T.Helper()
	before := s.State(rig.Log).LastSeq
	s.PublishAll(2*count, func(i int) *nats.Msg {
		if i%2 == 1 {
			return rig.Msg("later.b", "other")
		}
		bodies = append(bodies, "between-"+strconv.Itoa(i))
		return rig.Msg("later.a", bodies[len(bodies)-1])
	})
	s.Eventually("the server has copied", func() bool { return s.State(rig.Log).LastSeq >= before+uint64(count) })
	return bodies
}

func (s *sourceRig) awaitProblem(text string) {
	s.T.Helper()
	s.AwaitStatus("a problem says "+text, func(status api.StatusReply) bool {
		return strings.Contains(strings.Join(status.Problems, "; "), text)
	})
}

func TestDroppedMessagesAreFetchedFromBehindMoreGapsThanTheLedgerHolds(t *testing.T) {
	const count = 1100
	s := newSourceRig(t)
	s.start(onlyA)
	s.stop()
	s.PublishAll(count, func(i int) *nats.Msg {
		return rig.Msg("delay.due.unused", "", "Delayer-Cancel:nothing", "Nats-Msg-Id:dropped-"+strconv.Itoa(i))
	})
	dropped := s.emitMany("later.a", "dropped", count, "Nats-Msg-Id")
	between := s.emitBetweenOthers(moreThanTheLedgerHolds)

	s.truncateOften()
	s.start()
	s.expect(slices.Concat(dropped, between)...)
	s.awaitCounts(0, count)
	s.AwaitTruncated()
	s.expectNoMore("later.a")
}

func TestAnOriginThatIsDeletedWithManyGapsDoesNotKeepTheLogFromBeingTruncated(t *testing.T) {
	s := newSourceRig(t)
	s.start(onlyA)
	s.stop()
	between := s.emitBetweenOthers(moreThanTheLedgerHolds)
	end := s.State(rig.Log).LastSeq
	rig.Must(0, s.JS.DeleteStream(s.Ctx(), events.Name))(t)

	s.truncateOften()
	s.start()
	s.expect(between...)
	s.Eventually("the copies are truncated", func() bool { return s.State(rig.Log).FirstSeq > end })
	s.awaitProblem("does not exist")
}

func TestADroppedMessageWithAVeryLongSubjectIsDeadLettered(t *testing.T) {
	s := newSourceRig(t)
	s.start(allOfEvents)
	dead := s.Watch("DELAYER_DEAD")
	// With the prefix and a reply subject, this is more than the server's max_control_line.
	rig.Must(0, s.Conn.PublishMsg(rig.Msg("later."+strings.Repeat("x", 4060), "long", s.usedMsgID())))(t)
	letter := dead.Next()
	rig.Equal(t, "the body", string(letter.Data), "long")
	rig.Contains(t, letter.Header.Get("Delayer-Error"), "Delayer-Subject-Too-Long")
	s.expectNoMore("later.a")
}

func TestAHeaderThatLooksLikeTheServersDoesNotMoveASourcesPosition(t *testing.T) {
	s := newSourceRig(t)
	s.start(allOfEvents)
	s.expect(s.emitMany("later.a", "first", 1)...)

	// No client library sends a line feed inside a header's value.
	conn := rig.Must((&net.Dialer{}).DialContext(s.Ctx(), "tcp", s.Conn.ConnectedAddr()))(t)
	defer func() { _ = conn.Close() }()
	replies := bufio.NewReader(conn)
	rig.Must(replies.ReadString('\n'))(t)
	const h = "NATS/1.0\r\nNote: x\nNats-Stream-Source: EVENTS 1000000 later.> delay.due.> later.a\r\n\r\n"
	rig.Must(fmt.Fprint(conn, "CONNECT {\"headers\":true,\"verbose\":false}\r\n"))(t)
	rig.Must(fmt.Fprintf(conn, "HPUB delay.due.a %d %d\r\n%sdirect\r\n", len(h), len(h)+len("direct"), h))(t)
	rig.Must(fmt.Fprintf(conn, "HPUB later.a %d %d\r\n%scopied\r\n", len(h), len(h)+len("copied"), h))(t)

	s.expect("copied")
	s.expectNoMore("later.a")
	s.stop() // The counts are final once the keeper has stopped.
	s.start()
	s.awaitCounts(0, 1)
}

func TestAnOriginThatIsCreatedAgainAsAWorkQueueIsNotRead(t *testing.T) {
	s := newSourceRig(t)
	s.start(allOfEvents)
	rig.Must(0, s.JS.DeleteStream(s.Ctx(), events.Name))(t)
	queue := events
	queue.Retention = natsjs.WorkQueuePolicy
	s.Stream(queue)
	emit(s.Rig, "later.a", "a job")
	s.awaitProblem("would take messages out of it")
	rig.Equal(t, "the log's sources", len(s.Open(rig.Log).CachedInfo().Config.Sources), 0)
}

func TestAKeeperThatCannotReadTheLogIsAProblem(t *testing.T) {
	s := newSourceRig(t)
	s.start(allOfEvents)
	s.stop()
	s.Edit(rig.Log, func(c *natsjs.StreamConfig) { c.MaxConsumers = 1 })
	s.start()
	s.awaitProblem("maximum consumers")
	s.Edit(rig.Log, func(c *natsjs.StreamConfig) { c.MaxConsumers = -1 })
	s.expectNoMore("later.a")
}
