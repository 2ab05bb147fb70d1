package fuzz

import (
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/nats-delayer/delayer/internal/testutil/fuzzing"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const century = 36525 * 24 * time.Hour

// FuzzDuration checks that an accepted duration is in range, can be written and read again, and does
// not depend on the space around it.
func FuzzDuration(f *testing.F) {
	addSeeds(f,
		"90s", "1h30m", "1.5 hours", "1 hour, 30 minutes and 2s", "P2DT3H", "PT0,5S", "15", "-1s", "3 months",
		"36525d", "36526d", "\uFEFF 1w\r\n", ".1ns", "1.5ns", "1.0000000001s",
		"0:15:00", "2 days, 3:00:00.5", "2.03:00:00", "2:3:00:00", "15:00", "-1 day, 23:00:00", "P0Y0M1DT2H", "@ 0 mons 1 day",
	)
	f.Fuzz(func(t *testing.T, text string) {
		var d time.Duration
		var err error
		fuzzing.Within(t, 0, func() { d, err = header.ParseDuration(text) })
		if fuzzing.Refused(t, err) {
			return
		}
		if d < 0 || d > century {
			t.Fatalf("%v is out of range", d)
		}
		again, err := header.ParseDuration(d.String())
		if again != d || err != nil {
			t.Fatalf("%v came back as %v (%v)", d, again, err)
		}

		// A duration that both levels accept means the same at both.
		released, refusal := header.ParseAtLevel(level.One, map[string][]string{header.In: {text}}, true, now, header.NoZones)
		if refusal == nil && released.Due.Sub(now) != d {
			t.Fatalf("got %v, but %v at level 1", d, released.Due.Sub(now))
		}

		// Spaces could take a long text past the size limit, and a byte order mark must come first.
		canBePadded := len(text) < 120 && !strings.Contains(text, "\uFEFF")
		padded, err := header.ParseDuration(" " + text + "\t")
		if canBePadded && (err != nil || padded != d) {
			t.Fatalf("got %v, but %v with spaces around it (%v)", d, padded, err)
		}
	})
}

// FuzzTime checks that an accepted time is in range, and can be written and read again.
func FuzzTime(f *testing.F) {
	for _, text := range []string{
		"2027-03-04T15:00:00Z",
		"2027-03-04 15:00:00.1234567891 +0100 CET m=+0.5",
		"2027-03-28 02:30",
		"2027-10-31T02:30[Europe/Paris]",
		"1804172400.5",
		"1804172400000",
		"Thu, 04 Mar 2027 15:00:00 GMT",
		"Thu Mar 04 2027 15:00:00 GMT+0100 (CET)",
		"Thu Mar 4 15:00:00 2027",
		"03/04/2027",
		"9999-12-31T23:59:60Z",
		"now",
		"20270304T150000Z",
		"2027-03-04 16:00:00 Europe/Berlin",
		"2027-03-04T16:00+01:00[!Europe/Berlin][u-ca=iso8601]",
		"Sun Oct 31 02:30:00 AM CEST 2027",
		"Mar  4 2027  4:00:00:123PM +01:00",
		"/Date(1804172400000)/",
		"1804172400000000000",
		"in 0:15:00",
		"2d",
	} {
		f.Add(text, "")
		f.Add(text, "europe/paris")
	}
	f.Fuzz(func(t *testing.T, text, zone string) {
		var at time.Time
		var refusal *problem.Error
		fuzzing.Within(t, 0, func() { at, refusal = header.ParseMoment("at", text, zone, now) })
		if refused(t, refusal) {
			return
		}
		if at.UTC().Year() < 2000 || at.After(now.Add(century)) {
			t.Fatalf("%v is out of range", at)
		}
		again, refusal := header.ParseMoment("at", at.UTC().Format(time.RFC3339Nano), "", now)
		if refusal != nil || !again.Equal(at) {
			t.Fatalf("%v came back as %v (%v)", at, again, refusal)
		}
		checkRespelled(t, text, zone)
	})
}

// checkRespelled checks that the client sends an accepted time in a spelling that level 1 reads alike.
func checkRespelled(t *testing.T, text, zone string) {
	h := map[string][]string{header.At: {text}}
	header.AddGiven(h, header.TimeZone, zone)
	want, refusal := header.Parse(h, true, now)
	if refusal != nil {
		return
	}
	header.Respell(h, header.LoadZone)
	got, refusal := header.ParseAtLevel(level.One, h, true, now, header.LoadZone)
	if refusal != nil && refusal.Code == problem.BadZone {
		return // Level 1 has no name for a fixed offset.
	}
	if refusal != nil || !got.Due.Equal(want.Due) {
		t.Fatalf("%v was sent as %q, which level 1 reads as %v (%v)", want.Due, h[header.At], got.Due, refusal)
	}
}

// FuzzWhole checks that an accepted whole number is the number that a float would give, as far as that can tell.
func FuzzWhole(f *testing.F) {
	addSeeds(f, "3", "-3.0", "1e3", "1_000", "010", "0x10", "1.000", "1e999", "9223372036854775808")
	f.Fuzz(func(t *testing.T, text string) {
		var n int64
		var err error
		fuzzing.Within(t, 0, func() { n, err = header.ParseWhole(text) })
		if fuzzing.Refused(t, err) {
			return
		}
		if float, err := strconv.ParseFloat(text, 64); err == nil && float != float64(n) {
			t.Fatalf("got %d, but the float is %v", n, float)
		}
	})
}

// FuzzZone checks that a time zone's name means the same in any letter case.
func FuzzZone(f *testing.F) {
	addSeeds(f,
		"UTC", "america/new york", "Etc/GMT+5", "EST", "Local", "America/Port-au-Prince", "../UTC", "Europe",
		"nz-chat", "Mexico/BajaSur", "America/Knox_IN", "posixrules", "UTC+05:30", "W. Europe Standard Time",
	)
	f.Fuzz(func(t *testing.T, name string) {
		// The lower-case name is loaded first. Otherwise it might be found only in the cache.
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
		again, err := header.LoadZone(zone.String())
		if err != nil || again.String() != lower.String() {
			t.Fatalf("%v came back as %v (%v)", zone, again, err)
		}
	})
}

// FuzzCron checks that the runs of a schedule move forward, and do not depend on where the search
// for them starts. It also checks that the spelling which a refusal gives is accepted.
func FuzzCron(f *testing.F) {
	for i, text := range []string{
		"0 9 * * mon-fri", "*/5 * * * * *", "30 2 * * *", "@every 90s", "'@daily'", "0 0 L * *",
		"0 0 * feb mon#5", "0 0 30 2 *", "0 0 1, 15 January ?", "0 22-2/3 * * 5#L", "1-2-\x1b * * * *",
		"0 0 15W,LW * ?", "0 0 L-3W * *", "0 30 0/1 ? * 2-6,FRIL", "0 12 * * ? *", "cron(0/5 8 ? * 2#1 2028-2030)",
		"rate(5 minutes)", "0 0 12 ? * 2/2 *", "TZ=UTC H(0-29)/10 H * * *", "*/90 * * * *", "0 9 1-7 * mon",
		"0 9 * * 1 root /bin/x", "Mon..Fri 2028-*~07/1 09:00 Europe/Berlin", "@every 2 days, 3:00:00",
		"DTSTART;TZID=Asia/Tokyo:20280101T090000 RRULE:FREQ=MONTHLY;BYDAY=FR;BYSETPOS=-1;COUNT=3",
	} {
		f.Add(text, uint8(i), uint32(i)*7_000_000)
	}
	zones := []string{"", "America/New_York", "Europe/Berlin", "Australia/Lord_Howe", "Africa/Casablanca", "America/Havana"}
	f.Fuzz(func(t *testing.T, text string, zoneNumber uint8, secondsLater uint32) {
		zone := zones[int(zoneNumber)%len(zones)]
		after := now.Add(time.Duration(secondsLater) * time.Second)
		var runs []time.Time
		var refusal *problem.Error
		fuzzing.Within(t, 0, func() { runs, refusal = header.NextRuns(text, zone, after, 3) })
		if refused(t, refusal) {
			requireThatTheSpellingIsAccepted(t, refusal)
			return
		}
		stored := requireThatItStaysAsStored(t, text)

		// The runs of "@every" count from the start of the search, so they do depend on it.
		mayBeInterval := strings.Contains(stored, "@")
		for _, run := range runs {
			if !run.After(after) || run.UTC().Year() > 2200 {
				t.Fatalf("the run after %v is %v", after, run)
			}
			if !mayBeInterval {
				halfway := after.Add(run.Sub(after) / 2)
				again, _ := header.NextRuns(text, zone, halfway, 1)
				if len(again) != 1 || !again[0].Equal(run) {
					t.Fatalf("the run after %v is %v, but the run after %v is %v", after, run, halfway, again)
				}
			}
			after = run
		}
	})
}

var advisedCron = regexp.MustCompile(`; write "([^"]+)"(?:, with .*)?$`)

func requireThatTheSpellingIsAccepted(t *testing.T, refusal *problem.Error) {
	if advised := advisedCron.FindStringSubmatch(refusal.Text); advised != nil {
		if _, again := header.NextRuns(advised[1], "", now, 1); again != nil {
			t.Fatalf("%v, but %v", refusal, again)
		}
	}
}

// requireThatItStaysAsStored requires that what "get" shows of a new series can be published again, and is
// then stored in the same way. It returns that expression.
func requireThatItStaysAsStored(t *testing.T, text string) string {
	store := func(text string) string {
		command, refusal := header.Parse(map[string][]string{header.ID: {"a"}, header.Cron: {text}}, true, now)
		if command.Recurrence == nil {
			t.Fatalf("%q has runs, but %v", text, refusal)
		}
		return command.Recurrence.Cron
	}
	stored := store(text)
	if again := store(stored); again != stored {
		t.Fatalf("%q is stored as %q, and that as %q", text, stored, again)
	}
	return stored
}

var headerSeeds = []string{
	"Delayer-In:15m\nDelayer-Id:a\nDelayer-Tags:x, y,x\nMine:1\nMine:2\n",
	"delayer-at:2027-03-05 09:00\nDelayer-Time-Zone:Asia/Tokyo\nDelayer-Expires:1h\nDelayer-Delivery:core\n",
	"Delayer-Cancel:a\nDELAYER-CANCEL:b\ndelayer-cancel:c\nDelayer-Cancel-Tag:t\nDelayer-Hold:1m\n",
	"Delayer-Move:a\nDelayer-In:0s\nDelayer-Jitter:1s\n",
	"Delayer-Cron:@every 1h\nDelayer-Id:s\nDelayer-Count:3\nDelayer-Until:2028-01-01Z\nDelayer-Missed:all\n" +
		"Delayer-At:1804172400\nDelayer-Import:1 1804172400000000000\n",
	"Delayer-Cron:0 9 * * *\nDelayer-Id:s\nDelayer-If-Exists:keep\n",
	"Delayer-Dealy:1s\nDelayer-\xff:1\n",
	"a b:\x1b\nNats-Msg-Id:1\nDelayer-Error:old\n",
}

// FuzzHeaders checks that parsing leaves the headers unchanged, always gives the same result, and
// accepts only what can be stored.
func FuzzHeaders(f *testing.F) {
	addSeeds(f, headerSeeds...)
	f.Fuzz(func(t *testing.T, packed string) {
		headers := unpackHeaders(packed)
		var command header.Command
		var refusal *problem.Error
		fuzzing.Within(t, 200*len(packed), func() { command, refusal = header.Parse(headers, true, now) })

		repacked := unpackHeaders(header.Pack(headers))
		if !reflect.DeepEqual(repacked, unpackHeaders(packed)) {
			t.Fatalf("after parsing and packing, the headers are %q", repacked)
		}

		// Every instance must read an entry in the same way, whatever the order of its map.
		secondCommand, secondRefusal := header.Parse(headers, true, now)
		if !reflect.DeepEqual(secondCommand, command) || !reflect.DeepEqual(secondRefusal, refusal) {
			t.Fatalf("first %+v (%v), then %+v (%v)", command, refusal, secondCommand, secondRefusal)
		}

		idsAndTags := slices.Concat(command.CancelIDs, command.CancelTags, command.Tags, []string{command.ID, command.Move})
		for _, name := range idsAndTags {
			if len(name) > header.MaxNameBytes || !utf8.ValidString(name) || strings.ContainsAny(name, "\r\n") {
				t.Fatalf("%q is accepted as an ID or a tag", name)
			}
		}
		if !refused(t, refusal) {
			checkAcceptedCommand(t, &command)
		}
	})
}

func checkAcceptedCommand(t *testing.T, command *header.Command) {
	hasDueTime := !command.Due.IsZero()
	cancels := len(command.CancelIDs)+len(command.CancelTags) > 0
	if len(command.Tags) > header.MaxTags || (!hasDueTime && !cancels) {
		t.Fatalf("%+v is accepted", command)
	}
	if !hasDueTime {
		return
	}
	if !fitsInUnixNano(command.Due) {
		t.Fatalf("%v cannot be stored", command.Due)
	}
	if latest := command.Due.Add(command.Jitter); !fitsInUnixNano(latest) {
		t.Fatalf("with its jitter, %v cannot be stored", latest)
	}
}

func fitsInUnixNano(t time.Time) bool {
	return time.Unix(0, t.UnixNano()).Equal(t)
}
