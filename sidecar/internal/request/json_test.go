package request

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/internal/testutil/fuzzing"
	"github.com/nats-delayer/delayer/internal/wire/api"
)

func FuzzRequest(f *testing.F) {
	for _, body := range []string{
		"",
		"\uFEFF {}",
		`{"in":"15m","id":"a","tags":["x"],"count":3,"headers":{"A":"b"},"body_base64":"AP8="}`,
		`{"count":"3"}`,
		`{"idd":1}`,
		`[]`,
		`{} {}`,
		"{\"\u202e\":1}",
	} {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var request api.ScheduleRequest
		var err error
		fuzzing.Within(t, 100*len(body), func() { request, err = Decode[api.ScheduleRequest](body) })
		if fuzzing.Refused(t, err) {
			if status := AsError(err).Status; status != api.BadRequest {
				t.Fatalf("the status is %v", status)
			}
			return
		}
		first, _ := json.Marshal(request)
		again, err := Decode[api.ScheduleRequest](first)
		second, _ := json.Marshal(again)
		if err != nil || !bytes.Equal(first, second) {
			t.Fatalf("%s came back as %s (%v)", first, second, err)
		}
	})
}

// The server's max_payload is the limit on a request, and is 1 MiB unless it is raised.
func TestAHugeRequestIsRefusedInOneLine(t *testing.T) {
	const size = 1 << 20
	for want, text := range map[string]string{
		"max depth":     strings.Repeat("[", size),
		"unknown field": `{"` + strings.Repeat("x", size) + `":1}`,
		`"count" is a`:  `{"count":` + strings.Repeat("9", size) + `}`,
		"more follows":  strings.Repeat("{}", size/2),
	} {
		var err error
		body := []byte(text)
		fuzzing.Within(t, 16*size, func() { _, err = Decode[api.ScheduleRequest](body) })
		if !fuzzing.Refused(t, err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
