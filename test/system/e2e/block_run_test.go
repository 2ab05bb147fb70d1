package e2e

import (
	"testing"
	"time"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/test/delayertest"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestABlockTakesTheIDOfARunAsACancelDoes(t *testing.T) {
	t.Parallel()
	env := delayertest.Start(t)
	ctx := t.Context()
	runs := rig.Must(env.Conn.SubscribeSync("a"))(t)
	first := env.Now().Add(time.Hour).Truncate(time.Second)
	rig.Must(env.Client.Schedule(ctx, "a", nil, client.ID("s"), client.At(first), client.Every(time.Hour)))(t)
	typed := func(tick time.Time) string {
		return "s@" + tick.In(time.FixedZone("", 3600)).Format("2006-01-02 15:04:05Z07:00")
	}
	second := first.Add(time.Hour)
	rig.Must(env.Client.Schedule(ctx, "a", nil, client.ID(typed(first)), client.At(first)))(t)

	rig.Must(env.Client.Block(ctx, "a", typed(first)))(t)
	rig.Must(env.Client.Block(ctx, "a", typed(second)))(t)
	rig.Equal(t, "the keys lifted", len(rig.Must(env.Client.Unblock(ctx, "a", typed(second)))(t)), 2)
	env.Advance(150 * time.Minute)

	delivered, _, err := runs.Pending()
	rig.Equal(t, "deliveries", rig.Must(delivered, err)(t), 1)
	rig.Equal(t, "the run", rig.Must(runs.NextMsg(0))(t).Header.Get("Delayer-Id"), client.RunID("s", second))
}
