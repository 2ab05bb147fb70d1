package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// save writes the text to the path, creating its directory, and returns the path.
func save(t *testing.T, path, text string) string {
	t.Helper()
	rig.Must(0, os.MkdirAll(filepath.Dir(path), 0o700))(t)
	rig.Must(0, os.WriteFile(path, []byte(text), 0o600))(t)
	return path
}

// saveRules writes the text to a temporary file named rules.yaml, and returns its path.
func saveRules(t *testing.T, text string) string {
	return save(t, filepath.Join(t.TempDir(), "rules.yaml"), text)
}

func TestTheConfigFileIsFollowedHoweverItIsSaved(t *testing.T) {
	r := bare(t)
	dir := t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name) }
	// mount switches versions through a symbolic link, as Kubernetes does for a ConfigMap.
	mount := func(version string) {
		save(t, in(version+"/rules.yaml"), "partitions: 2\n"+processorsFile(stamping(version)))
		rig.Must(0, os.Symlink(version, in("next")))(t)
		rig.Must(0, os.Rename(in("next"), in("data")))(t)
	}
	mount("first")
	rig.Must(0, os.Symlink("data/rules.yaml", in("rules.yaml")))(t)
	awaitStamp := func(want string) { r.Eventually("the stamp is "+want, func() bool { return stamp(r) == want }) }
	process := r.Serve("--config", in("rules.yaml"))
	rig.Contains(t, process.AwaitLog("msg=dispatching"), "of=2")
	rig.Equal(t, "at the start", stamp(r), "first")

	mount("linked")
	awaitStamp("linked")
	rig.Must(0, os.Rename(save(t, in("rules.tmp"), "partitions: 4\n"+processorsFile(stamping("renamed"))), in("rules.yaml")))(t)
	awaitStamp("renamed")
	rig.Contains(t, process.AwaitLog("need a restart"), "partitions")

	for text, says := range map[string]string{
		"processors:\n":                        "as if it were cut short",
		processorsFile("name: a, filter: bdy"): `rules.yaml:2: processor "a"`,
	} {
		save(t, in("rules.yaml"), text)
		r.Eventually("status has the mistake", func() bool { return strings.Contains(fmt.Sprint(r.Status().Problems), says) })
		rig.Equal(t, "after a mistake", stamp(r), "renamed")
	}
	save(t, in("rules.yaml"), processorsFile(stamping("written")))
	awaitStamp("written")
	r.Eventually("the problem is gone", func() bool { return len(r.Status().Problems) == 0 })

	apply(r, stamping("applied"))
	save(t, in("rules.yaml"), "history: 2h\npartitions: 2\n"+processorsFile(stamping("written")))
	process.AwaitLog("settings=[history]")
	save(t, in("rules.yaml"), "retry_for: 2h\npartitions: 2\n"+processorsFile(stamping("written")))
	process.AwaitLog("settings=[retry_for]")
	rig.Equal(t, "after edits of settings alone", stamp(r), "applied")
	process.Signal(syscall.SIGHUP)
	awaitStamp("written")
}

func TestARestartWithAnOldFileDoesNotUndoALaterApply(t *testing.T) {
	r := bare(t)
	restart := func(path string) (stamped, output string) {
		s := r.Sidecar(sidecar.Config{ProcessorsFile: path})
		defer s.Stop()
		stamped = stamp(r)
		apply(r, stamping("applied"))
		return stamped, s.String()
	}
	neverUsed := saveRules(t, processorsFile(stamping("older")))
	rig.Must(0, os.Chtimes(neverUsed, time.Time{}, time.Now().Add(-time.Hour)))(t)
	restart(saveRules(t, processorsFile(stamping("old"))))

	// The first file is a fresh copy of the old one, as a new container would have.
	for _, path := range []string{saveRules(t, processorsFile(stamping("old"))), neverUsed} {
		stamped, output := restart(path)
		rig.Equal(t, "what runs", stamped, "applied")
		rig.Contains(t, output, "a later version is stored")
	}
	edited := saveRules(t, processorsFile(stamping("edited")))
	rig.Must(0, os.Chtimes(edited, time.Time{}, time.Now().Add(time.Second)))(t)
	stamped, _ := restart(edited)
	rig.Equal(t, "a file that was edited meanwhile", stamped, "edited")
	rig.Contains(t, failureOf(r, sidecar.Config{ProcessorsFile: saveRules(t, processorsFile("name: a, filtr: x"))}),
		"rules.yaml:2", "the nearest is filter")
	unchecked := saveRules(t, processorsFile("name: k, kv: {bucket: NONE, key: id}"))
	rig.Must(0, os.Chtimes(unchecked, time.Time{}, time.Now().Add(time.Minute)))(t)
	rig.Contains(t, failureOf(r, sidecar.Config{ProcessorsFile: unchecked}), "no bucket NONE")
}

func TestTheSameFileSavedAnotherWayIsTheSameChain(t *testing.T) {
	r, _ := running(t)
	const text = `processors:
  - name: café
    subjects: ["orders.>"]
    filter: |
      body.env != "test"
      && true
  - name: b
    rate_limit: {rate: 5/s, burst: 2}
`
	rig.Contains(t, r.CLI(0, "processors", "apply", saveRules(t, text)), "added  café", "version 1 runs on 1 instance")
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(text)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	const asJSON = "{\n\t\"processors\": [\n\t\t" +
		`{"filter":"body.env != \"test\"\n\u0026\u0026 true","name":"caf\u00e9","subjects":["orders.\u003e"]},` +
		`{"name":"b","rate_limit":{"burst":2,"rate":"5\/s"}}]}`
	for _, other := range []string{
		"\uFEFF" + text,
		strings.ReplaceAll(text, "\n", "\r\n"),
		string(wide),
		"---\n# a comment\n" + text + "\n\n",
		r.CLI(0, "processors", "show"),
		asJSON,
	} {
		rig.Contains(t, r.CLI(0, "processors", "apply", saveRules(t, other)), "no change: version 1")
	}
	for _, empty := range []string{"", "processors:", "processors: []", "# nothing"} {
		rig.Contains(t, r.CLI(1, "processors", "apply", saveRules(t, empty)), "delayer processors clear")
	}
}

func TestAFileThatIsShownCanBeSavedAsItWas(t *testing.T) {
	r, _ := running(t)
	// Persian and emoji need joiner characters. A terminal is shown those as escapes, but a pipe
	// must get them unchanged.
	text := processorsFile(stamping("a\u200cb\tc"))
	r.CLI(0, "processors", "apply", saveRules(t, text))
	rig.Equal(t, "the file", cliWithInput(r, 0, "", "processors", "show").Out, text)
}

func TestDiffHistoryRollbackAndClear(t *testing.T) {
	r, _ := running(t)
	apply(r, "name: stays, filter: 'true'", "name: goes, filter: 'true'", stamping("one"))
	next := processorsFile(stamping("two"), "name: stays, filter: 'true'", "name: comes, filter: 'true'")
	rig.Contains(t, r.CLI(0, "processors", "diff", saveRules(t, "history: 60 min\n"+next)),
		"changed  stamp", "reused   stays", "added    comes", "removed  goes", "their order changes", "needs no restart")
	path := saveRules(t, "Retry-For: 2h\nallow_targets: [a, b]\nreplicas: 1\n"+next)
	var diff struct{ Restart []struct{ Setting string } }
	rig.Must(0, json.Unmarshal([]byte(r.CLI(0, "processors", "diff", path, "--json")), &diff))(t)
	rig.Equal(t, "what needs a restart", fmt.Sprint(diff.Restart), "[{allow_targets} {retry_for}]")
	rig.Contains(t, r.CLI(1, "processors", "diff", saveRules(t, processorsFile("name: k, kv: {bucket: NONE, key: id}"))),
		"rules.yaml:2", "no bucket NONE")
	rig.Equal(t, "after the diffs", stamp(r), "one")

	rig.Contains(t, r.CLI(1, "processors", "apply", path, "--if-version", "0"), "the newest version is 1, not 0")
	rig.Contains(t, r.CLI(0, "processors", "apply", path, "--if-version", "1"), "version 2", "need a restart", "retry_for")
	rig.Contains(t, r.CLI(0, "processors", "rollback"), "version 3")
	rig.Equal(t, "after a rollback", stamp(r), "one")
	rig.Contains(t, r.CLI(0, "status"), "v3", "PROCESSOR", "stays")
	r.CLI(0, "processors", "clear")
	rig.Equal(t, "after a clear", stamp(r), "")
	rig.Contains(t, r.CLI(0, "processors", "history"), "clear", "rollback to 1", "stamp, stays, comes")
	rig.Contains(t, r.CLI(0, "processors", "show", "v2"), "Stamp: two")
	rig.Contains(t, r.CLI(1, "processors", "rollback", "9"), "no version 9")
}

func TestADryRunShowsWhatWouldHappenAndChangesNothing(t *testing.T) {
	r := bare(t)
	path := saveRules(t, processorsFile(
		`name: no-test, filter: body.env != "test"`,
		"name: nights, defer: {zone: UTC, quiet: 22:00-08:00}",
		stamping("dry"),
	))
	sample := []string{"processors", "test", path, "a", `{"env":"prod"}`, "--at", "2099-01-01T12:00:00Z"}
	rig.Contains(t, r.CLI(0, sample...), "no sidecar answers", "delivered to a", "Stamp: dry")

	for index := range 2 {
		r.Sidecar(sidecar.Config{Partitions: 2, InstanceIndexes: []int{index}, InstanceCount: 2, TrimAfter: time.Millisecond})
	}
	for i, body := range []string{`{"env":"prod"}`, `{"env":"test"}`, "text", `{"env":"prod"}`} {
		r.Publish([]string{"a", "b"}[i%2], body, fmt.Sprintf("Delayer-At:2099-01-01T2%d:00:00Z", i))
	}
	r.AwaitTruncated()
	var reply api.TestReply
	rig.Must(0, json.Unmarshal([]byte(r.CLI(0, "processors", "test", path, "--json")), &reply))(t)
	var outcomes []string
	for _, result := range reply.Results {
		outcomes = append(outcomes, result.Outcome+" "+result.Processor)
	}
	rig.Equal(t, "outcomes", strings.Join(outcomes, ","), "delivered ,filtered no-test,dead no-test,deferred nights")
	rig.Contains(t, r.CLI(0, "processors", "test", path, "--pending", "b"), "deferred by nights until 2099-01-02T08:00:00Z")
	status := r.Status()
	rig.Equal(t, "pending, and version", [2]int{status.Pending, int(status.Instances[0].Processors)}, [2]int{4, 0})
}

// JSON takes six bytes for a zero byte. Encoded as text, these bodies would not fit in a reply from
// one instance to another.
func TestADryRunTakesBodiesThatWouldGrowInJSON(t *testing.T) {
	r := bare(t)
	for index := range 2 {
		r.Sidecar(sidecar.Config{Partitions: 2, InstanceIndexes: []int{index}, InstanceCount: 2})
	}
	r.AwaitPartitionCounts(1, 1)
	for i := range 8 {
		r.Publish(fmt.Sprint("s", i), strings.Repeat("\x00", 300<<10), inHour)
	}
	r.Publish("over.half", strings.Repeat("x", 600<<10), inHour)
	out := r.CLI(0, "processors", "test", saveRules(t, processorsFile(stamping("dry"))))
	rig.Equal(t, "how many were tried", strings.Count(out, "delivered to"), 8)
}
