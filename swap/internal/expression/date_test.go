package expression

import "testing"

func TestDatesAndDurationsAreReadAsInTheHeaders(t *testing.T) {
	for _, source := range []string{
		`date("2027-03-01 10:00:00+01") == due && date("2027-03-01 10:00:00.25+01").Hour() == 10`,
		`date("2027-03-01T09:00:00") == due && date("2027-03-01 09:00:00.000000") == due`,
		`date("2027-03-01 18:00 Asia/Tokyo") == due && date(1803891600) == due && date("1803891600000") == due`,
		`date("Mon, 01 Mar 2027 18:00:00 JST [" + body.user.tz + "]") == due`,
		`date("1.3.2027 18:00", "2.1.2006 15:04", "asia/tokyo") == due`,
		`date("1.3.2027 18:00 JST", "2.1.2006 15:04 MST", "Asia/Tokyo") == due`,
		`date("1.3.2027 10:00 +0100 CET", "2.1.2006 15:04 -0700 MST") == due`,
		`date("1.3.2027 09:00 GMT", "2.1.2006 15:04 MST") == due && date("1.3.2027 9", "2.1.2006 15") == due`,
		`date("1.3.2027 09:00 +0000 WET", "2.1.2006 15:04 -0700 MST") == due`,
		`date("1.3.2027 06:00 -03", "2.1.2006 15:04 MST", "America/Sao_Paulo") == due`,
		`date("1969-07-20").Year() == 1969 && date("15:04:05").Minute() == 4 && date("01 Mar 27 09:00 UTC") == due`,
		`date("2027-02-27 06:00:00+00") + duration("2 days 03:00:00") == due`,
	} {
		if got, err := evalBool(source, sample); !got || err != nil {
			t.Errorf("%s is %v (%v)", source, got, err)
		}
	}
}

func TestDatesThatTheFirstReleaseAcceptedStillHaveAValue(t *testing.T) {
	const layout = `"2.1.2006 15:04 MST"`
	for _, source := range []string{
		`date("Mon, 01 Mar 2027 04:00:00 EST") == due && date("Mon, 01 Mar 2027 04:00:00 EST").Hour() == 4`,
		`date("01 Mar 27 09:00 WET") == due && date("Monday, 01-Mar-27 10:00:00 CET") == due`,
		`date(timezone("Asia/Tokyo"), "2027-03-01 18:00:00") == due`,
		`date("Tue, 01 Mar 2027 09:00:00 GMT") == due`,
		`date("1.3.2027 01:00 PST", ` + layout + `) == due && date("1.3.2027 12:00 GMT+3", ` + layout + `) == due`,
		`date("1.3.2027 06:00 -03", ` + layout + `) == due && date("1.3.2027 09:00 UTC", ` + layout + `) == due`,
		`date("1.3.2027 17:00 CST", ` + layout + `, "Asia/Shanghai") == due`,
		`date("1.3.2027 05:00 EDT", ` + layout + `, "America/New_York") == due`,
		`date("1.3.2027 04:00", "2.1.2006 15:04", "EST") == due && date("1.3.2027 09:00", "2.1.2006 15:04", "") == due`,
		`date("1.3.2027 09:00", "2.1.2006 15:04", "Local").Hour() == 9`,
		`date("28.3.2027 02:30", "2.1.2006 15:04", "Europe/Berlin") == date("2027-03-28T01:30:00Z")`,
		`date("31.10.2027 02:30", "2.1.2006 15:04", "Europe/Berlin").Format("15:04") == "02:30"`,
	} {
		if got, err := evalBool(source, sample); !got || err != nil {
			t.Errorf("%s is %v (%v)", source, got, err)
		}
	}
}

func TestADateIsNeverGuessed(t *testing.T) {
	dryRun := *sample
	dryRun.DryRun = true
	for call, want := range map[string]string{
		`date("Mon, 01 Mar 2027 04:00:00 XYT")`:                             "abbreviation",
		`date("1.3.2027 04:00 IST", "2.1.2006 15:04 MST", "Europe/Berlin")`: "abbreviation",
		`date("Mon Mar 01 17:00:00 CST 2027")`:                              "abbreviation",
		`date("2027-10-31 02:30:00 Europe/Berlin")`:                         "twice",
		`date("03/01/2027")`:                                                "order of day and month",
		`date(2027)`:                                                        "wrong unit",
		`date(nil)`:                                                         "not text",
	} {
		if _, err := evalBool(call+" == due", &dryRun); !errorContains(err, want) {
			t.Errorf("%s gives %v, want %q", call, err, want)
		}
	}
}
