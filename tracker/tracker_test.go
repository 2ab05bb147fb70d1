package tracker_test

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/tracker"
)

var noon = time.Date(2027, 3, 4, 12, 0, 0, 0, time.UTC)

// withMessageInFlight returns a tracker in which entry 1 has scheduled "x", and record 2 has released it.
func withMessageInFlight(options tracker.Options) *tracker.Tracker {
	t := tracker.New(options)
	must(t.ApplyEntry(tracker.Entry{Seq: 1, Time: noon, Subject: "a", ID: "x", Due: noon}))
	must(t.ApplyRecord(tracker.Record{Seq: 2, Time: noon, Releases: []uint64{1}}))
	return t
}

func settle(outcome tracker.Outcome) []tracker.Settle {
	return []tracker.Settle{{Seq: 1, Outcome: outcome}}
}

func TestBadInputIsRefusedAndChangesNothing(t *testing.T) {
	q := withMessageInFlight(tracker.Options{})
	for says, entry := range map[string]tracker.Entry{
		"must be above 2":         {Seq: 2, Time: noon, Subject: "a", Due: noon},
		"Time is in the year 1;":  {Seq: 3, Subject: "a", Due: noon},
		"Due is in the year 2150": {Seq: 3, Time: noon, Subject: "a", Due: noon.AddDate(123, 0, 0)},
		"subject is empty":        {Seq: 3, Time: noon, Due: noon},
		"begins with #":           {Seq: 3, Time: noon, Subject: "a", ID: "#1", Due: noon},
		"no due time":             {Seq: 3, Time: noon, Subject: "a", ID: "y", Cancel: "x"},
		"set only Cancel":         {Seq: 3, Time: noon, Subject: "a"},
	} {
		if _, err := q.ApplyEntry(entry); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%+v gives %v, want an error with %q", entry, err, says)
		}
	}
	for says, record := range map[string]tracker.Record{
		"must be above 2": {Seq: 1, Time: noon},
		`the outcome ""`:  {Seq: 3, Time: noon, Settles: settle("")},
	} {
		if _, err := q.ApplyRecord(record); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%+v gives %v, want an error with %q", record, err, says)
		}
	}

	effects := must(q.ApplyRecord(tracker.Record{Seq: 3, Time: noon, Settles: settle(tracker.Accepted)}))
	if want := (tracker.Effects{Ended: []uint64{1}}); !reflect.DeepEqual(effects, want) {
		t.Fatalf("the settle gives %+v, want %+v", effects, want)
	}
}

func TestANewEpochSendsAgainAndIgnoresTheOldSender(t *testing.T) {
	q := withMessageInFlight(tracker.Options{})
	must(q.ApplyEntry(tracker.Entry{Seq: 3, Time: noon, Subject: "a", Cancel: "x"}))

	effects := must(q.ApplyRecord(tracker.Record{Seq: 4, Time: noon, Epoch: 1}))
	tooLate := tracker.Cancel{Subject: "a", ID: "x", Seq: 1, Result: tracker.CancelTooLate}
	if !slices.Equal(effects.Cancels, []tracker.Cancel{tooLate}) {
		t.Errorf("the takeover decided %+v, want %+v", effects.Cancels, tooLate)
	}

	must(q.ApplyRecord(tracker.Record{Seq: 5, Time: noon, Settles: settle(tracker.Accepted)}))
	want := tracker.Message{Seq: 1, Subject: "a", ID: "x", Due: noon, State: tracker.Releasing}
	if due := q.Due(noon, 10); !slices.Equal(due, []tracker.Message{want}) {
		t.Errorf("%+v is due, want %+v", due, want)
	}
}

func TestARefusedMessageIsTriedForAsLongAsItTakes(t *testing.T) {
	q := withMessageInFlight(tracker.Options{})
	now := noon
	for seq := uint64(3); seq < 20; seq += 2 {
		must(q.ApplyRecord(tracker.Record{Seq: seq, Time: now, Settles: settle(tracker.Refused)}))
		if next, _ := q.NextDue(); !next.After(now) {
			t.Fatalf("after a refusal at %v, the next attempt is at %v", now, next)
		}
		now = now.AddDate(1, 0, 0)
		effects := must(q.ApplyRecord(tracker.Record{Seq: seq + 1, Time: now, Releases: []uint64{1}}))
		if len(effects.Released) != 1 {
			t.Fatalf("the message was not released at %v", now)
		}
	}
}

func TestDueTakesAnyTimeAndAnyLimit(t *testing.T) {
	q := tracker.New(tracker.Options{})
	must(q.ApplyEntry(tracker.Entry{Seq: 1, Time: noon, Subject: "a", Due: noon}))
	for _, c := range []struct {
		now   time.Time
		limit int
		want  int
	}{
		{noon, 1, 1},
		{noon, 0, 0},
		{noon, -1, 0},
		{noon.Add(-1), 1, 0},
		{noon.AddDate(-500, 0, 0), 1, 0},
		{noon.AddDate(500, 0, 0), 1, 1},
	} {
		if got := q.Due(c.now, c.limit); len(got) != c.want {
			t.Errorf("Due(%v, %d) returns %d messages, want %d", c.now, c.limit, len(got), c.want)
		}
	}
}

func TestAMessageIsRememberedForTheHistoryOption(t *testing.T) {
	q := withMessageInFlight(tracker.Options{History: time.Minute})
	must(q.ApplyRecord(tracker.Record{Seq: 3, Time: noon, Epoch: 1, Settles: settle(tracker.Accepted)}))

	must(q.ApplyRecord(tracker.Record{Seq: 4, Time: noon.Add(time.Minute), Epoch: 1}))
	if message, err := q.Get("a", "#1"); err != nil || message.State != tracker.Delivered {
		t.Fatalf("within the history, Get gives %+v (%v)", message, err)
	}
	must(q.ApplyRecord(tracker.Record{Seq: 5, Time: noon.Add(2 * time.Minute), Epoch: 1}))
	if message, err := q.Get("a", "x"); !errors.Is(err, tracker.ErrNotFound) {
		t.Fatalf("after the history, Get gives %+v (%v)", message, err)
	}
}

func TestASettleOfAMessageThatWasNeverReleasedIsIgnored(t *testing.T) {
	q := tracker.New(tracker.Options{})
	must(q.ApplyEntry(tracker.Entry{Seq: 1, Time: noon, Subject: "a", ID: "x", Due: noon.Add(time.Hour)}))
	must(q.ApplyRecord(tracker.Record{Seq: 2, Time: noon, Settles: settle(tracker.Accepted)}))
	if state := must(q.Get("a", "x")).State; state != tracker.Pending {
		t.Errorf("the message is %s", state)
	}
}
