package e2e

import (
	"encoding/json"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// lastRule is the second half of the files in these tests.
const lastRule = "  - {name: last, filter: 'true'}\n"

// beginWriting truncates a file, writes a first rule, and leaves the file open. finish writes the rest.
func beginWriting(t *testing.T, path, stamped string) (finish func(rest string)) {
	t.Helper()
	if runtime.GOOS == "darwin" {
		t.Skip("this system does not show who has a file open")
	}
	file := rig.Must(os.Create(path))(t)
	t.Cleanup(func() { _ = file.Close() })
	rig.Must(file.WriteString(processorsFile(stamping(stamped))))(t)
	return func(rest string) {
		rig.Must(file.WriteString(rest))(t)
		rig.Must(0, file.Close())(t)
	}
}

// awaitStamp waits until messages get a stamp and the status has no problem.
func awaitStamp(r *rig.Rig, want string) {
	r.T.Helper()
	r.Eventually("the stamp is "+want, func() bool { return stamp(r) == want })
	r.AwaitStatus("no problem", func(s api.StatusReply) bool { return len(s.Problems) == 0 })
}

// storedProcessors returns the names of the processors in each version, newest first.
func storedProcessors(r *rig.Rig) string {
	r.T.Helper()
	var versions []string
	for _, version := range storedVersions(r) {
		versions = append(versions, strings.Join(version.Processors, "+"))
	}
	return strings.Join(versions, " ")
}

func storedVersions(r *rig.Rig) []api.Version {
	r.T.Helper()
	var history api.HistoryReply
	rig.Must(0, json.Unmarshal([]byte(r.CLI(0, "processors", "history", "--json")), &history))(r.T)
	return history.Versions
}

func TestNothingIsAppliedWhileTheConfigFileIsOpen(t *testing.T) {
	r := bare(t)
	// The first half keeps every processor, so only the system can tell that more will come.
	path := saveRules(t, processorsFile(stamping("old")))
	reload := make(chan struct{})
	r.Sidecar(sidecar.Config{ProcessorsFile: path, Reload: reload})

	finish := beginWriting(t, path, "new")
	reload <- struct{}{}
	awaitProblem(r, "still has it open")
	rig.Equal(t, "during the pause", stamp(r), "old")
	finish(lastRule)
	awaitStamp(r, "new")
	rig.Equal(t, "the versions", storedProcessors(r), "stamp+last stamp")
}

func TestAStartWaitsForTheWriterOfTheConfigFile(t *testing.T) {
	r := bare(t)
	path := saveRules(t, "")
	finish := beginWriting(t, path, "new")
	r.Launch(r.Connect(r.URL), sidecar.Config{ProcessorsFile: path}).AwaitLog("a process is writing the config file")
	r.Serve("--config", path).AwaitLog("a process is writing the config file")
	finish(lastRule)
	r.AwaitStatus("both instances", func(s api.StatusReply) bool { return len(s.Instances) == 2 })
	rig.Equal(t, "the versions", storedProcessors(r), "stamp+last")
}

func TestAConfigFileThatHasLostItsEndWaitsForTheRestOrForAWord(t *testing.T) {
	r := bare(t)
	path := saveRules(t, processorsFile(stamping("old"))+lastRule)
	reload := make(chan struct{})
	r.Sidecar(sidecar.Config{ProcessorsFile: path, Reload: reload})

	// This is a writer that has died, or the first of "echo >" and "echo >>".
	save(t, path, processorsFile(stamping("appended")))
	awaitProblem(r, `lacks the last processor, "last"`)
	rig.Equal(t, "after the first half", stamp(r), "old")
	file := rig.Must(os.OpenFile(path, os.O_APPEND|os.O_WRONLY, 0))(t)
	rig.Must(file.WriteString(lastRule))(t)
	rig.Must(0, file.Close())(t)
	awaitStamp(r, "appended")

	// An editor leaves the same file. It need not wait if it is confirmed.
	save(t, path, processorsFile(stamping("meant")))
	awaitProblem(r, "may be cut short")
	reload <- struct{}{}
	awaitStamp(r, "meant")
	rig.Equal(t, "the versions", storedProcessors(r), "stamp stamp+last stamp+last")
}

func TestWhatAWriterLeavesAsItDiesIsNotApplied(t *testing.T) {
	r := bare(t)
	path := saveRules(t, processorsFile(stamping("old"))+lastRule)
	r.Sidecar(sidecar.Config{ProcessorsFile: path})

	finish := beginWriting(t, path, "half")
	awaitProblem(r, "still has it open")
	finish("")
	awaitProblem(r, "its writer paused and wrote no more")
	rig.Equal(t, "the stamp", stamp(r), "old")
}

func TestRemovingTheLastProcessorInPlaceAppliesByItself(t *testing.T) {
	r := bare(t)
	path := saveRules(t, processorsFile(stamping("old"))+lastRule)
	s := r.Sidecar(sidecar.Config{ProcessorsFile: path})

	save(t, path, processorsFile(stamping("new")))
	s.AwaitLog("it is applied soon if it stays the same")
	s.AwaitLog("version=2")
	awaitStamp(r, "new")
}

func TestAFileWithoutItsEndMarkIsNotAppliedEvenByARestart(t *testing.T) {
	r := bare(t)
	path := saveRules(t, processorsFile(stamping("old"))+"...\n")
	r.Sidecar(sidecar.Config{ProcessorsFile: path}).Stop()

	save(t, path, processorsFile(stamping("new")))
	rig.Must(0, os.Chtimes(path, time.Time{}, time.Now().Add(time.Minute)))(t)
	r.Sidecar(sidecar.Config{ProcessorsFile: path})
	awaitProblem(r, "no longer ends with")
	rig.Equal(t, "without the mark", stamp(r), "old")
	save(t, path, processorsFile(stamping("new"))+lastRule+"...\n")
	awaitStamp(r, "new")
	rig.Equal(t, "the versions", storedProcessors(r), "stamp+last stamp")
}
