package tracker

import (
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
