package builtin

import "testing"

func TestAnExceptedDateIsReadAsInTheHeadersButHasNoTimeOfDay(t *testing.T) {
	for text, isValid := range map[string]bool{
		"2027-12-5": true, "2027/12/05": true, "2027.12.05": true, "20271205": true, "5-dec-2027": true,
		"2027-12-05t00:00:00+09:00": true, "2027-12-05t15:00:00z": false, "05/12/2027": false,
	} {
		w := &window{closedDates: map[string]bool{}}
		if w.closeDate(text) != isValid || w.closedDates["2027-12-05"] != isValid {
			t.Errorf("%q closes %v", text, w.closedDates)
		}
	}
}
