package header

import (
	"reflect"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

var now = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

func parse(lines ...string) (Command, *problem.Error) {
	h := map[string][]string{}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ":")
		h[name] = append(h[name], value)
	}
	return Parse(h, true, now)
}

func TestDurationsAsPeopleWriteThem(t *testing.T) {
	for want, spellings := range map[time.Duration][]string{
		0:                      {"0s", "PT0S", "0 min"},
		1:                      {"1ns", "0.1 ns"},
		250 * time.Millisecond: {"250ms", ".25s", "PT0,25S", "250000µs"},
		15 * time.Minute:       {"15m", "15 min", "15M", " 15\u00a0Minutes ", "PT15M", "pt15m", "+15m", "\uFEFF15m"},
		90 * time.Minute: {"1h30m", "1.5h", "1H 30M", "1 hour, 30 minutes", "1 hr and 30 mins",
			"5400s", "PT1H30M"},
		51 * time.Hour: {"2d3h", "P2DT3H", "2 days 3 hours"},
		7 * day:        {"1w", "P1W", "1 Week", "P7D"},
		36135*day + 1:  {"36135d1ns"},
	} {
		for _, text := range spellings {
			if got, err := ParseDuration(text); err != nil || got != want {
				t.Errorf("%q is %v (%v), want %v", text, got, err, want)
			}
		}
	}
}

func TestTimesAsPeopleWriteThem(t *testing.T) {
	noon := time.Date(2027, 3, 4, 12, 0, 0, 0, time.UTC)
	for want, spellings := range map[time.Time][]string{
		noon: {
			"2027-03-04T12:00:00Z", "2027-03-04t12:00:00z", "2027-03-04 12:00:00Z", "2027-03-04T12:00Z",
			"2027-03-04  12:00 UTC",
			"2027-03-04T13:00:00+01:00", "2027-03-04T13:00:00+0100", "2027-03-04 13:00:00+01",
			"2027-03-04T06:30:00-05:30",
			"2027-03-04 13:00:00 +0100 CET", "2027-03-04 12:00:00 +0000 UTC m=+0.001234",
			"2027-03-04 09:00:00 -0300 -03",
			"Thu, 04 Mar 2027 12:00:00 GMT", "thu, 4 mar 2027 13:00:00 +0100",
			"Thursday, 04-Mar-27 12:00:00 GMT",
			"Thu Mar  4 12:00:00 UTC 2027", "Thu Mar 04 2027 13:00:00 GMT+0100 (Central European Standard Time)",
			"2027-03-04T13:00:00+01:00[Europe/Paris]", "2027-03-04T13:00[Europe/Paris]", "2027-03-04T12:00Z[UTC]",
			"1804161600", "1804161600000", "2027-03-04T11:59:60Z",
		},
		noon.Add(900 * time.Millisecond): {"2027-03-04T12:00:00.9Z", "2027-03-04 12:00:00,900+00:00",
			"1804161600.9", "1804161600900"},
		noon.Add(1): {"2027-03-04T12:00:00.000000001Z", "2027-03-04T12:00:00.0000000001Z"},
	} {
		for _, text := range spellings {
			if got, err := parse(At + ":" + text); err != nil || !got.Due.Equal(want) {
				t.Errorf("%q is %v (%v), want %v", text, got.Due, err, want)
			}
		}
	}
}

func TestATimeZoneGivesTheOffset(t *testing.T) {
	for zone, want := range map[string]string{
		"Europe/Paris": "07:00", "europe/paris": "07:00", "AMERICA/NEW_YORK": "13:00", "America/New York": "13:00",
		"america/port-au-prince": "13:00", "utc": "09:00", "us/pacific": "16:00", "Asia/Kolkata": "03:30",
	} {
		got, err := parse(At+":2027-07-01 09:00", TimeZone+":"+zone)
		if err != nil || got.Due.UTC().Format("15:04") != want || !got.Zoned {
			t.Errorf("09:00 in %s is %v (%v), want %s UTC", zone, got.Due.UTC(), err, want)
		}
	}
	if got, _ := parse(At+":2027-07-01T09:00:00Z", TimeZone+":Europe/Paris"); got.Due.Hour() != 9 || got.Zoned {
		t.Errorf("a zone overrode an offset: %+v", got)
	}
}

func TestRefusalsNameTheHeaderTheValueAndTheFix(t *testing.T) {
	for _, c := range []struct {
		headers []string
		code    string
		says    string
	}{
		{nil, problem.NoSchedule, "add Delayer-In"},
		{[]string{In + ":900"}, problem.BadDuration, `Delayer-In "900": the number has no unit; add one, as in 900s`},
		{[]string{In + ":0"}, problem.BadDuration, "no unit"},
		{[]string{In + ":"}, problem.BadDuration, "write one like 90s"},
		{[]string{In + ":1h30"}, problem.BadDuration, "write one like"},
		{[]string{In + ":1,500ms"}, problem.BadDuration, "write one like"},
		{[]string{In + ":P"}, problem.BadDuration, "write one like"},
		{[]string{In + ":-5s"}, problem.BadDuration, "negative"},
		{[]string{In + ":P1M"}, problem.BadDuration, "use days"},
		{[]string{In + ":2 years"}, problem.BadDuration, "use days"},
		{[]string{In + ":36600d"}, problem.BadDuration, "100 years"},
		{[]string{In + ":99999999999999999999999h"}, problem.BadDuration, "100 years"},
		{[]string{At + ":2027-03-04T12:00:00"}, problem.BadTime, "no offset"},
		{[]string{At + ":03/04/2027"}, problem.BadTime, "order of day and month"},
		{[]string{At + ":0001-01-01T00:00:00Z"}, problem.BadTime, "before the year 2000"},
		{[]string{At + ":0"}, problem.BadTime, "before the year 2000"},
		{[]string{At + ":9999-12-31T23:59:59Z"}, problem.BadTime, "100 years"},
		{[]string{At + ":18041616000000"}, problem.BadTime, "seconds or milliseconds"},
		{[]string{At + ":2027-02-30T00:00:00Z"}, problem.BadTime, "no such date"},
		{[]string{At + ":Thu, 04 Mar 2027 12:00:00 EST"}, problem.BadTime, "abbreviation"},
		{[]string{At + ":2027-03-04 15:00 CET"}, problem.BadTime, "abbreviation"},
		{[]string{At + ":tomorrow"}, problem.BadTime, "not a time"},
		{[]string{At + ":2027-07-04 15:00", TimeZone + ":est"}, problem.BadZone, "America/New_York"},
		{[]string{At + ":2027-03-14 02:30", TimeZone + ":America/New_York"}, problem.BadTime, "skip that time"},
		{
			[]string{At + ":2027-11-07 01:30", TimeZone + ":America/New_York"},
			problem.BadTime,
			"twice; add the offset, -04:00 or -05:00",
		},
		{
			[]string{At + ":2027-03-04 12:00", TimeZone + ":Mars/Olympus"},
			problem.BadZone,
			`"Mars/Olympus": unknown time zone`,
		},
		{[]string{At + ":2027-03-04 12:00", TimeZone + ":Local"}, problem.BadZone, "IANA"},
		{[]string{In + ":1s", At + ":1804161600"}, problem.Conflict, "keep one"},
		{[]string{In + ":1s", "delayer-in:2s"}, problem.Conflict, "give it once"},
		{[]string{In + ":1s", Hold + ":1s"}, problem.Conflict, "only goes with a cancel"},
		{[]string{In + ":1s", Move + ":a", Tags + ":t"}, problem.Conflict, "only the due time"},
		{[]string{Move + ":a"}, problem.NoSchedule, "no new due time"},
		{[]string{Cancel + ":a", ID + ":b"}, problem.NoSchedule, "add Delayer-In"},
		{
			[]string{"Delayer-Expire:1s", In + ":1s"},
			problem.UnknownHeader,
			`"Delayer-Expire": correct its name or remove it; the nearest is Delayer-Expires`,
		},
		{[]string{"Delayer-Delay:1s"}, problem.UnknownHeader, "Delayer-In"},
		{[]string{In + ":1s", "a b:c"}, problem.BadHeader, `"a b"`},
		{[]string{In + ":1s", ID + ":"}, problem.BadID, "empty"},
		{[]string{In + ":1s", ID + ":" + strings.Repeat("x", 257)}, problem.BadID, "256 bytes"},
		{[]string{In + ":1s", ID + ":a\nb"}, problem.BadID, `"a\nb"`},
		{[]string{In + ":1s", Tags + ":1,2,3,4,5,6,7,8,9"}, problem.BadTags, "more than 8"},
		{[]string{CancelTag + ": ,"}, problem.BadTags, "empty"},
		{[]string{In + ":1s", IfExists + ":skip"}, problem.BadValue, "replace or keep"},
		{[]string{In + ":1s", Delivery + ":fast"}, problem.BadValue, "auto, stream, core"},
		{[]string{In + ":1s", Expires + ":0s"}, problem.BadDuration, "would expire as soon as"},
	} {
		if _, err := parse(c.headers...); err == nil || err.Code != c.code || !strings.Contains(err.Text, c.says) {
			t.Errorf("%q gives %+v, want %s with %q", c.headers, err, c.code, c.says)
		}
	}
}

func TestNamesMatchInAnyCaseAndValuesAreTrimmed(t *testing.T) {
	got, err := parse("delayer-in: 1s ", "DELAYER-ID:\torder 42 ", "Delayer-tags: a, b,,a", "delayer-if-exists: KEEP",
		"Delayer-Delivery :Core", "Delayer-Expires:1m", "Delayer-Cancel:x", "Delayer-Cancel: y",
		"delayer-cancel-tag:t,u", "Delayer-Hold:1h")
	want := Command{
		Due: now.Add(time.Second), ID: "order 42", Tags: []string{"a",
			"b"}, Keep: true, Mode: Core, Expires: time.Minute,
		CancelIDs: []string{"x", "y"}, CancelTags: []string{"t", "u"}, Hold: time.Hour,
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v (%v), want %+v", got, err, want)
	}
}

func TestHeadersThatDelayerSetMayBeSentBack(t *testing.T) {
	got, err := parse(In+":1s", ID+":#7", Due+":2020-01-01T00:00:00Z", Error+":x", ErrorCode+":y",
		OriginalPrefix+"Nats-TTL:1s")
	if err != nil || got.ID != "" || !got.Schedules() {
		t.Fatalf("got %+v (%v)", got, err)
	}
}

func TestCancelsAreKeptDespiteARefusal(t *testing.T) {
	got, err := parse(Cancel+":a", Cancel+":", In+":soon", "Delayer-Nope:1")
	if err == nil || !reflect.DeepEqual(got.CancelIDs, []string{"a"}) {
		t.Fatalf("got %+v (%v)", got, err)
	}
}

func TestPackedHeadersComeBackWhole(t *testing.T) {
	want := map[string][]string{"traceparent": {"00-a:b"}, "Twice": {"2", "1"}, "Empty": {""}}
	got := map[string][]string{}
	for name, value := range Unpack(Pack(want)) {
		got[name] = append(got[name], value)
	}
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %v", got)
	}
}

func TestEveryZoneComesFromTheGivenLoader(t *testing.T) {
	loadZone := func(name string) (*time.Location, error) { return time.FixedZone(name, 3600), nil }
	for _, h := range []map[string][]string{
		{At: {"2027-07-01 09:00"}, TimeZone: {"Mars/Olympus"}},
		{At: {"2027-07-01 09:00[Mars/Olympus]"}},
		{At: {"2027-07-01T08:00:00Z"}, ID: {"a"}, Cron: {"@every 1h"}, Until: {"2027-08-01[Mars/Olympus]"}},
	} {
		got, err := ParseWithZones(h, true, now, loadZone)
		if err != nil || got.Due.UTC().Hour() != 8 {
			t.Errorf("%v is due at %v (%v), want 08:00 UTC", h, got.Due, err)
		}
	}
}
