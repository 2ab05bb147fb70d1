package e2e

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// printedStreams returns the lines that "delayer provision" prints. No server listens at its address.
func printedStreams(t *testing.T, env []string, args ...string) []string {
	t.Helper()
	env = append(env, "NATS_URL="+closedAddress(t))
	result := rig.Run(t, rig.Command(t, env, append([]string{"provision"}, args...)...))
	rig.Equal(t, "the exit status, with "+result.Err, result.Exit, 0)
	return strings.Split(strings.TrimSpace(result.Out), "\n")
}

func closedAddress(t *testing.T) string { return fmt.Sprint("nats://127.0.0.1:", rig.FreePort(t)) }

// addWithNATSCLI creates a stream from a line of "delayer provision", as an administrator would.
func addWithNATSCLI(r *rig.Rig, line string) {
	r.T.Helper()
	file := tempFile(r.T, "stream.json", []byte(line))
	natsCLI := rig.Tool(r.T, "../../../bin/nats")
	add := exec.CommandContext(r.Ctx(), natsCLI, "stream", "add", "--config", file, "-s", r.URL, "--no-context", "--timeout", "1m")
	output, err := add.CombinedOutput()
	rig.Equal(r.T, line+"\n"+string(output), err, nil)
}

func TestALoginThatMayNotCreateStreamsWaitsForThoseThatProvisionPrints(t *testing.T) {
	t.Parallel()
	r := withLoginDenied(t, "$JS.API.STREAM.CREATE.>", "$JS.API.STREAM.UPDATE.>")
	limited := []string{"--user", "limited", "--password", "p"}
	s := r.Launch(r.Connect(r.URL, asLimited), sidecar.Config{MaxBytes: 32 * oneMiB})
	rig.Contains(t, s.AwaitLog(waitingToStart), "may not create", "delayer provision")
	awaitProblemWith(r, "cannot start", "delayer provision")
	rig.Equal(t, "whether the status gives counts", strings.Contains(r.CLI(0, "status"), "Pending"), false)
	doctorInProcess(r, r.URL).faults(1).has("fault", "sidecars", "cannot start", "delayer provision")
	doctorInProcess(r, r.URL, asLimited).has("fault", "permissions", "delayer provision --apply")
	rig.Contains(t, r.CLI(1, append([]string{"provision", "--apply"}, limited...)...), "use an administrator's login")

	for _, line := range printedStreams(t, nil, "--max-bytes", "32MiB", "--groups") {
		addWithNATSCLI(r, line)
	}
	s.AwaitLog("msg=dispatching")
	requireDelivery(r)
	awaitNoProblems(r)
	r.Stream(jobs)
	requireGroupConsumes(r, limited...)
	requireLimitsFill(r, 32*oneMiB, "KV_DELAYER_GROUPS")
}

func TestProvisionGivesTheStreamsThatServeCreatesFromTheSameSettings(t *testing.T) {
	served := bare(t)
	file := tempFile(t, "delayer.yaml", []byte("name: SHOP\nsubjects: [orders.>]\nmax_bytes: 1g\nhistory: 2h\n"))
	served.Serve("--config", file, "--partitions", "3", "--prefix", "later").AwaitLog("msg=dispatching")

	printed := rig.New(t, nil)
	lines := printedStreams(t, []string{"DELAYER_PARTITIONS=3"}, "--config", file, "--prefix", "later", "--retry-for", "1h")
	rig.Equal(t, "the number of streams", len(lines), len(ownStreamNames))
	applied := rig.New(t, nil)
	apply := []string{"provision", "--apply", "--config", file, "--partitions", "3", "--prefix", "later"}
	rig.Equal(t, "the streams created", strings.Count(applied.CLI(0, apply...), "created"), len(lines))
	rig.Equal(t, "the streams left alone", strings.Count(applied.CLI(0, apply...), "unchanged"), len(lines))

	for _, line := range lines {
		addWithNATSCLI(printed, line)
		var config natsjs.StreamConfig
		rig.Must(0, json.Unmarshal([]byte(line), &config))(t)
		want := served.Open(config.Name).CachedInfo().Config
		for _, r := range []*rig.Rig{printed, applied} {
			if got := r.Open(config.Name).CachedInfo().Config; !reflect.DeepEqual(got, want) {
				t.Errorf("got  %+v\nwant %+v", got, want)
			}
		}
	}
	rig.Contains(t, applied.CLI(1, "provision", "--max-bytes", "1MiB"), "use 16 MiB to")
	rig.Contains(t, applied.CLI(1, "provision", "--apply", "--name", "SHOP", "--partitions", "4"), "has 3 partitions, not 4")
}
