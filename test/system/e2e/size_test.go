package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// smallPayload is a max_payload that keeps the tests of sizes small. The log takes 8 KiB less.
const smallPayload = 128 << 10

func withSmallPayload(t *testing.T) *rig.Rig {
	t.Helper()
	t.Parallel()
	r := rig.New(t, func(o *server.Options) { o.MaxPayload = smallPayload })
	r.Sidecar(sidecar.Config{Partitions: 1})
	return r
}

func TestARequestPastASizeLimitIsTheCallersMistake(t *testing.T) {
	r := withSmallPayload(t)
	schedule := func(bodyBytes, headerBytes int) string {
		return request(r, "delayer.api.schedule.a", fmt.Sprintf(`{"in":"1h","body":%q,"headers":{"Mine":%q}}`,
			strings.Repeat("b", bodyBytes), strings.Repeat("h", headerBytes)))
	}
	const tooLarge = `400 {"code":"too_large"`
	// The first is over the log's limit, and the second is over max_payload once it has delayer's headers.
	for _, size := range []int{smallPayload - 8<<10, smallPayload - 50} {
		rig.Contains(t, schedule(size, 1), tooLarge, fmt.Sprintf("a body of %d bytes", size), "is 122880 bytes", "reference")
	}
	rig.Contains(t, schedule(1, 70_000), tooLarge, "headers are too large, at 700", "64 KiB")

	long := strings.Repeat("x", smallPayload-100)
	for verb, body := range map[string]string{
		"move.a":   `{"in":"1h","id":"` + long + `"}`,
		"cancel.a": `{"id":"` + long + `"}`,
		"cancel":   `{"tag":"` + long + `"}`,
		"block.a":  `{"id":"` + long + `"}`,
		"pause":    `{"subject":"` + long + `"}`,
	} {
		rig.Equal(t, "the status of "+verb, request(r, "delayer.api."+verb, body)[:3], "400")
	}

	huge := strings.Repeat("x", smallPayload+1)
	_, scheduleErr := r.Client.Schedule(r.Ctx(), "a", []byte(huge), client.In(time.Hour))
	_, applyErr := r.Client.ApplyProcessors(r.Ctx(), "rules.yaml", "#"+huge)
	_, getErr := r.Client.Get(r.Ctx(), "a", huge)
	for _, err := range []error{scheduleErr, applyErr, getErr} {
		rig.Equal(t, fmt.Sprintf("%v is ErrInvalid", err), errors.Is(err, client.ErrInvalid), true)
		rig.Contains(t, err.Error(), "131072")
	}
	// The file fits in the request, but not in the bucket, where each > takes six bytes.
	file := `{"file":"rules.yaml","text":"processors: [{name: a, filter: 'true'}] #` + strings.Repeat(">", smallPayload/4) + `"}`
	rig.Contains(t, request(r, "delayer.api."+api.ApplyProcessors, file), tooLarge, "131072")
}

func TestADeadLetterThatIsTooLargeToRetryStaysAndTheOthersGoOn(t *testing.T) {
	r := withSmallPayload(t)
	letters := r.Watch(deadStream)
	r.Publish("a", strings.Repeat("x", 100_000), "Delayer-In:soon")
	r.Publish("a", "small", "Delayer-In:soon")
	letters.Next()
	letters.Next()
	r.Edit(rig.Log, func(c *natsjs.StreamConfig) { c.MaxMsgSize = 90_000 })

	// A slow machine may need several calls.
	var replies string
	for after, more := "", true; more; more = after != "" {
		body := fmt.Sprintf(`{"subject":">","in":"1h","after":%q}`, after)
		reply := request(r, "delayer.api."+api.RetryDead, body)
		var page api.BulkReply
		rig.Equal(t, "the error in decoding "+reply, json.Unmarshal([]byte(reply), &page), nil)
		replies += reply
		after = page.Next
	}
	rig.Contains(t, replies, `"done":1`, "dead letter 1 stays: a body of 100000 bytes", "is 90000 bytes")
	rig.Contains(t, r.CLI(1, "dead", "retry", "1", "--in", "1h", "--json"), "too_large", "a body of 100000 bytes")
}
