package tracker

import (
	"strconv"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

func TestALargeCancelByTagHoldsWhenASeriesOfItsTagHadAMoveWaiting(t *testing.T) {
	s := newScript(longLived)
	scheduleTagged(s, usualTagSteps.atOnce+1)
	series := &model.Series{Cron: "@every 1m", Tick: int64(origin)}
	content := &model.Content{ID: "x", Tags: []string{"red"}, Series: series}
	s.entry(model.Entry{Subject: "a", Due: series.Tick, Content: content})
	seriesSeq := s.seq
	s.release(origin, model.Release{Seq: seriesSeq})

	s.entry(model.Entry{Subject: "a", Move: "x", Due: int64(origin + time.Second)})
	s.entry(model.Entry{CancelTags: []string{"red"}})
	s.record(origin, model.Record{Settles: []model.Settle{{Seq: seriesSeq, Outcome: model.Accepted}}})

	for s.HasCancelledRows() {
		s.record(origin, model.Record{RemovesCancelled: true})
	}
	if released := s.round(origin+time.Hour, 1000, model.Accepted); len(released) > 0 {
		t.Errorf("%d cancelled messages were released", len(released))
	}
	pending, ended := s.Counts()
	if want := uint64(usualTagSteps.atOnce + 2); pending != 0 || ended[model.Cancelled] != want {
		t.Errorf("%d messages are pending and %d cancelled, want 0 and %d", pending, ended[model.Cancelled], want)
	}
}

func TestLargeCancelsByTagThatOverlapAreForgottenInTurn(t *testing.T) {
	const tags, untagged = 100, 400
	s := newScript(longLived)
	s.tagSteps = tagSteps{atOnce: 1, perStep: tags, visits: 150}
	scheduleEachTag := func() {
		for i := range tags {
			s.entry(model.Entry{Subject: "a", Content: &model.Content{Tags: []string{strconv.Itoa(i)}}})
		}
	}
	// No step reaches both rows of a tag, so some cancelled row is always left.
	scheduleEachTag()
	for range untagged {
		s.schedule("a", time.Hour)
	}
	scheduleEachTag()

	for i := range tags {
		s.entry(model.Entry{CancelTags: []string{strconv.Itoa(i)}})
		s.record(0, model.Record{RemovesCancelled: true})
		if kept := len(s.Head().TagCancels); kept == 0 || kept > tags/8 {
			t.Fatalf("after %d cancels, the partition keeps %d", i+1, kept)
		}
	}
	if released := s.round(time.Second, 1000, model.Accepted); len(released) > 0 {
		t.Errorf("%d cancelled messages were released", len(released))
	}
}
