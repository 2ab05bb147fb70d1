package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/display"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/remote"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// assignCommand holds the flags of "assign" and of its subcommands.
type assignCommand struct {
	group   string
	mapping string
	dryRun  bool
	swap    bool
	wait    time.Duration
}

func newAssign(g *globals) *cobra.Command {
	c := &assignCommand{}
	showCmd := &cobra.Command{
		Use:   "show",
		Short: "Show the instances, their indexes and partitions, and the moves in progress",
		Args:  argCount(0, 0),
		RunE:  g.connected(c.runShow),
	}
	scaleCmd := &cobra.Command{
		Use:   "scale N",
		Short: "Set the number of instance indexes",
		Long: `Set the number of instance indexes to N. If N is "auto", the number follows the number of
running instances. An instance whose index is N or higher stands by.

The command returns when the partitions have moved.`,
		Example: `  delayer assign scale 3 --dry-run
  delayer assign scale auto --group billing`,
		Args: argCount(1, 1),
		RunE: g.connected(c.runScale),
	}
	addChoiceFlag(scaleCmd, &c.mapping, "mapping", "also change the mapping", mappings...)
	setCmd := &cobra.Command{
		Use:   "set INSTANCE INDEX",
		Short: "Move a running instance to another index",
		Long: `Move a running instance to another instance index, or to a list of indexes. INSTANCE is
the instance's ID, its host, or the index that it holds now.

The command returns when the partitions have moved.`,
		Example: `  delayer assign set delayer-0 2
  delayer assign set 0 1 --swap`,
		Args: argCount(2, 2),
		RunE: g.connected(c.runSet),
	}
	setCmd.Flags().BoolVar(&c.swap, "swap", false, "if another instance holds the index, swap the two instances' indexes")
	for _, cmd := range []*cobra.Command{scaleCmd, setCmd} {
		cmd.Flags().BoolVar(&c.dryRun, "dry-run", false, "show what would move, and change nothing")
		cmd.Flags().Var(newDurationFlag(&c.wait, time.Minute), "wait",
			"how long to wait for the partitions to move; they keep moving after that")
	}
	cmd := newParent("assign", "Show and change which instance owns which partitions", showCmd, scaleCmd, setCmd)
	cmd.PersistentFlags().StringVar(&c.group, "group", "", "work on this consumer group instead of on the sidecars")
	return cmd
}

// explainNoPlan adds the fix to an error that says no assignment has been stored yet.
func (c *assignCommand) explainNoPlan(err error) error {
	if !errors.Is(err, assignment.ErrNoPlan) {
		return err
	}
	if c.group == "" {
		return fmt.Errorf(`%w: no sidecar has run yet; start "delayer serve", or check --name`, err)
	}
	return fmt.Errorf("%w: no member of group %s has run yet; start a member, or check --group and --name",
		err, problem.Quote(c.group))
}

func (c *assignCommand) runShow(ctx context.Context, d *remote.Deployment, p printer, _ []string) error {
	store, err := d.Assignment(c.group)
	if err != nil {
		return err
	}
	ctx, stop := d.WithTimeout(ctx)
	defer stop()
	report, err := store.Describe(ctx)
	if err != nil {
		return c.explainNoPlan(err)
	}
	return show(p, report, func(t *table) { printAssignment(t, &report) })
}

func printAssignment(t *table, report *assignment.Report) {
	t.field("Stream", report.Stream)
	t.field("Subject", report.Subject)
	t.field("Partitions", strconv.Itoa(report.Partitions))
	t.field("Count", indexCountText(report.Count, report.Fixed))
	t.field("Mapping", report.Mapping)
	t.field("Version", strconv.FormatUint(report.Version, 10))
	t.row()
	if len(report.Instances) == 0 {
		t.row("No instance is running.")
		return
	}
	t.row("INSTANCE", "HOST", "STATE", "INDEX", "PARTITIONS", "ADOPTED")
	for _, instance := range report.Instances {
		t.row(instance.ID, instance.Host, instance.State, rangesOrNone(instance.Indexes),
			assignment.Ranges(instance.Partitions), assignment.Ranges(instance.Adopted))
	}
	for _, instance := range report.Instances {
		printStandby(t, instance.ID, instance.Waiting)
	}
	printVacant(t, report.Vacant)
	for _, move := range report.Moving {
		t.linef("Partition %d is moving: %s.", move.Partition, move.Progress)
	}
}

func indexCountText(count int, isFixed bool) string {
	if isFixed {
		return fmt.Sprintf("%d, fixed", count)
	}
	return fmt.Sprintf("%d, following the instances", count)
}

func (c *assignCommand) runScale(ctx context.Context, d *remote.Deployment, p printer, args []string) error {
	scale := assignment.Scale{Mapping: c.mapping}
	if text := header.Trim(args[0]); !strings.EqualFold(text, "auto") {
		count, err := header.ParseWhole(text)
		if err != nil || count < 1 {
			return fmt.Errorf("the count is %s; use a whole number from 1, or auto", problem.Quote(args[0]))
		}
		scale.Count = int(count)
	}
	return c.apply(ctx, d, p, scale)
}

func (c *assignCommand) runSet(ctx context.Context, d *remote.Deployment, p printer, args []string) error {
	indexes, err := assignment.ParseIndexes(args[1])
	if err != nil {
		return err
	}
	return c.apply(ctx, d, p, assignment.Move{Instance: args[0], Indexes: indexes, Swap: c.swap})
}

// reassigned is the JSON that says what a change did, or what it would do.
type reassigned struct {
	Version     uint64                `json:"version"`
	CountBefore int                   `json:"count_before"`
	Count       int                   `json:"count"`
	Moves       []assignment.Transfer `json:"moves"`
	Vacant      []int                 `json:"vacant"`
	DryRun      bool                  `json:"dry_run,omitempty"`
}

// apply makes a change, or only tries it with --dry-run, and prints what moves.
func (c *assignCommand) apply(ctx context.Context, d *remote.Deployment, p printer, change assignment.Change) error {
	store, err := d.Assignment(c.group)
	if err != nil {
		return err
	}
	ctx, stop := context.WithTimeout(ctx, c.wait)
	defer stop()
	var outcome assignment.Outcome
	if c.dryRun {
		outcome, err = store.Try(ctx, change)
	} else {
		outcome, err = store.Apply(ctx, change)
	}
	if err != nil {
		return c.explainNoPlan(err)
	}
	result := reassigned{
		Version:     outcome.After.Version,
		CountBefore: outcome.Before.Count,
		Count:       outcome.After.Count,
		Moves:       outcome.Transfers(),
		Vacant:      outcome.After.Vacant(),
		DryRun:      c.dryRun,
	}
	return show(p, result, func(t *table) { printReassigned(t, &result, outcome.After) })
}

func printReassigned(t *table, result *reassigned, plan *assignment.Plan) {
	partitions := display.Count(len(result.Moves), "partition")
	count := indexCountText(plan.Count, plan.Fixed)
	if result.DryRun {
		t.linef("A dry run: %s would move. The count would be %s.", partitions, count)
	} else {
		t.linef("Version %d: %s moved. The count is %s.", result.Version, partitions, count)
	}
	printTransfers(t, plan, result.Moves)
	for _, id := range plan.MemberIDs() {
		printStandby(t, id, plan.Waiting(id))
	}
	printVacant(t, result.Vacant)
}

// printTransfers prints a row for each pair of instances between which partitions move.
func printTransfers(t *table, plan *assignment.Plan, moves []assignment.Transfer) {
	if len(moves) == 0 {
		return
	}
	type route struct{ from, to string }
	var routes []route
	partitions := map[route][]int{}
	for _, move := range moves {
		r := route{from: move.From, to: move.To}
		if partitions[r] == nil {
			routes = append(routes, r)
		}
		partitions[r] = append(partitions[r], move.Partition)
	}
	t.row("FROM", "TO", "AT INDEX", "PARTITIONS")
	for _, r := range routes {
		t.row(r.from, r.to, rangesOrNone(plan.Indexes(r.to)), assignment.Ranges(partitions[r]))
	}
}
