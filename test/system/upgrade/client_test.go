package upgrade

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestTheClientChangesMessagesThroughAReleasedSidecar(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	old := released.serve(r, "--partitions", "1")
	old.awaitReady()
	schedule := func(id string) { r.Publish("a", "", "Delayer-In:1h", "Delayer-Id:"+id, "Delayer-Tags:"+id) }

	// If this machine stalls, the client takes the sidecar for frozen, and gets no result.
	r.Eventually("each kind of change is answered", func() bool {
		schedule("x")
		schedule("y")
		moved, moveErr := r.Client.Move(r.Ctx(), "a", "x", client.In(time.Hour))
		cancelled, cancelErr := r.Client.Cancel(r.Ctx(), "a", "x")
		tagged, tagErr := r.Client.CancelTag(r.Ctx(), "a", "y")
		if errors.Is(errors.Join(moveErr, cancelErr, tagErr), client.ErrUnconfirmed) {
			return false
		}
		rig.Equal(t, "move", moved, client.Moved)
		rig.Equal(t, "cancel", cancelled, client.Cancelled)
		rig.Equal(t, "cancel by tag", tagged, client.TagResult{Result: client.Cancelled, Cancelled: 1})
		return true
	})

	first := r.Publish("a", "", "Delayer-In:1h", "Delayer-Id:x")
	old.process.Signal(syscall.SIGSTOP)
	r.Eventually("the sidecar is frozen", func() bool {
		_, err := r.Conn.Request("delayer.api.settings", nil, 100*time.Millisecond)
		return err != nil
	})
	ctx, stop := context.WithTimeout(t.Context(), 1500*time.Millisecond)
	defer stop()
	_, err := r.Client.Cancel(ctx, "a", "x")
	rig.Equal(t, "the cancel is stored", errors.Is(err, client.ErrUnconfirmed), true)
	schedule("x")
	old.process.Signal(syscall.SIGCONT)

	// This request follows the swallowed ones through the same subscription.
	rig.Must(r.Conn.RequestWithContext(r.Ctx(), "delayer.api.cancel.a", []byte(`{"id":"other"}`)))(t)
	rig.Equal(t, "the first message", r.Get("a", fmt.Sprint("#", first)).State, client.StateCancelled)
	rig.Equal(t, "the newer message", r.Get("a", "x").State, client.StatePending)
	old.stop()
}
