package header

import (
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/level"
)

func TestTimesThatTheFirstReleaseReadAsMeantKeepTheirMeaning(t *testing.T) {
	times := []string{
		"2027-07-04", "2027-07-04Z", "2027-07-04 +02:00", "2027-07-04 6:00", "2027-07-04t16:00:60,5", "2027-07-04T16:00Z",
		"2027-07-04T16:00+01:00", "2027-07-04 16:00 GMT-0400", "2027-07-04 16:00:00 +0200 CEST m=+0.5",
		"2027-07-04 16:00 -03 -03", "2027-07-04 16:00 +0200 PM", "2027-07-04 06:00 +0200 AM", "1814716800", "1814716800000.5",
		"Sun, 4 Jul 2027 16:00:00 GMT", "Mon, 04 Jul 2027 16:00:00.5 UTC", "Mon, 04 Jul 2027 16:00:00 +0200",
		"Monday, 04-Jul-27 16:00:00 GMT", "Mon Jul  4 16:00:00 UTC 2027", "Mon Jul 04 2027 16:00:00 GMT+0200",
		"Sun Jul  4 16:00:00 2027", "mon jul 04 16:00:00 2027",
	}
	// Each ending is listed under the zone headers with which the first release read it as meant.
	everywhere := []string{"", " (deadline)", " (lunch)", " (order 7/2)", " (local time)", " ()", "[!u-ca=hebrew]", "[x=y]"}
	endings := map[string][]string{
		"":                 {" (UTC)", " (Coordinated Universal Time)", "[UTC]"},
		"UTC":              {" (GMT)", " (Greenwich Mean Time)", "[Etc/UTC]"},
		"Europe/Berlin":    {" (CET)", " (CEST)", " (MESZ)", " (UTC+01:00)", " (Central European Summer Time)", "[Europe/Berlin]"},
		"Europe/London":    {" (GMT)", " (Greenwich Mean Time)"},
		"America/New_York": {" (EST)", " (ET)", " (Eastern Time)", " (New York)", " (America/New_York)"},
	}
	for zone, own := range endings {
		for _, ending := range append(own, everywhere...) {
			for _, text := range times {
				h := map[string][]string{At: {text + ending}}
				AddGiven(h, TimeZone, zone)
				want, refusal := parseAt(level.One, h)
				if refusal != nil {
					continue
				}
				if got, refusal := Parse(h, true, now); refusal != nil || !got.Due.Equal(want.Due) {
					t.Errorf("%v is %v (%v), and was %v", h, got.Due, refusal, want.Due)
				}
			}
		}
	}
}

func TestMinutesMayComeBeforeDays(t *testing.T) {
	for _, text := range []string{"30m 1d", "30m1d", "30 m, 1 day", "30 MIN 1 DAY", "1D 30M", "P0M1DT30M"} {
		if got, err := ParseDuration(text); err != nil || got != day+30*time.Minute {
			t.Errorf("%q is %v (%v)", text, got, err)
		}
	}
}

func TestTheLogReadsATimeWithAnOffsetWithoutTheZoneDatabase(t *testing.T) {
	noDatabase := func(name string) (*time.Location, error) {
		t.Errorf("the zone %s was looked up", name)
		return NoZones(name)
	}
	for _, suffix := range []string{"[Europe/Berlin]", "[!Europe/Berlin]", "[!Mars/Olympus]", " Europe/Berlin"} {
		h := map[string][]string{At: {"2027-03-04T18:00+03:00" + suffix}}
		got, refusal := ParseAtLevel(level.Current, h, true, now, noDatabase)
		if refusal != nil || got.Zoned || !got.Due.Equal(printedInstant) {
			t.Errorf("%v is %v, zoned %v (%v)", h, got.Due, got.Zoned, refusal)
		}
	}
}
