package e2e

import (
	"encoding/hex"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// Only time frees the history, so each instance must keep its own small.
func TestFullStorageIsNotKeptFullByASecondInstancesHistory(t *testing.T) {
	if !*everyFullCase {
		t.Skip(`"make test-full" runs this case`)
	}
	t.Parallel()
	const storage, idBytes, batch = 8 << 20, 240, 200
	r := rig.New(t, func(o *server.Options) { o.JetStreamMaxStore = storage })
	config := sidecar.Config{Partitions: 2, CoreRate: 50_000}
	r.Sidecar(config)
	r.Sidecar(config)
	r.AwaitPartitionCounts(1, 1)
	r.Listen("due.*")
	js := rig.Must(natsjs.New(r.Conn, natsjs.WithPublishAsyncTimeout(time.Second)))(t)
	defer js.CleanupPublisher()

	taken := 0
	r.Eventually("the IDs that were taken leave no room for the ballast", func() bool {
		var futures []natsjs.PubAckFuture
		for i := range batch {
			msg := rig.Msg(fmt.Sprint("delay.due.", i), "", now, "Delayer-Id:"+hex.EncodeToString(randomBytes(idBytes/2)))
			futures = append(futures, rig.Must(js.PublishMsgAsync(msg, natsjs.WithRetryAttempts(0)))(t))
		}
		for _, future := range futures {
			select {
			case <-future.Ok():
				taken++
			case <-future.Err(): //nolint:errcheck // The publisher tries again after any refusal.
			}
		}
		return taken*idBytes > storage*2/3
	})
}
