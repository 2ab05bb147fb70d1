package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// deployed returns the config of an instance with a fresh copy of a file, as a new container has.
func deployed(t *testing.T, text string) sidecar.Config {
	path := saveRules(t, text)
	// A file's time comes from a coarse clock, and must not fall before the last version's.
	rig.Must(0, os.Chtimes(path, time.Time{}, time.Now()))(t)
	return sidecar.Config{ProcessorsFile: path}
}

func TestARolledBackDeploymentDeliversNothingUnderTheBadFile(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		text, applied, want string
		killed              bool
	}{
		"after a stop":                      {text: processorsFile(stamping("good")), want: "good"},
		"after a kill":                      {text: processorsFile(stamping("good")), want: "good", killed: true},
		"to no processors":                  {text: "history: 2h\n"},
		"to processors applied by a person": {text: "history: 2h\n", applied: stamping("applied"), want: "applied"},
	} {
		t.Run(name, func(t *testing.T) {
			r := bare(t)
			first := r.Sidecar(deployed(t, test.text))
			if test.applied != "" {
				apply(r, test.applied)
			}
			first.Stop()

			bad := r.Serve("--config", deployed(t, processorsFile(stamping("bad"))).ProcessorsFile)
			bad.AwaitLog("msg=dispatching")
			rig.Equal(t, "under the bad file", stamp(r), "bad")
			if test.killed {
				bad.Signal(syscall.SIGKILL)
			} else {
				bad.Signal(syscall.SIGTERM)
			}
			bad.Exit()

			inbox := r.Listen("overdue")
			r.Publish("overdue", "", now)
			r.Sidecar(deployed(t, test.text))
			rig.Equal(t, "the first message", inbox.Next().Header.Get("Stamp"), test.want)
			awaitStamp(r, test.want)
		})
	}
}

func TestAnOldInstanceGoesBackOnlyOnceNoInstanceHasTheNewFile(t *testing.T) {
	r := bare(t)
	old := processorsFile(stamping("old"))
	first := r.Sidecar(deployed(t, old))
	canary := r.Launch(r.Connect(r.URL), deployed(t, processorsFile(stamping("canary"))))
	awaitProblem(r, "rules.yaml is not what runs")

	first.Stop()
	r.Launch(r.Connect(r.URL), deployed(t, old)).AwaitLog("an instance has its file")
	awaitProblem(r, "rules.yaml is not what runs")
	rig.Equal(t, "after the old instance's restart", stamp(r), "canary")
	rig.Equal(t, "the number of versions", len(storedVersions(r)), 2)

	canary.Stop()
	awaitStamp(r, "old")
	rig.Contains(t, r.CLI(0, "processors", "history"), "config, back to 1")
}

func TestAFirstFileWithOnlySettingsLeavesTheProcessors(t *testing.T) {
	r := bare(t)
	r.Sidecar(deployed(t, processorsFile(stamping("kept")))).Stop()
	for range 2 {
		s := r.Sidecar(deployed(t, "history: 2h\n"))
		rig.Equal(t, "the stamp", stamp(r), "kept")
		s.Stop()
	}
}

func TestARestartDoesNotUndoARollbackAndStatusSaysSo(t *testing.T) {
	r := bare(t)
	r.Sidecar(deployed(t, processorsFile(stamping("good")))).Stop()
	bad := processorsFile(stamping("bad"))
	s := r.Sidecar(deployed(t, bad))
	r.CLI(0, "processors", "rollback")
	s.Stop()

	r.Sidecar(deployed(t, bad))
	r.Eventually("status names the instance", func() bool {
		return strings.Contains(r.CLI(0, "status"), "rules.yaml do not run, because version 3 (rollback to 1) came later")
	})
	awaitStamp(r, "good")
}

func TestEachRollbackGoesFurtherBack(t *testing.T) {
	r, _ := running(t)
	for _, stamped := range []string{"one", "two", "three", "bad"} {
		apply(r, stamping(stamped))
	}
	rig.Contains(t, r.CLI(0, "processors", "rollback"), "rolled back to version 3", "version 5 runs")
	rig.Contains(t, r.CLI(0, "processors", "rollback"), "rolled back to version 2", "version 6 runs")
	rig.Equal(t, "after two rollbacks", stamp(r), "two")

	apply(r, stamping("worse"))
	for _, want := range []string{"8 6 two", "9 1 one"} {
		version, to, err := r.Client.RevertProcessors(r.Ctx(), 0)
		rig.Equal(t, "the error", err, nil)
		rig.Equal(t, "the rollback", fmt.Sprint(version, " ", to, " ", stamp(r)), want)
	}
	rig.Equal(t, "what the history says", storedVersions(r)[1].RolledBackTo, 6)

	rig.Contains(t, r.CLI(0, "processors", "rollback"), "rolled back to no processors", "version 10 runs")
	rig.Equal(t, "after the last rollback", stamp(r), "")
	rig.Contains(t, r.CLI(1, "processors", "rollback"), "no earlier version")
}

func TestARollbackFromTheFirstVersionLeavesNoProcessorsEvenAfterARestart(t *testing.T) {
	r := bare(t)
	bad := processorsFile(stamping("bad"))
	s := r.Sidecar(deployed(t, bad))
	version, to, err := r.Client.RevertProcessors(r.Ctx(), 0)
	rig.Equal(t, "the rollback", fmt.Sprint(version, to, err), "2 0 <nil>")
	rig.Equal(t, "after the rollback", stamp(r), "")
	rig.Equal(t, "history makes up a file", strings.Contains(r.CLI(0, "processors", "history"), "the file"), false)
	s.Stop()

	r.Sidecar(deployed(t, bad))
	r.AwaitStatus("status names the instance", func(status api.StatusReply) bool {
		return strings.Contains(status.Instances[0].ConfigNotice, "version 2 (rollback to 0) came later")
	})
	rig.Equal(t, "after the restart", stamp(r), "")

	// Going back again must not bring back the version that was rolled back.
	apply(r, stamping("worse"))
	rig.Equal(t, "the next rollback", rig.Must(r.Client.RollbackProcessors(r.Ctx(), 0))(t), 4)
	_, err = r.Client.RollbackProcessors(r.Ctx(), 0)
	rig.Contains(t, fmt.Sprint(err), "no earlier version")
}
