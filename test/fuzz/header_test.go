package fuzz

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/nats-delayer/delayer/internal/testutil/fuzzing"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const century = 36525 * 24 * time.Hour

var now = time.Date(2027, 3, 4, 15, 0, 0, 0, time.UTC)

func seed(f *testing.F, texts ...string) {
	for _, text := range texts {
		f.Add(text)
	}
}

// refused is for a refusal, which has a documented code.
func refused(t *testing.T, refusal *problem.Error) bool {
	t.Helper()
	if refusal == nil {
		return false
	}
	if fuzzing.OneLine(t, refusal.Text); !slices.Contains(problem.Codes, refusal.Code) {
		t.Fatalf("the code %q is unknown", refusal.Code)
	}
	return true
}

func FuzzDuration(f *testing.F) {
	seed(f, "90s", "1h30m", "1.5 hours", "1 hour, 30 minutes and 2s", "P2DT3H", "PT0,5S", "15", "-1s", "3 months", "36525d", "36526d", "\uFEFF 1w\r\n", ".1ns", "1.5ns", "1.0000000001s")
	f.Fuzz(func(t *testing.T, text string) {
		var d time.Duration
		var err error
		if fuzzing.Within(t, 0, func() { d, err = header.ParseDuration(text) }); fuzzing.Refused(t, err) {
			return
		}
		if d < 0 || d > century {
			t.Fatalf("%v is out of range", d)
		}
		if again, err := header.ParseDuration(d.String()); again != d || err != nil {
			t.Fatalf("%v came back as %v (%v)", d, again, err)
		}
		if padded, err := header.ParseDuration(" " + text + "\t"); len(text) < 120 && !strings.Contains(text, "\uFEFF") && (err != nil || padded != d) {
			t.Fatalf("it is %v, but with spaces around it %v (%v)", d, padded, err)
		}
	})
}

func FuzzTime(f *testing.F) {
	for _, text := range []string{
		"2027-03-04T15:00:00Z", "2027-03-04 15:00:00.1234567891 +0100 CET m=+0.5", "2027-03-28 02:30", "2027-10-31T02:30[Europe/Paris]", "1804172400.5",
		"1804172400000", "Thu, 04 Mar 2027 15:00:00 GMT", "Thu Mar 04 2027 15:00:00 GMT+0100 (CET)", "Thu Mar 4 15:00:00 2027", "03/04/2027", "9999-12-31T23:59:60Z", "now", "2d",
	} {
		f.Add(text, "")
		f.Add(text, "europe/paris")
	}
	f.Fuzz(func(t *testing.T, text, zone string) {
		var at time.Time
		var refusal *problem.Error
		if fuzzing.Within(t, 0, func() { at, refusal = header.ParseMoment("at", text, zone, now) }); refused(t, refusal) {
			return
		}
		if at.UTC().Year() < 2000 || at.After(now.Add(century)) {
			t.Fatalf("%v is out of range", at)
		}
		if again, refusal := header.ParseMoment("at", at.UTC().Format(time.RFC3339Nano), "", now); refusal != nil || !again.Equal(at) {
			t.Fatalf("%v came back as %v (%v)", at, again, refusal)
		}
	})
}

func FuzzZone(f *testing.F) {
	seed(f, "UTC", "america/new york", "Etc/GMT+5", "EST", "Local", "America/Port-au-Prince", "../UTC", "Europe", "nz-chat", "Mexico/BajaSur", "America/Knox_IN", "posixrules")
	f.Fuzz(func(t *testing.T, name string) {
		// This one goes first, or it could be found only because the other was.
		lower, lowerErr := header.LoadZone(strings.ToLower(name))
		var zone *time.Location
		var err error
		fuzzing.Within(t, 0, func() { zone, err = header.LoadZone(name) })
		if len(name) <= 128 && (err == nil) != (lowerErr == nil) {
			t.Fatalf("as written: %v; in lower case: %v", err, lowerErr)
		}
		if fuzzing.Refused(t, err) {
			return
		}
		if again, err := header.LoadZone(zone.String()); err != nil || again.String() != lower.String() {
			t.Fatalf("%v came back as %v (%v)", zone, again, err)
		}
	})
}

func FuzzCron(f *testing.F) {
	for i, text := range []string{"0 9 * * mon-fri", "*/5 * * * * *", "30 2 * * *", "@every 90s", "'@daily'", "0 0 L * *", "0 0 * feb mon#5", "0 0 30 2 *", "0 0 1, 15 January ?", "0 22-2/3 * * 5#L", "1-2-\x1b * * * *"} {
		f.Add(text, uint8(i), uint32(i)*7_000_000)
	}
	zones := []string{"", "America/New_York", "Europe/Berlin", "Australia/Lord_Howe", "Africa/Casablanca", "America/Havana"}
	f.Fuzz(func(t *testing.T, text string, zone uint8, later uint32) {
		after, name := now.Add(time.Duration(later)*time.Second), zones[int(zone)%len(zones)]
		var runs []time.Time
		var refusal *problem.Error
		if fuzzing.Within(t, 0, func() { runs, refusal = header.NextRuns(text, name, after, 3) }); refused(t, refusal) {
			return
		}
		for _, run := range runs {
			if !run.After(after) || run.UTC().Year() > 2200 {
				t.Fatalf("the run after %v is %v", after, run)
			}
			// An interval counts from the start, but any other run is the same from wherever it is sought.
			if halfway := after.Add(run.Sub(after) / 2); !strings.Contains(text, "@") {
				if again, _ := header.NextRuns(text, name, halfway, 1); len(again) != 1 || !again[0].Equal(run) {
					t.Fatalf("the run after %v is %v, but after %v it is %v", after, run, halfway, again)
				}
			}
			after = run
		}
	})
}

func unpacked(packed string) map[string][]string {
	h := map[string][]string{}
	for name, value := range header.Unpack(packed) {
		h[name] = append(h[name], value)
	}
	return h
}

var headerSeeds = []string{
	"Delayer-In:15m\nDelayer-Id:a\nDelayer-Tags:x, y,x\nMine:1\nMine:2\n", "delayer-at:2027-03-05 09:00\nDelayer-Time-Zone:Asia/Tokyo\nDelayer-Expires:1h\nDelayer-Delivery:core\n",
	"Delayer-Cancel:a\nDELAYER-CANCEL:b\ndelayer-cancel:c\nDelayer-Cancel-Tag:t\nDelayer-Hold:1m\n", "Delayer-Move:a\nDelayer-In:0s\nDelayer-Jitter:1s\n",
	"Delayer-Cron:@every 1h\nDelayer-Id:s\nDelayer-Count:3\nDelayer-Until:2028-01-01Z\nDelayer-Missed:all\nDelayer-At:1804172400\nDelayer-Import:1 1804172400000000000\n",
	"Delayer-Cron:0 9 * * *\nDelayer-Id:s\nDelayer-If-Exists:keep\n", "Delayer-Dealy:1s\nDelayer-\xff:1\n", "a b:\x1b\nNats-Msg-Id:1\nDelayer-Error:old\n",
}

func FuzzHeaders(f *testing.F) {
	seed(f, headerSeeds...)
	f.Fuzz(func(t *testing.T, packed string) {
		h := unpacked(packed)
		var c header.Command
		var refusal *problem.Error
		fuzzing.Within(t, 200*len(packed), func() { c, refusal = header.Parse(h, true, now) })
		if again := unpacked(header.Pack(h)); !reflect.DeepEqual(again, unpacked(packed)) {
			t.Fatalf("once parsed and packed, the headers are %q", again)
		}
		// Every instance must read an entry alike, whatever the order of its map.
		if again, refusedAgain := header.Parse(h, true, now); !reflect.DeepEqual(again, c) || !reflect.DeepEqual(refusedAgain, refusal) {
			t.Fatalf("first %+v (%v), then %+v (%v)", c, refusal, again, refusedAgain)
		}
		for _, name := range slices.Concat(c.CancelIDs, c.CancelTags, c.Tags, []string{c.ID, c.Move}) {
			if len(name) > header.MaxNameBytes || !utf8.ValidString(name) || strings.ContainsAny(name, "\r\n") {
				t.Fatalf("%q is taken for a name", name)
			}
		}
		if refused(t, refusal) {
			return
		}
		if len(c.Tags) > header.MaxTags || c.Due.IsZero() && len(c.CancelIDs)+len(c.CancelTags) == 0 {
			t.Fatalf("%+v is accepted", c)
		}
		if !c.Due.IsZero() && !time.Unix(0, c.Due.UnixNano()).Equal(c.Due) {
			t.Fatalf("%v cannot be stored", c.Due)
		}
		if last := c.Due.Add(c.Jitter); !c.Due.IsZero() && !time.Unix(0, last.UnixNano()).Equal(last) {
			t.Fatalf("with its jitter, %v cannot be stored", last)
		}
	})
}
