package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Status is the outcome of a check.
type Status string

const (
	// OK means that the check found nothing wrong.
	OK Status = "ok"
	// Warning means that the deployment works, but that something may not be as intended.
	Warning Status = "warning"
	// Fault means that the deployment cannot work, or cannot keep one of its promises.
	Fault Status = "fault"
	// Skipped means that the check could not be made.
	Skipped Status = "skipped"
)

// The names of the checks, as they appear in a report.
const (
	serverCheck      = "server"
	permissionsCheck = "permissions"
	jetStreamCheck   = "jetstream"
	limitsCheck      = "limits"
	storageCheck     = "storage"
	replicasCheck    = "replicas"
	subjectsCheck    = "subjects"
	streamsCheck     = "streams"
	clocksCheck      = "clocks"
	sidecarsCheck    = "sidecars"
	partitionsCheck  = "partitions"
	targetsCheck     = "targets"
)

// allChecks gives the order of the checks in a report.
var allChecks = []string{
	serverCheck, permissionsCheck, jetStreamCheck, limitsCheck, storageCheck, replicasCheck, subjectsCheck,
	streamsCheck, clocksCheck, sidecarsCheck, partitionsCheck, targetsCheck,
}

// Report is the result of [Run]. It has at least one finding for each check. Users' programs read
// its JSON, so the field names here and in Finding must not change.
type Report struct {
	Faults   int       `json:"faults"`
	Warnings int       `json:"warnings"`
	Skipped  int       `json:"skipped"`
	Findings []Finding `json:"findings"`
}

// Finding is one result of a check.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	// Text says what was found, and Fix says what to do about it.
	Text string `json:"text"`
	Fix  string `json:"fix,omitempty"`
	// Command is a command for a POSIX shell that carries out the fix, or helps to find the cause.
	Command string `json:"command,omitempty"`
}

// fix sets the finding's advice, and returns the finding.
func (f *Finding) fix(advice string) *Finding {
	f.Fix = advice
	return f
}

// command sets the finding's command.
func (f *Finding) command(command string) {
	f.Command = command
}

// findings collects the results of the checks, which may come in any order.
type findings struct {
	list []*Finding
}

// add adds a finding, and returns it so that the caller can give it a fix.
func (f *findings) add(check string, status Status, format string, args ...any) *Finding {
	finding := &Finding{Check: check, Status: status, Text: fmt.Sprintf(format, args...)}
	f.list = append(f.list, finding)
	return finding
}

// addError adds a fault from the text of one of delayer's own errors. Such a text usually has the
// form "what happened; what to do". If it has no advice, defaultFix is used.
func (f *findings) addError(check, text, defaultFix string) *Finding {
	const separator = "; "
	advice := defaultFix
	if at := strings.LastIndex(text, separator); at >= 0 {
		advice = text[at+len(separator):]
		text = text[:at]
	}
	return f.add(check, Fault, "%s", text).fix(advice)
}

// pass adds an OK finding, unless the check already has a finding.
func (f *findings) pass(check, format string, args ...any) {
	if !f.has(check) {
		f.add(check, OK, format, args...)
	}
}

// skipOthers reports each check that has no finding as skipped.
func (f *findings) skipOthers(reason string) {
	for _, check := range allChecks {
		if !f.has(check) {
			f.add(check, Skipped, "%s", reason)
		}
	}
}

func (f *findings) has(check string) bool {
	return slices.ContainsFunc(f.list, func(finding *Finding) bool { return finding.Check == check })
}

// report sorts the findings by check, drops repeats, and counts them.
func (f *findings) report() Report {
	var sorted []Finding
	for _, finding := range f.list {
		sorted = append(sorted, *finding)
	}
	slices.SortStableFunc(sorted, func(a, b Finding) int {
		return cmp.Compare(slices.Index(allChecks, a.Check), slices.Index(allChecks, b.Check))
	})
	sorted = slices.Compact(sorted)

	counts := map[Status]int{}
	for _, finding := range sorted {
		counts[finding.Status]++
	}
	return Report{Faults: counts[Fault], Warnings: counts[Warning], Skipped: counts[Skipped], Findings: sorted}
}
