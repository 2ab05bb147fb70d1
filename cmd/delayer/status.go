package main

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/display"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/remote"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/level"
)

func newStatus(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show the pending and overdue counts, the instances, and any problems",
		Args:  argCount(0, 0),
		RunE:  g.connected(runStatus),
	}
}

func runStatus(ctx context.Context, d *remote.Deployment, p printer, _ []string) error {
	status, err := d.Status(ctx)
	if err != nil {
		return err
	}
	// A sidecar of level 1 does not say so.
	status.FormatLevel = max(status.FormatLevel, int(level.One))
	return show(p, status, func(t *table) {
		if !slices.Contains(status.Problems, api.NoneStarted) {
			printTotals(t, &status)
		}
		printInstances(t, &status)
		printProcessorCounts(t, status.Processors)
		printShadowCounts(t, status.Processors)
		printShadowSamples(t, status.Processors)
		printPaused(t, status.Paused)
		printSources(t, &status)
		printRefusals(t, &status)
		printProblems(t, status.Problems)
	})
}

func printTotals(t *table, status *api.StatusReply) {
	t.field("Pending", strconv.Itoa(status.Pending))
	overdue := strconv.Itoa(status.Overdue)
	if status.OverduePaused > 0 {
		overdue += fmt.Sprintf(" (%d paused)", status.OverduePaused)
	}
	if status.OverdueRateLimited > 0 {
		overdue += fmt.Sprintf(" (%d rate-limited)", status.OverdueRateLimited)
	}
	t.field("Overdue", overdue)
	t.field("Lag", strconv.FormatUint(status.Lag, 10))
	if !status.NextDue.IsZero() {
		t.field("Next due", display.Time(status.NextDue))
	}
	var ended []string
	for _, state := range slices.Sorted(maps.Keys(status.Ended)) {
		if count := status.Ended[state]; count > 0 {
			ended = append(ended, fmt.Sprintf("%d %s", count, state))
		}
	}
	t.field("Ended", strings.Join(ended, ", "))
	t.field("Format", "level "+strconv.Itoa(status.FormatLevel))
}

func printInstances(t *table, status *api.StatusReply) {
	t.row()
	t.row("INSTANCE", "HOST", "VERSION", "INDEX", "PROCESSORS", "PARTITIONS")
	for _, instance := range status.Instances {
		indexes := rangesOrNone(instance.Indexes)
		if len(instance.Indexes) > 0 {
			indexes += fmt.Sprintf(" of %d", status.InstanceCount)
		}
		processors := fmt.Sprintf("v%d", instance.Processors)
		t.row(instance.ID, instance.Host, instance.Version, indexes, processors, rangesOrNone(instance.Partitions))
	}
	for _, instance := range status.Instances {
		printStandby(t, instance.ID, instance.Waiting)
		if instance.ConfigNotice != "" {
			t.linef("instance %s: %s", instance.ID, instance.ConfigNotice)
		}
	}
	printVacant(t, status.Vacant)
}

func printSources(t *table, status *api.StatusReply) {
	if len(status.Sources) == 0 {
		return
	}
	t.row()
	t.row("SOURCE", "FILTER", "TARGET", "LAG", "MISSED", "FETCHED", "ACTION")
	for _, source := range status.Sources {
		action := "schedule"
		if source.Cancel {
			action = "cancel"
		}
		t.row(source.Stream, source.Filter, source.Target,
			fmt.Sprint(source.Lag), fmt.Sprint(source.Missed), fmt.Sprint(source.Fetched), action)
	}
}

func printRefusals(t *table, status *api.StatusReply) {
	if len(status.Refusals) == 0 {
		return
	}
	t.row()
	t.row("REFUSING", "WAITING", "SINCE", "REASON")
	for _, refusal := range status.Refusals {
		t.row(refusal.Subject, strconv.Itoa(refusal.Waiting), display.Time(refusal.Since), refusal.Reason)
	}
	if more := status.Refusing - len(status.Refusals); more > 0 {
		t.linef("and %d more", more)
	}
}

func printProblems(t *table, problems []string) {
	if len(problems) == 0 {
		return
	}
	t.row()
	for _, problem := range mergeUnanswered(problems) {
		t.row("Problem: " + problem)
	}
}

// unansweredPattern matches the problem that the status has once for each partition that gave no answer.
var unansweredPattern = regexp.MustCompile(`^partition (\d+) has no instance to answer for it`)

// mergeUnanswered makes one problem of those that unansweredPattern matches, if there are several.
func mergeUnanswered(problems []string) []string {
	var partitions []int
	var others []string
	for _, problem := range problems {
		if match := unansweredPattern.FindStringSubmatch(problem); match != nil {
			number, _ := strconv.Atoi(match[1]) // It has only digits.
			partitions = append(partitions, number)
		} else {
			others = append(others, problem)
		}
	}
	if len(partitions) < 2 {
		return problems
	}
	return slices.Insert(others, 0, "partitions "+rangesOrNone(partitions)+" have no instance to answer for them yet: "+
		"their owners have stopped, or are still loading them; try again")
}
