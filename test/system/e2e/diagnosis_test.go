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

type diagnosis struct {
	doctor.Report
	t *testing.T
}

// examine runs the doctor in this process.
func examine(r *rig.Rig, url string, login ...nats.Option) diagnosis {
	r.T.Helper()
	conn := r.Connect(url, login...)
	defer conn.Close()
	config := doctor.Config{Timeout: rig.Patience, Reach: []string{"--server=" + r.URL}}
	config.Names = rig.Must(names.New("", ""))(r.T)
	return unhurried(func() diagnosis { return diagnosis{doctor.Run(r.Ctx(), rig.Must(natsjs.New(conn))(r.T), config), r.T} })
}

// diagnose runs the command, and requires the exit status that goes with its report.
func diagnose(r *rig.Rig, args ...string) diagnosis {
	r.T.Helper()
	return unhurried(func() diagnosis {
		d := diagnosis{t: r.T}
		result := rig.Run(r.T, rig.Command(r.T, []string{"NATS_URL=" + r.URL, "NATS_TIMEOUT=1m"}, append([]string{"doctor", "--json"}, args...)...))
		if err := json.Unmarshal([]byte(result.Out), &d.Report); err != nil || result.Exit != min(d.Faults, 1) {
			r.T.Fatalf("delayer doctor %q: %+v", args, result)
		}
		return d
	})
}

// unhurried looks again if the machine has stalled: a sidecar reports a read that takes it a second as a problem.
func unhurried(look func() diagnosis) diagnosis {
	stalled := func(f doctor.Finding) bool {
		return f.Check == "sidecars" && strings.Contains(f.Text, "reading from ") && strings.HasSuffix(f.Text, context.DeadlineExceeded.Error())
	}
	for try := 1; ; try++ {
		if d := look(); !slices.ContainsFunc(d.Findings, stalled) || try == 5 {
			return d
		}
	}
}

// healthy runs the command, and requires that each check is made and finds nothing.
func healthy(r *rig.Rig, args ...string) diagnosis {
	r.T.Helper()
	d := diagnose(r, args...)
	for _, finding := range d.Findings {
		rig.Equal(r.T, finding.Text, finding.Status, doctor.OK)
	}
	return d
}

// has requires a finding whose text, fix and command have all the parts between them.
func (d diagnosis) has(status doctor.Status, check string, parts ...string) doctor.Finding {
	d.t.Helper()
	for _, f := range d.Findings {
		lacks := func(part string) bool { return !strings.Contains(f.Text+"\n"+f.Fix+"\n"+f.Command, part) }
		if f.Status == status && f.Check == check && !slices.ContainsFunc(parts, lacks) {
			rig.Equal(d.t, "it has a fix", f.Fix != "", status == doctor.Fault || status == doctor.Warning)
			return f
		}
	}
	d.t.Fatalf("no %s of %s with %q in:\n%+v", status, check, parts, d.Findings)
	return doctor.Finding{}
}

// faults requires so many.
func (d diagnosis) faults(count int) diagnosis {
	d.t.Helper()
	if d.Faults != count {
		d.t.Fatalf("want %d faults, got:\n%+v", count, d.Findings)
	}
	return d
}

// paste runs a fix in a shell. It reports false if there is no nats CLI here to run it with, and for the
// edit of a bucket, which the CLI makes only after asking at a terminal.
func paste(t *testing.T, command string) bool {
	t.Helper()
	const natsCLI = "../../../bin/nats" // "make test" installs it
	if _, err := exec.LookPath(natsCLI); err != nil || strings.HasPrefix(command, "nats stream edit KV_") {
		return false
	}
	if strings.HasPrefix(command, "nats stream edit") {
		command += " --force"
	}
	output, err := exec.CommandContext(t.Context(), "sh", "-c", natsCLI+strings.TrimPrefix(command, "nats")+" --no-context --timeout 1m").CombinedOutput()
	rig.Equal(t, command+"\n"+string(output), err, nil)
	return true
}
