package header

import (
	"errors"
	"maps"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// printedDurations has durations that the first release refused, as runtimes and databases print them.
var printedDurations = map[time.Duration][]string{
	0: {"0:00:00", "P0Y", "P0Y0M0DT0H0M0S", "00:00:00"},
	15 * time.Minute: {
		"0:15:00", "00:15:00", "0 days 00:15:00", "0:00:15:00.0000000", "@ 15 mins", "P0Y0M0DT0H15M0S", "+00:15:00",
	},
	1500 * time.Millisecond: {"0:00:01.500000", "00:00:01.5000000", "0:00:01,5"},
	26 * time.Hour:          {"1 day, 2:00:00", "1 day 02:00:00", "P0Y0M1DT2H", "P0M1DT2H", "1 day,2 hours"},
	51 * time.Hour: {
		"2 days, 3:00:00", "2 days,3:00:00", "2.03:00:00", "2:3:00:00", "2 03:00:00", "51:00:00", "+02 03:00:00.000000",
		"@ 2 days 3 hours", "0 years 0 mons 2 days 3 hours 0 mins 0.0 secs", "1 day 27:00:00", "2d, 03:00:00",
	},
	838*time.Hour + 59*time.Minute + 59*time.Second: {"838:59:59"},
}

// printedTimes has spellings of 2027-03-04T15:00:00Z that the first release refused.
var printedTimes = []string{
	"20270304T150000Z", "20270304T160000+0100", "20270304T1500Z", "20270304150000Z", "20270304T160000[Europe/Berlin]",
	"2027-03-04 16:00:00 Europe/Berlin", "2027-03-04 16:00:00.000000 europe/berlin", "2027-03-04 10:00 America/New York",
	"2027-03-04 16:00:00 +01:00 Europe/Berlin", "2027-03-04 12:00 America/Argentina/Buenos_Aires",
	"2027-03-04T16:00:00+01:00[Europe/Berlin][u-ca=iso8601]", "2027-03-04T16:00[!Europe/Berlin][!u-ca=gregory][x=y]",
	"2027-03-04T16:00[+01:00]", "2027-03-04 16:00 CET[Europe/Berlin]", "2027-03-04 16:00 (Europe/Berlin)",
	"2027/03/04 15:00:00 UTC", "2027-3-4 3:00 pm Z", "2027-03-04 16:00 GMT+1", "2027-03-04 20:30 GMT+5:30",
	"2027-03-04 16:00:00.0 +01:00:00",                                                                    // Rust's time
	"Thu, 04 Mar 2027 16:00:00.000000000 CET +01:00",                                                     // Rails
	"Thursday, 04-Mar-2027 15:00:00 UTC",                                                                 // PHP
	"Thu, 04 Mar 27 15:00:00 +0000",                                                                      // PHP
	"04 Mar 27 15:00 UTC",                                                                                // Go
	"Thu Mar 04 16:00:00 +0100 2027",                                                                     // Ruby
	"Thu Mar 04 15:00:00 GMT 2027",                                                                       // Java
	"Thu Mar 04 16:00:00 GMT+01:00 2027",                                                                 // Java
	"Mar 4, 2027, 3:00:00\u202fPM UTC",                                                                   // Java
	"March 4, 2027 at 3:00:00 PM Z",                                                                      // Java
	"Thursday, March 4, 2027 4:00:00 PM +01:00",                                                          // .NET
	"/Date(1804172400000+0100)/",                                                                         // .NET
	"Mar  4 2027  4:00PM +01:00",                                                                         // SQL Server
	"04 Mar 2027 16:00:00:000 +01:00",                                                                    // SQL Server
	"Thu Mar 04 15:00:00 2027 UTC",                                                                       // PostgreSQL
	"Thu Mar 4 16:00:00 2027 +0100",                                                                      // git
	"Thu Mar  4 03:00:00 PM UTC 2027", "Thu 04 Mar 2027 03:00:00 PM UTC", "Thu  4 Mar 12:00:00 -03 2027", // date
	"2027-03-04T16+01:00", "2027-03-04 16:00:00 CET+0100", "2027-03-04 10:00:00 GMT\u22125", `"2027-03-04T15:00:00.000Z"`,
	"@1804172400", "1804172400000000", "1804172400000000000",
}

var printedInstant = time.Date(2027, 3, 4, 15, 0, 0, 0, time.UTC)

func parseAt(inForce level.Level, h map[string][]string) (Command, *problem.Error) {
	return ParseAtLevel(inForce, h, true, now, LoadZone)
}

func reasonOf(refusal *problem.Error) problem.Reason {
	if refusal == nil {
		return problem.Verbatim
	}
	reason, _ := refusal.Reason()
	return reason
}

func TestDurationsAsRuntimesPrintThemAreReadFromLevelTwo(t *testing.T) {
	for want, spellings := range printedDurations {
		for _, text := range spellings {
			h := map[string][]string{In: {text}}
			if got, refusal := parseAt(level.Current, h); refusal != nil || got.Due.Sub(now) != want {
				t.Errorf("%q is %v (%v), want %v", text, got.Due.Sub(now), refusal, want)
			}
			if _, refusal := parseAt(level.One, h); refusal == nil {
				t.Errorf("level 1 accepts %q", text)
			}
		}
	}
}

func TestTimesAsRuntimesPrintThemAreReadFromLevelTwo(t *testing.T) {
	for _, text := range printedTimes {
		h := map[string][]string{At: {text}}
		if got, refusal := parseAt(level.Current, h); refusal != nil || !got.Due.Equal(printedInstant) {
			t.Errorf("%q is %v (%v)", text, got.Due, refusal)
		}
		if _, refusal := parseAt(level.One, h); refusal == nil {
			t.Errorf("level 1 accepts %q", text)
		}
	}
}

func TestAnUnclearDurationIsRefusedByName(t *testing.T) {
	for want, spellings := range map[problem.Reason][]string{
		problem.AmbiguousClock: {"15:00", "0:15", "1 day 15:00", "2.03:00", "15:00.5"},
		problem.NegativeDuration: {
			"-1 day, 23:45:00", "-00:15:00", "-1 days +23:45:00", "1 day -01:00:00", "@ 15 mins ago", "P-1D", "PT1H-30M",
		},
		problem.CalendarUnit:    {"P0Y1M", "P1Y0M1D", "1 mon 2 days 03:00:00", "2 mons", "1M 15d"},
		problem.NotDuration:     {"0:60:00", "0:15:0", "1.5:00:00", "00:15:00:00", "2.24:00:00", "1h 0:15:00", "1,500ms"},
		problem.DurationTooLong: {"10675199.02:48:05.4775807", "999999999 days, 23:59:59.999999"},
	} {
		for _, text := range spellings {
			if _, refusal := parse(In + ":" + text); reasonOf(refusal) != want {
				t.Errorf("%q gives %v, want reason %d", text, refusal, want)
			}
		}
	}
}

func TestAnUnclearTimeIsRefusedByName(t *testing.T) {
	for want, spellings := range map[problem.Reason][]string{
		problem.ZoneAbbreviation: {
			"2027-03-04 15:00 IST", "Thu Mar  4 09:00:00 CST 2027", "2027-03-04 15:00 MSK", "Mar 4 2027 3:00 PM EST",
			"2027-07-04 15:00 EST[America/New_York]", "2027-03-14 02:30 EST[America/New_York]",
		},
		problem.AmbiguousDate:   {"3/4/2027 3:00:00 PM +01:00", "13/04/2027 15:00 UTC", "04.03.2027 15:00:00 CET"},
		problem.NoOffset:        {"20270304", "20270304150000", "202703041500", "2027/03/04 15:00", "Mar 4 2027 3:00PM"},
		problem.NoSuchTime:      {"2027-03-04 13:00 PM Z", "0000-00-00 00:00:00", "20271304T1500Z", "30 Feb 2027 UTC"},
		problem.TimeTooEarly:    {"180417240", "180417240000", "639397692000000000", "/Date(1804172400)/"},
		problem.TimeTooFar:      {"18041724000", "18041724000000", "18041724000000000", "18041724000000000000"},
		problem.TimeRepeats:     {"2027-10-31 02:30:00 Europe/Berlin", "20271031T023000[Europe/Berlin]"},
		problem.TimeSkipped:     {"2027-03-28 02:30:00 Europe/Berlin"},
		problem.UnknownZone:     {"2027-03-04 15:00 Mars/Olympus"},
		problem.ZoneDisplayName: {"2027-03-04 15:00 W. Europe Standard Time", "2027-03-04 15:00[Pacific Standard Time]"},
		problem.UnusableSuffix:  {"2027-03-04T15:00[UTC][Europe/Paris]", "2027-03-04 15:00 Asia/Tokyo[UTC]"},
		problem.NotTime:         {"15:00:00", "04-Mar-27 15:00 UTC", "4 Foo 2027 UTC", "1.80417E+09", "20270304-0900"},
	} {
		for _, text := range spellings {
			if _, refusal := parse(At + ":" + text); reasonOf(refusal) != want {
				t.Errorf("%q gives %v, want reason %d", text, refusal, want)
			}
		}
	}
}

func TestWhatTheFirstReleaseMisreadIsRefusedFromLevelTwo(t *testing.T) {
	for text, want := range map[string]problem.Reason{
		"2027-07-04T16:00:00+01:00[!Europe/Berlin]": problem.OffsetNotOfZone,
		"2027-03-04T16:00:00+01:00[!Mars/Olympus]":  problem.UnknownZone,
		"2027-03-04T15:00:00Z[!x=y]":                problem.UnusableSuffix,
		"Thu Mar  4 16:00:00 2027 (IST)":            problem.ZoneAbbreviation,
		"Thu Mar  4 16:00:00 2027 (Eastern Time)":   problem.ZoneDisplayName,
		"2027-03-04 03:00:00 +0100 PM":              problem.NotTime,
		"2027-03-04 12:30:00 +0100 AM":              problem.NotTime,
		"2027-03-04-15:00":                          problem.NotTime,
	} {
		h := map[string][]string{At: {text}}
		if _, refusal := Parse(h, true, now); reasonOf(refusal) != want {
			t.Errorf("%q gives %v, want reason %d", text, refusal, want)
		}
		if _, refusal := parseAt(level.One, h); refusal != nil {
			t.Errorf("level 1 refuses %v", refusal)
		}
	}
}

func TestADoubtfulTimeIsAcceptedWithAWarning(t *testing.T) {
	for text, want := range map[string]string{
		"2027-03-04T17:00+02:00[Europe/Berlin]": "Europe/Berlin has +01:00",
		"2027-03-04T15:00+00:00[Europe/Berlin]": "Europe/Berlin has +01:00",
		"Mon, 04 Mar 2027 15:00:00 GMT":         "does not fall on that weekday",
		"Thu Mar  4 15:00:00 2027":              "no offset",
	} {
		got, refusal := parse(At + ":" + text)
		const begins = "Delayer-At is read as 2027-03-04T15:00:00Z, but "
		if refusal != nil || !strings.HasPrefix(got.Warning, begins) || !strings.Contains(got.Warning, want) {
			t.Errorf("%q has the warning %q (%v), want %q", text, got.Warning, refusal, want)
		}
	}
	for _, text := range printedTimes {
		if got, _ := parse(At + ":" + text); got.Warning != "" {
			t.Errorf("%q has the warning %q", text, got.Warning)
		}
	}
}

func TestWhatATimeSaysWinsOverTheZoneHeader(t *testing.T) {
	for text, want := range map[string]struct {
		utc   string
		zoned bool
	}{
		"2027-10-31 02:30 CEST":                    {"00:30", true},
		"Sun Oct 31 02:30:00 CET 2027":             {"01:30", true},
		"Thu Mar  4 16:00:00 2027":                 {"15:00", true},
		"Thu Mar  4 16:00:00 2027 [Asia/Tokyo]":    {"07:00", true},
		"2027-03-04 16:00 Asia/Tokyo":              {"07:00", true},
		"2027-03-04 16:00 (UTC)":                   {"16:00", false},
		"2027-03-04T16:00Z[Asia/Tokyo]":            {"16:00", false},
		"2027-03-04T16:00-00:00[Asia/Tokyo]":       {"16:00", false},
		"2027-03-04T16:00+09:00[Asia/Tokyo]":       {"07:00", false},
		"2027-03-04T16:00+09:00[Mars/Olympus]":     {"07:00", false},
		"2027-10-31T02:30:00+01:00[Europe/Berlin]": {"01:30", false},
	} {
		got, refusal := parse(At+":"+text, TimeZone+":Europe/Berlin")
		if refusal != nil || got.Due.UTC().Format("15:04") != want.utc || got.Zoned != want.zoned {
			t.Errorf("%q is %v, zoned %v (%v), want %+v", text, got.Due.UTC(), got.Zoned, refusal, want)
		}
	}
}

func TestZonesAsRuntimesNameThem(t *testing.T) {
	for name, want := range map[string]string{"+01:00": "08:00", "UTC+05:30": "03:30", "GMT-03:00": "12:00", "Z": "09:00"} {
		h := map[string][]string{At: {"2027-07-01 09:00"}, TimeZone: {name}}
		if got, refusal := parseAt(level.Current, h); refusal != nil || got.Due.UTC().Format("15:04") != want {
			t.Errorf("09:00 in %s is %v (%v), want %s UTC", name, got.Due.UTC(), refusal, want)
		}
		if _, refusal := parseAt(level.One, h); reasonOf(refusal) != problem.UnknownZone {
			t.Errorf("level 1 gives %v for %s", refusal, name)
		}
	}
	for name, want := range map[string]problem.Reason{
		"W. Europe Standard Time":       problem.ZoneDisplayName,
		"Eastern Time (US & Canada)":    problem.ZoneDisplayName,
		"(UTC+01:00) Amsterdam, Berlin": problem.ZoneDisplayName,
		"UTC+1":                         problem.UnknownZone,
		"+24:00":                        problem.UnknownZone,
		"IST":                           problem.UnknownZone,
	} {
		h := map[string][]string{In: {"1s"}, TimeZone: {name}}
		if _, refusal := parseAt(level.Current, h); reasonOf(refusal) != want {
			t.Errorf("%s gives %v, want reason %d", name, refusal, want)
		}
		if _, refusal := parseAt(level.One, h); reasonOf(refusal) != problem.UnknownZone {
			t.Errorf("level 1 gives %v for %s", refusal, name)
		}
	}
}

func TestAProgramWithNoZoneDatabaseLeavesZonesToTheSidecar(t *testing.T) {
	for _, text := range []string{
		"2027-03-04T16:00:00+01:00[Europe/Berlin]", "2027-03-04 16:00 CET[Europe/Berlin]", "2027-03-04 16:00 Europe/Berlin",
	} {
		h := map[string][]string{At: {text}}
		_, refusal := ParseWithZones(h, true, now, AnyZone)
		Respell(h, AnyZone)
		if refusal != nil || h[At][0] != text {
			t.Errorf("%q is sent as %q (%v)", text, h[At], refusal)
		}
	}
}

func TestAMomentIsNeverGuessedFromAClock(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"in 0:15:00": 15 * time.Minute, "In 2d": 2 * day, "2 days, 3:00:00": 51 * time.Hour, "51:00:00": 51 * time.Hour,
	} {
		if got, refusal := ParseMoment("from", text, "", now); refusal != nil || got.Sub(now) != want {
			t.Errorf("%q is %v (%v)", text, got, refusal)
		}
	}
	for text, want := range map[string]problem.Reason{
		"15:00:00": problem.TimeOrDelay, "9:30": problem.TimeOrDelay, "2 months": problem.CalendarUnit,
		"-1h": problem.NegativeDuration, "soon": problem.NotTime, "15": problem.NoUnit, "1999-01-01": problem.TimeTooEarly,
	} {
		if _, refusal := ParseMoment("from", text, "UTC", now); reasonOf(refusal) != want {
			t.Errorf("%q gives %v, want reason %d", text, refusal, want)
		}
	}
}

func TestWholeNumbers(t *testing.T) {
	for want, spellings := range map[int64][]string{
		10:        {"10", " +10 ", "010", "10.0", "10.00", "1e1", "1.0E+01", "010.0", "0x0A", "1_0"},
		-3:        {"-3", "-3.0"},
		1<<63 - 1: {"9223372036854775807", "9223372036854775807.0"},
	} {
		for _, text := range spellings {
			if got, err := ParseWhole(text); err != nil || got != want {
				t.Errorf("%q is %d (%v), want %d", text, got, err, want)
			}
		}
	}
	for _, text := range []string{"", "1.5", "1,000", "1.000", "1 000", "4/2", "1e19", "1e9999", "NaN", "ten"} {
		if got, err := ParseWhole(text); !errors.Is(err, errNotWhole) {
			t.Errorf("%q is %d (%v)", text, got, err)
		}
	}
	for encoded, want := range map[string]int64{`3.000`: 3, `"3"`: 3, `30e-1`: 3, `"3.000"`: 0, `true`: 0, `null`: 0} {
		if got, err := ParseJSONWhole([]byte(encoded)); got != want || (err == nil) != (want != 0) {
			t.Errorf("the JSON %s is %d (%v)", encoded, got, err)
		}
	}
}

func TestRespelledHeadersMeanTheSameAtEveryLevel(t *testing.T) {
	messages := []map[string][]string{
		{"delayer-in": {"0:15:00", "0:15:00"}, Expires: {"1.00:00:00"}, Jitter: {"0:00:01"}},
		{In: {"1s"}, Cancel: {"a"}, Hold: {"1:00:00"}},
		{ID: {"a"}, Cron: {"@every 1 day, 2:00:00"}, Count: {"3.0"}, Until: {"20280101T000000Z"}},
		{At: {"2027-10-31 02:30 CEST"}, TimeZone: {"Europe/Berlin"}},
		{At: {"2027-03-04 16:00 (UTC)"}, TimeZone: {"Europe/Berlin"}},
	}
	for _, text := range printedTimes {
		messages = append(messages, map[string][]string{At: {text}})
	}
	for _, h := range messages {
		want, refusal := parseAt(level.Current, h)
		if refusal != nil {
			t.Fatal(refusal)
		}
		sent := maps.Clone(h)
		Respell(sent, LoadZone)
		for _, inForce := range []level.Level{level.One, level.Current} {
			got, refusal := parseAt(inForce, sent)
			if refusal != nil || !got.Due.Equal(want.Due) || got.Hold != want.Hold || got.Expires != want.Expires {
				t.Errorf("%v is sent as %v, which level %d reads as %+v (%v)", h, sent, inForce, got, refusal)
			}
		}
	}

	h := map[string][]string{At: {"2027-03-04 16:00:00 Europe/Berlin"}, Expires: {"1 hour"}, "Age": {"0:15:00"}}
	Respell(h, LoadZone)
	want := map[string][]string{At: {"2027-03-04T16:00:00[Europe/Berlin]"}, Expires: {"1 hour"}, "Age": {"0:15:00"}}
	if !reflect.DeepEqual(h, want) {
		t.Errorf("got %v, want %v", h, want)
	}
}

func BenchmarkSpellings(b *testing.B) {
	for _, h := range []map[string][]string{
		{In: {"15m"}}, {In: {"PT15M"}}, {In: {"2d"}}, {At: {"2027-03-04T15:00:00Z"}}, {At: {"2027-03-04T16:00:00+01:00"}},
		{At: {"1804172400"}}, {At: {"1804172400.25"}}, {At: {"2027-03-04 16:00:00+01"}},
		{At: {"2027-03-04T16:00:00+01:00[Europe/Paris]"}}, {At: {"Thu, 04 Mar 2027 15:00:00 GMT"}},
	} {
		b.Run(Get(h, In)+Get(h, At), func(b *testing.B) {
			for b.Loop() {
				if _, refusal := Parse(h, true, now); refusal != nil {
					b.Fatal(refusal)
				}
			}
		})
	}
}
