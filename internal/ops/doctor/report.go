package doctor

import (
	"cmp"
	"slices"
)

// Status is what came of a check.
type Status string

// Only a fault keeps the deployment from working, or from keeping a promise.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Fault   Status = "fault"
	Skipped Status = "skipped"
)

const (
	server      = "server"
	permissions = "permissions"
	jetStream   = "jetstream"
	limits      = "limits"
	replicas    = "replicas"
	subjects    = "subjects"
	streams     = "streams"
	clocks      = "clocks"
	sidecars    = "sidecars"
	partitions  = "partitions"
	targets     = "targets"
)

var checks = []string{server, permissions, jetStream, limits, replicas, subjects, streams, clocks, sidecars, partitions, targets}

// Finding is one result of a check. Its field names are a promise to users' programs.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Text   string `json:"text"`
	Fix    string `json:"fix,omitempty"`
	// Command is for a POSIX shell.
	Command string `json:"command,omitempty"`
}

func (f *Finding) fix(advice, command string) { f.Fix, f.Command = advice, command }

// Report has at least one finding for each check.
type Report struct {
	Faults   int       `json:"faults"`
	Warnings int       `json:"warnings"`
	Skipped  int       `json:"skipped"`
	Findings []Finding `json:"findings"`
}

func newReport(findings []Finding) Report {
	slices.SortStableFunc(findings, func(a, b Finding) int {
		return cmp.Compare(slices.Index(checks, a.Check), slices.Index(checks, b.Check))
	})
	findings = slices.Compact(findings)
	counts := map[Status]int{}
	for _, finding := range findings {
		counts[finding.Status]++
	}
	return Report{counts[Fault], counts[Warning], counts[Skipped], findings}
}

// Unreachable is the report on a server that gave no connection.
func Unreachable(cause error) Report {
	var e exam
	e.addOwn(server, cause.Error(), "check the connection flags")
	for _, check := range checks[1:] {
		e.add(check, Skipped, "there is no connection")
	}
	return newReport(e.findings)
}
