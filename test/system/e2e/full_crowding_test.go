package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestDeadLettersThatFillTheStorageAreNamedAndLeaveTheBallastItsRoom(t *testing.T) {
	t.Parallel()
	r := rig.New(t, func(o *server.Options) { o.JetStreamMaxStore = storageBytes })
	r.Sidecar(sidecar.Config{Partitions: 1})
	// The letters are stored directly, so that the pending messages take no room.
	letter := rig.Msg("delayer.dead.a", "")
	letter.Data = randomBytes(256 << 10)
	store := func() error {
		_, err := r.JS.PublishMsg(t.Context(), letter, natsjs.WithRetryAttempts(0))
		return err
	}
	for err := store(); err == nil; {
		err = store()
	}
	const cause = "dead letters take most of the deployment's storage"
	r.Eventually("the status names the dead letters", func() bool {
		_ = storeLarge(r, 0) // It gives the sidecar something to write.
		return slices.ContainsFunc(r.Status().Problems, func(p string) bool { return strings.Contains(p, cause) })
	})
	doctorInProcess(r, r.URL).has("fault", "sidecars", cause, "delayer dead purge")

	// These take some of the room that the ballast gave, so it cannot be whole again.
	for range 8 {
		_ = store()
	}
	awaitProblemWith(r, "storage is full", cause)

	rig.Must(0, r.Open(deadLetters).Purge(t.Context()))(t)
	r.AwaitStatus("there is no problem", func(s api.StatusReply) bool { return len(s.Problems) == 0 })
	r.Eventually("the ballast is whole", func() bool { return len(r.Subjects(controlStream, ballastKeys)) == 96 })
}
