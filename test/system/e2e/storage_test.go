package e2e

import (
	"bytes"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/nats-delayer/delayer/internal/ops/doctor"
	"github.com/nats-delayer/delayer/internal/ops/embedded"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// storageOf returns the texts of a report's findings about storage.
func storageOf(d diagnosis) string {
	var texts []string
	for _, finding := range d.Findings {
		if finding.Check == "storage" {
			texts = append(texts, finding.Text)
		}
	}
	return strings.Join(texts, "\n")
}

func TestTheEmbeddedServerSyncsAlwaysUnlessToldOtherwise(t *testing.T) {
	r := bare(t)
	for variable, interval := range map[string]string{"DELAYER_SYNC=": "", "DELAYER_SYNC= Always": "", "DELAYER_SYNC=10m": "10m0s"} {
		p := rig.Spawn(t, rig.Command(t, []string{variable},
			"serve", "--embedded", "--partitions", "1", "--listen", "127.0.0.1:0", "--http", "off", "--json"))
		d := doctorInProcess(r, loggedURL(t, p, "embedded nats-server"))
		d.has(doctor.Warning, "storage", "temporary folder", "--store")
		rig.Equal(t, "whether it warns of the syncing", strings.Contains(storageOf(d), "power loss"), interval != "")
		if interval != "" {
			d.has(doctor.Warning, "storage", "every "+interval, "--sync always")
			p.AwaitLog("--sync is not shorter than --trim-after")
		}
	}
	rig.Contains(t, r.CLI(1, "serve", "--sync", "always"), "add --embedded")
	for _, bad := range []string{"never", "0", "-1s"} {
		rig.Contains(t, r.CLI(1, "serve", "--embedded", "--sync="+bad), bad, "use always, or a duration")
	}
}

func TestDoctorReadsEachServersStoreWithTheSystemAccountAndOtherwiseSaysThatItCannot(t *testing.T) {
	t.Parallel()
	for _, always := range []bool{false, true} {
		r := rig.New(t, func(o *server.Options) {
			rig.Must(0, o.ProcessConfigString(`no_auth_user: u, system_account: SYS
				accounts {SYS: {users: [{user: admin, password: p}]}, A: {jetstream: enabled, users: [{user: u, password: p}]}}`))(t)
			o.ServerName = "n1"
			o.SyncAlways = always
		})
		doctorInProcess(r, r.URL).has(doctor.Skipped, "storage", "system account", "sync_interval")

		d := doctorInProcess(r, r.URL, asAdmin).faults(0)
		d.has(doctor.Skipped, "sidecars", "system account")
		rig.Equal(t, "whether it warns of the folder",
			strings.Contains(storageOf(d), "n1 has its store in a temporary"), embedded.IsTemporary(r.Options.StoreDir))
		rig.Equal(t, "whether it warns of the syncing", strings.Contains(storageOf(d), "n1 syncs to disk every 2m"), !always)
	}
}

func TestDoctorFindsTheLogInThisHostsTemporaryFolder(t *testing.T) {
	t.Parallel()
	temporary := t.TempDir()
	// This is where "nats-server -js" puts its store.
	r := rig.New(t, func(o *server.Options) { o.StoreDir = filepath.Join(temporary, "nats") })
	other := rig.New(t, nil)
	for examined, wantsWarning := range map[*rig.Rig]bool{r: true, other: false} {
		examined.Sidecar(sidecar.Config{Partitions: 1})
		result := rig.Run(t, rig.Command(t, []string{"TMPDIR=" + temporary}, "doctor", "-s", examined.URL))
		rig.Equal(t, fmt.Sprint("whether it warns: ", result), strings.Contains(result.Out, "temporary folder "+temporary), wantsWarning)
	}
}

func TestOverlappingSubjectsAreRefusedAtOnce(t *testing.T) {
	r := bare(t)
	for _, command := range [][]string{{"serve", "--http", "off"}, {"doctor"}} {
		rig.Contains(t, r.CLI(1, append(command, "--subjects", "a.>,a.b")...), `"a.>" and "a.b" overlap`)
	}
}

func TestTheVersionCommandPrintsWhatTheFlagDoes(t *testing.T) {
	t.Parallel()
	printed := rig.Run(t, rig.Command(t, nil, "version"))
	rig.Equal(t, "the result", printed, rig.Run(t, rig.Command(t, nil, "--version")))
	version := strings.TrimSpace(strings.TrimPrefix(printed.Out, "delayer version "))
	rig.Contains(t, rig.Run(t, rig.Command(t, nil, "version", "--json")).Out, `"version"`, `"`+version+`"`)
}

// A proxy rewrites the status into that of the first release, which has no level.
func TestDoctorWarnsOfAnUpgradeThatIsNotFinished(t *testing.T) {
	r, _ := running(t)
	proxy := r.Proxy()
	proxy.Rewrite(func(line []byte) []byte {
		return bytes.ReplaceAll(line, []byte(`"format_level"`), []byte(`"unknown_name"`))
	})
	doctorInProcess(r, proxy.URL).faults(0).has(doctor.Warning, "sidecars", "format level 1", "upgrade the remaining")
}
