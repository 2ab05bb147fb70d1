package peer

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/sidecar/internal/request"
)

// The texts in this file are what the released version sends. Do not change them to make a test pass.

const releasedMessage = `{"subject":"a.b","id":"x","seq":7,"state":"pending","due":"2030-01-01T00:00:00Z"}`

// checkRoundTrip fails unless a type reads the JSON with no field left over, and writes the same bytes.
func checkRoundTrip[T any](t *testing.T, released string) {
	t.Helper()
	var want bytes.Buffer
	if err := json.Compact(&want, []byte(released)); err != nil {
		t.Fatal(err)
	}
	value, err := request.Decode[T](want.Bytes())
	if err != nil {
		t.Fatal(err)
	}
	got, err := json.Marshal(value)
	if err != nil || !bytes.Equal(got, want.Bytes()) {
		t.Errorf("got  %s (%v)\nwant %s", got, err, &want)
	}
}

func TestTheJSONBetweenInstancesIsTheReleasedJSON(t *testing.T) {
	checkRoundTrip[Query](t, `{
		"partition": 3,
		"get": {"target": "a.b", "id": "x"},
		"content": {"target": "a.b", "id": "#7", "body_bytes": 9},
		"list": {"pattern": "a.*", "tag": "t", "due_from": 1, "due_before": 2,
			"after_due": 3, "after_seq": 4, "limit": 5, "id_prefix": "p", "recurring": true},
		"sweep": {"pattern": "a.*", "tag": "t", "due_from": 1, "due_before": 2, "next": 3, "up_to": 4, "count_only": true},
		"known": {"keys": [{"n": "YSB4", "t": 1}], "receipt": "r"},
		"pauses": true,
		"status": true,
		"forecast": {"from": 1, "width": 2, "steps": 3}
	}`)
	checkRoundTrip[Query](t, `{"partition": 0}`)
	checkRoundTrip[Report](t, `{
		"messages": [`+releasedMessage+`],
		"content": {"header": "QToxCg==", "body": "eA==", "size": 2, "clipped": true, "lost": true},
		"more": true,
		"swept": {"count": 1, "seqs": [7], "next": 8},
		"known": {"states": "AQ==", "has_receipt": true},
		"pauses": [{"Pattern": "a.*", "Since": 1}],
		"status": {
			"lag": 1, "owner": "abc", "epoch": 2, "claimed_at": 3,
			"stats": {"Pending": 4, "Overdue": 3, "Paused": 2, "NextDue": 5, "OldestDue": 6,
				"Ended": [0, 0, 0, 1, 2, 3, 4, 5, 6], "Refusing": 1,
				"Refusals": [{"Lane": "a.b", "Since": 1, "Reason": "full", "Waiting": 2}]},
			"pauses": [{"Pattern": "a.*", "Since": 1}], "problems": ["p"], "index_usage": 0.5
		},
		"forecast": [1, 2]
	}`)
	checkRoundTrip[Report](t, `{}`)
	checkRoundTrip[InstanceRequest](t, `{
		"check": {"file": "f", "text": "t"},
		"sync": true,
		"activity": {"from": 1, "step": 2, "steps": 3}
	}`)
	checkRoundTrip[InstanceRequest](t, `{}`)
	checkRoundTrip[InstanceReport](t, `{
		"version": 2,
		"error": "e",
		"counts": [{"name": "n", "seen": 1, "filtered": 2, "deferred": 3, "failed": 4}],
		"refusal": "r",
		"problems": ["p"],
		"activity": [{"scheduled": 1}]
	}`)
	checkRoundTrip[Answer](t, `{"ask": "abc.1", "done": 1, "too_late": 2, "message": `+releasedMessage+`, "refusal": "r"}`)
}

func TestTheSubjectsBetweenInstancesAreTheReleasedSubjects(t *testing.T) {
	d, _ := names.New("", "")
	for want, got := range map[string]string{
		"_DELAYER.query.for.abc":  querySubject(d, "abc"),
		"_DELAYER.export.for.abc": exportSubject(d, "abc"),
		"_DELAYER.errand.for.abc": instanceRequestSubject(d, "abc"),
		"_DELAYER.answer.to.abc":  answerSubject(d, "abc"),
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
