package api

import (
	"strings"
	"testing"
	"time"
)

func TestARequestMayWriteNumbersAndTimesAsTheHeadersDo(t *testing.T) {
	schedule, err := DecodeObject[ScheduleRequest]([]byte(
		`{"at": 1804172400.5, "Count": 3.0, "body": "<a>", "headers": {"count": "3.0"}}`))
	if err != nil || schedule.At != "1804172400.5" || *schedule.Count != 3 {
		t.Fatalf("got %+v (%v)", schedule, err)
	}
	if schedule.Body != "<a>" || schedule.Headers["count"] != "3.0" {
		t.Errorf("other fields were changed: %+v", schedule)
	}

	list, err := DecodeObject[ListRequest]([]byte(`{"limit": "1e2", "due_from": 1804172400}`))
	if err != nil || list.Limit != 100 || list.DueFrom != "1804172400" {
		t.Errorf("got %+v (%v)", list, err)
	}

	sample, err := DecodeObject[ProcessRequest]([]byte(`{"due": 1804172400}`))
	if err != nil || sample.Due.Unix() != 1804172400 {
		t.Errorf("got %+v (%v)", sample, err)
	}

	controls, err := DecodeObject[ImportControlsRequest]([]byte(
		`{"controls": [{"hold": {"id": "a", "until": "2027-03-04 16:00:00+01"}}, {"block": {"until": null}}]}`))
	if err != nil || !controls.Controls[0].Hold.Until.Equal(time.Unix(1804172400, 0)) {
		t.Errorf("got %+v (%v)", controls, err)
	}
}

func TestRespellingHidesNoMistakeInARequest(t *testing.T) {
	for body, want := range map[string]string{
		`{"limit": 1.5}`:                        "1.5",
		`{"limit": 3.0, "limt": 1}`:             `unknown field "limt"`,
		`{"limit": 3.0, "sample": 7}`:           "sample",
		`{"limit": 3} {}`:                       "more follows",
		`{"sample": {"due": "3/4/2027 15:00"}}`: `"due": the order of day and month`,
		` [1]`:                                  "array",
	} {
		type request struct {
			Limit  int             `json:"limit"`
			Sample *ProcessRequest `json:"sample"`
		}
		if _, err := DecodeObject[request]([]byte(body)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", body, err, want)
		}
	}
}
