package upgrade

import (
	"testing"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestAReleasedInstanceNeverEnforcesAShadow(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	inbox := r.Listen("a")
	rules := writeFile(t, "processors: [{name: none, mode: shadow, filter: 'false'}]")
	old := released.serve(r)
	old.awaitReady()
	current.serve(r, "--config", rules).process.AwaitLog("waiting for the older instances to stop")

	applied := rig.Run(t, current.command(r, "processors", "apply", rules))
	rig.Contains(t, applied.Err, "nothing was changed", `unknown key "mode"`)
	mistaken := released.serve(r, "--config", rules)
	rig.Equal(t, "the exit status", mistaken.process.Exit(), 1)
	r.Publish("a", "before the switch", now)
	inbox.Expect("before the switch")

	old.stop()
	r.AwaitStatus("the shadow runs", func(status api.StatusReply) bool { return len(status.Processors) == 1 })
	r.Publish("a", "after the switch", now)
	inbox.Expect("after the switch")
}
