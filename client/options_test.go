package client_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/client"
)

func TestEachOptionSetsAHeaderThatTheLogTakes(t *testing.T) {
	conn, delayer := connect()
	defer conn.Close()
	published, err := conn.SubscribeSync("delay.options")
	check(err)
	end := time.Now().AddDate(1, 0, 0).UTC().Truncate(time.Second)
	for _, c := range []struct {
		option       client.ScheduleOption
		header, want string
	}{
		{client.Expires(time.Minute), "Delayer-Expires", "[1m0s]"},
		{client.Jitter(time.Second), "Delayer-Jitter", "[1s]"},
		{client.ViaStream(), "Delayer-Delivery", "[stream]"},
		{client.ViaCore(), "Delayer-Delivery", "[core]"},
		{client.Cancelling("a", "b"), "Delayer-Cancel", "[a b]"},
		{client.Until(end), "Delayer-Until", "[" + end.Format(time.RFC3339) + "]"},
		{client.Missed(client.SkipMissed), "Delayer-Missed", "[skip]"},
	} {
		_, err := delayer.Schedule(t.Context(), "options", nil, client.ID("x"), client.Every(time.Hour), c.option)
		check(err)
		msg, err := published.NextMsg(time.Minute)
		check(err)
		if got := fmt.Sprint(msg.Header.Values(c.header)); got != c.want {
			t.Errorf("%s is %s, want %s", c.header, got, c.want)
		}
	}
}
