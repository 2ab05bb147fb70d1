package upgrade

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// deploymentOf starts a server, and one instance of a version.
func deploymentOf(t *testing.T, v version) *rig.Rig {
	t.Helper()
	r := rig.New(t, nil)
	v.serve(r, "--partitions", "2").awaitReady()
	return r
}

// pipe runs a command with the given standard input, and requires an exit status.
func (v version) pipe(r *rig.Rig, exit int, input string, args ...string) rig.Result {
	r.T.Helper()
	cmd := v.command(r, args...)
	cmd.Stdin = strings.NewReader(input)
	result := rig.Run(r.T, cmd)
	if result.Exit != exit {
		r.T.Fatalf("the %s delayer %q: want exit status %d, got %+v", v, args, exit, result)
	}
	return result
}

// withMessagesToExport starts a current deployment that has a plain message, a message to deliver by
// reply, a message that was published together with its own hold, and processors.
func withMessagesToExport(t *testing.T) *rig.Rig {
	t.Helper()
	r := deploymentOf(t, current)
	r.Publish("a", "plain", "Delayer-In:1h", "Delayer-Id:plain")
	r.Publish("a", "asked", "Delayer-In:1h", "Delayer-Id:asked", "Delayer-Delivery:reply", "Mine:1")
	r.Publish("a", "spared", "Delayer-In:1h", "Delayer-Id:held", "Delayer-Cancel:held", "Delayer-Hold:1h")
	rules := filepath.Join(t.TempDir(), "rules.yaml")
	rig.Must(0, os.WriteFile(rules, []byte("processors: [{name: all, filter: 'true'}]\n"), 0o600))(t)
	current.run(r, "processors", "apply", rules)
	return r
}

func TestAnExportOfTheFirstFormatIsTheWayBackToTheReleasedVersion(t *testing.T) {
	t.Parallel()
	r := withMessagesToExport(t)
	back := deploymentOf(t, released)

	whole := current.run(r, "export")
	rig.Contains(t, released.pipe(back, 1, whole, "import").Err, "format 2, and this delayer reads up to 1")
	rig.Contains(t, current.pipe(back, 1, whole, "import", "--processors", "keep").Err, "first release", "--format 1")
	rig.Equal(t, "pending after both refusals", back.Status().Pending, 0)

	export := current.pipe(r, 0, "", "export", "--format", "1")
	rig.Contains(t, export.Err, "leaves out the processors, 1 hold", `{"hold":{"subject":"a","id":"held"`,
		`"delivery":"core" for 1 message`)
	rig.Contains(t, released.pipe(back, 0, export.Out, "import").Out, "imported 3 messages")
	inbox := back.Listen("a")
	for _, id := range []string{"plain", "asked", "held"} {
		rig.Must(back.Client.Move(back.Ctx(), "a", id, client.In(0)))(t)
	}
	inbox.Expect("plain", "asked", "spared")
}

func TestTheReleasedExportAndImportWorkWithTheCurrentSidecar(t *testing.T) {
	t.Parallel()
	export := released.run(withMessagesToExport(t), "export")
	r := deploymentOf(t, current)

	// The released import does not know delivery by reply, and says so rather than change the message.
	rig.Contains(t, released.pipe(r, 1, export, "import").Out, "imported 2 messages", `header "Delayer-Delivery"`)
	rig.Contains(t, current.pipe(r, 0, export, "import").Out, "imported 1 message")
	rig.Contains(t, current.run(r, "export"), `"delivery":"reply"`, `"headers":{"Mine":["1"]},"body":"asked"`)
}

func TestAnExportFromTheReleasedSidecarSaysWhatItLacks(t *testing.T) {
	t.Parallel()
	r := deploymentOf(t, released)
	r.Publish("a", "plain", "Delayer-In:1h", "Delayer-Tags:eu")
	for _, args := range [][]string{{"export"}, {"export", "--tag", "eu"}} {
		export := current.pipe(r, 0, "", args...)
		rig.Contains(t, export.Err, "exported 1 message", "warning", "blocks, holds or skipped runs")
		rig.Contains(t, export.Out, `{"delayer_export":1,`)
		rig.Contains(t, released.pipe(r, 0, export.Out, "import").Out, "left out 1 whose ID is pending")
	}
}
