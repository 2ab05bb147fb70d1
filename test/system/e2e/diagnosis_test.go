package e2e

import (
	"context"
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/ops/doctor"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// diagnosis is a report of the doctor, with methods that make assertions about it.
type diagnosis struct {
	doctor.Report
	t *testing.T
}

// doctorInProcess runs the doctor in this process.
func doctorInProcess(r *rig.Rig, url string, login ...nats.Option) diagnosis {
	r.T.Helper()
	conn := r.Connect(url, login...)
	defer conn.Close()
	config := doctor.Config{Timeout: rig.Timeout, Reach: []string{"--server=" + r.URL}}
	config.Names = rig.Must(names.New("", ""))(r.T)
	return retryIfStalled(func() diagnosis {
		js := rig.Must(natsjs.New(conn))(r.T)
		return diagnosis{doctor.Run(r.Ctx(), js, config), r.T}
	})
}

// doctorCommand runs "delayer doctor", and requires that its exit status agrees with its report.
func doctorCommand(r *rig.Rig, args ...string) diagnosis {
	r.T.Helper()
	return retryIfStalled(func() diagnosis {
		d := diagnosis{t: r.T}
		env := []string{"NATS_URL=" + r.URL, "NATS_TIMEOUT=1m"}
		result := rig.Run(r.T, rig.Command(r.T, env, append([]string{"doctor", "--json"}, args...)...))
		err := json.Unmarshal([]byte(result.Out), &d.Report)
		if err != nil || result.Exit != min(d.Faults, 1) {
			r.T.Fatalf("delayer doctor %q: %+v", args, result)
		}
		return d
	})
}

// retryIfStalled runs the doctor, and runs it again (five times at most) if the machine stalled. A
// sidecar reports a read that takes a second as a problem, which the doctor would pass on.
func retryIfStalled(run func() diagnosis) diagnosis {
	stalled := func(f doctor.Finding) bool {
		return f.Check == "sidecars" && strings.Contains(f.Text, "reading from ") &&
			strings.HasSuffix(f.Text, context.DeadlineExceeded.Error())
	}
	for try := 1; ; try++ {
		if d := run(); !slices.ContainsFunc(d.Findings, stalled) || try == 5 {
			return d
		}
	}
}

// requireHealthy runs "delayer doctor", and requires that every check is made and finds nothing wrong.
// The exception is the server's storage, which only the system account can see.
func requireHealthy(r *rig.Rig, args ...string) diagnosis {
	r.T.Helper()
	d := doctorCommand(r, args...)
	for _, finding := range d.Findings {
		if finding.Check != "storage" || finding.Status != doctor.Skipped {
			rig.Equal(r.T, finding.Text, finding.Status, doctor.OK)
		}
	}
	return d
}

// has requires a finding of this status and check in which each part appears in the text, the fix
// or the command. It returns that finding.
func (d diagnosis) has(status doctor.Status, check string, parts ...string) doctor.Finding {
	d.t.Helper()
	for _, f := range d.Findings {
		lacks := func(part string) bool { return !strings.Contains(f.Text+"\n"+f.Fix+"\n"+f.Command, part) }
		if f.Status == status && f.Check == check && !slices.ContainsFunc(parts, lacks) {
			rig.Equal(d.t, "whether the finding has a fix", f.Fix != "", status == doctor.Fault || status == doctor.Warning)
			return f
		}
	}
	d.t.Fatalf("no %s of %s with %q in:\n%+v", status, check, parts, d.Findings)
	return doctor.Finding{}
}

// faults requires that the report has exactly count faults.
func (d diagnosis) faults(count int) diagnosis {
	d.t.Helper()
	if d.Faults != count {
		d.t.Fatalf("want %d faults, got:\n%+v", count, d.Findings)
	}
	return d
}

// runFix runs a command that the doctor suggested in a shell, and reports whether it did. It cannot
// if the nats CLI is not installed, or if the command edits a bucket, which the CLI does only after
// asking at a terminal.
func runFix(t *testing.T, command string) bool {
	t.Helper()
	const natsCLI = "../../../bin/nats" // "make test" installs it
	if _, err := exec.LookPath(natsCLI); err != nil || strings.HasPrefix(command, "nats stream edit KV_") {
		return false
	}
	if strings.HasPrefix(command, "nats stream edit") {
		command += " --force"
	}
	script := natsCLI + strings.TrimPrefix(command, "nats") + " --no-context --timeout 1m"
	output, err := exec.CommandContext(t.Context(), "sh", "-c", script).CombinedOutput()
	rig.Equal(t, command+"\n"+string(output), err, nil)
	return true
}
