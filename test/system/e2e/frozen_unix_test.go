//go:build unix

package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/micro"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestTheOnlyInstanceRefusesAChangeThatWaitedWhileItWasFrozen(t *testing.T) {
	r := bare(t)
	only := r.Serve("--partitions", "1")
	only.AwaitLog("dispatching")
	only.Signal(syscall.SIGSTOP)
	r.Eventually("the process has stopped", func() bool {
		_, err := r.Conn.Request("delayer.api.settings", nil, 100*time.Millisecond)
		return err != nil
	})

	a := newAsker(r)
	a.ask("cancel", "delayer.api.cancel.a", `{"id":"x"}`)
	a.ask("get", "delayer.api.get.a", `{"id":"x"}`)
	// The sender of the cancel has given up, and uses the ID again.
	r.Publish("a", "", inHour, "Delayer-Id:x")
	rig.SleepUntil(time.Now().Add(3 * time.Second))
	only.Signal(syscall.SIGCONT)

	rig.Contains(t, a.await("cancel").Header.Get(micro.ErrorHeader), "was frozen", "changed nothing")
	rig.Contains(t, string(a.await("get").Data), `"pending"`)
	rig.Equal(t, "a cancel after the thaw", r.Cancel("a", "x"), client.Cancelled)
}
