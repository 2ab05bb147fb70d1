package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestABodyIsRewrittenOrDeadLetteredAsItWasScheduled(t *testing.T) {
	r, _ := running(t)
	apply(r, `name: edit, body: {remove: card, set: {v: 2}, compute: {copy: body.text}}`)
	inbox := r.Listen("a")
	dead := r.Watch("DELAYER_DEAD")

	r.Publish("a", `{"id":12345678901234567891,"card":"4111","text":"<b>"}`, now)
	inbox.Expect(`{"id":12345678901234567891,"text":"<b>","v":2,"copy":"<b>"}`)

	// The first result is over max_payload. The second is so only with the headers of its delivery.
	const maxPayload = 1 << 20
	for _, test := range []struct {
		size int
		code string
	}{{maxPayload / 2, "processor_failed"}, {maxPayload/2 - 20, "too_large"}} {
		body := fmt.Sprintf(`{"text":%q}`, strings.Repeat("x", test.size))
		r.Publish("a", body, now)
		letter := dead.Next()
		rig.Equal(t, "the code", letter.Header.Get("Delayer-Error-Code"), test.code)
		rig.Contains(t, letter.Header.Get("Delayer-Error"), "max_payload")
		rig.Equal(t, "the letter has the scheduled body", string(letter.Data) == body, true)
	}

	// A stored version that differs only in a type is another version.
	apply(r, `name: edit, body: {remove: card, set: {v: "2"}, compute: {copy: body.text}}`)
	r.Publish("a", `{"text":1}`, now)
	inbox.Expect(`{"text":1,"v":"2","copy":1}`)
}
