package e2e

import (
	"os"
	"regexp"
	"testing"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestTheFirstRuleThatAUserReadsDeliversTheMessagesOfTheREADME(t *testing.T) {
	r, _ := running(t)
	inbox := r.Listen("orders.timeout")
	firstRule := regexp.MustCompile("(?s)```yaml\n(processors:.*?)```")
	for _, page := range []string{"README.md", "docs/guides/processors.md"} {
		text := rig.Must(os.ReadFile("../../../" + page))(t)
		rig.Must(r.Client.ApplyProcessors(r.Ctx(), page, string(firstRule.FindSubmatch(text)[1])))(t)

		r.Publish("orders.timeout", `{"env":"test"}`, now, "Delayer-Id:test")
		r.AwaitState("orders.timeout", "test", client.StateFiltered)
		for _, body := range []string{`{"order":41}`, "hello", ""} {
			r.Publish("orders.timeout", body, now, "Delayer-Id:real")
			ended := r.Await("orders.timeout", "real", "it ends", func(m client.Message) bool {
				return m.State == client.StateDelivered || m.State == client.StateDead
			})
			rig.Equal(t, "under the rule of "+page+", the body "+body, ended.State, client.StateDelivered)
			inbox.Expect(body)
		}
	}
}
