package checkpoint

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// cancelUnknown cancels a page's worth of IDs that name no message. Each ID begins with the prefix.
func (s *script) cancelUnknown(prefix string) {
	var ids []string
	for i := range cancelsPerPage {
		ids = append(ids, prefix+strconv.Itoa(i))
	}
	s.apply(model.Entry{CancelIDs: ids})
}

// writeNextCancels takes the next batch as written, and returns the ID of its first result, or "".
func (s *script) writeNextCancels() string {
	batch := s.NextCancels()
	results, err := batch.Read(s.ctx)
	must(s.t, err)
	s.Cancels().Written(batch.Position)
	if len(results) == 0 {
		return ""
	}
	return results[0].ID
}

func TestUnwrittenCancelsLeaveMemoryAndComeBackInOrder(t *testing.T) {
	s := newScript(t)
	for _, prefix := range []string{"a", "b", "c"} {
		s.cancelUnknown(prefix)
	}
	written := []string{s.writeNextCancels()}
	s.checkpoint()
	if s.cancels.bytes != 0 || len(s.cancels.pages) != 2 {
		t.Fatalf("%d bytes are in memory, and %d pages are stored", s.cancels.bytes, len(s.cancels.pages))
	}
	s.cancelUnknown("d")
	s.checkpoint()
	s.pruneAll()

	s.restart()
	s.cancelUnknown("e")
	for !s.Cancels().Empty() {
		written = append(written, s.writeNextCancels())
	}
	if want := []string{"a0", "b0", "c0", "d0", "e0"}; !slices.Equal(written, want) {
		t.Fatalf("the batches began with %q, want %q", written, want)
	}

	if s.nextExpiry() != 0 {
		t.Error("pages that are written call for no checkpoint")
	}
	s.checkpoint()
	if len(s.cancels.pages) > 0 {
		t.Errorf("%d pages are left", len(s.cancels.pages))
	}
}

func TestALostPageOfCancelsIsReportedAndPassedOver(t *testing.T) {
	s := newScript(t)
	s.cancelUnknown("a")
	s.cancelUnknown("b")
	s.checkpoint()
	lost := streams.PageID{File: s.cancels.pages[0].File}
	must(t, s.reader.index.Delete(s.ctx, lost.File))
	var findings []string
	s.reader.onDamage = func(finding string) { findings = append(findings, finding) }

	if first, second := s.writeNextCancels(), s.writeNextCancels(); first != "" || second != "b0" {
		t.Errorf("the batches began with %q and %q", first, second)
	}
	if len(findings) != 1 || !strings.HasPrefix(findings[0], s.reader.index.Describe(lost)) {
		t.Errorf("the findings are %q", findings)
	}
}

func TestOnlyCancelsThatFreeNoRowStopTheReading(t *testing.T) {
	s := newScript(t)
	for range 200 {
		s.apply(model.Entry{Content: &model.Content{Tags: []string{"red"}}})
	}
	s.checkpoint()
	s.sizes.recent = 4 << 10
	s.apply(model.Entry{CancelTags: []string{"red"}})
	if !s.needsCheckpoint() || s.Full() {
		t.Errorf("after a cancel by tag, needsCheckpoint is %t and Full is %t", s.needsCheckpoint(), s.Full())
	}
	s.cancelUnknown("a")
	if !s.Full() {
		t.Error("the results of cancels by ID have no bound")
	}
}

func TestALargeBacklogOfCancelsGivesWayToACheckpoint(t *testing.T) {
	s := newScript(t)
	drops := 0
	c := &Checkpointer{store: s.BodyStore, shared: &Shared{OnCancelsDropped: func() { drops++ }}}
	staysAfter := func(refusals int) bool {
		c.refusedInARow = refusals
		c.dropCancelsForRoom()
		return !s.Cancels().Empty()
	}
	s.cancel(1)
	if !staysAfter(2) {
		t.Error("one result was dropped, which frees no room")
	}
	s.cancelUnknown("a")
	if !staysAfter(1) || staysAfter(2) || drops != 1 {
		t.Errorf("the backlog must be dropped at the second refusal, and was dropped %d times", drops)
	}
}
