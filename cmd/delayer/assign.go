package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

type assignCommand struct {
	group, mapping string
	dryRun, swap   bool
	wait           time.Duration
}

func newAssign(g *globals) *cobra.Command {
	a := &assignCommand{}
	show := &cobra.Command{
		Use:   "show",
		Short: "Show the instances, their indexes and partitions, and the moves under way",
		Args:  arguments(0, 0),
		RunE:  g.connected(a.show),
	}
	scale := &cobra.Command{
		Use:   "scale N",
		Short: "Fix the count of indexes, or with auto let it follow the instances",
		Long: `Fix the count of indexes, or with auto let it follow the instances. It returns
when the partitions have moved. An instance whose index is not below N stands by.`,
		Example: "  delayer assign scale 3 --dry-run\n  delayer assign scale auto --group billing",
		Args:    arguments(1, 1),
		RunE:    g.connected(a.scale),
	}
	addChoice(scale, &a.mapping, "mapping", "change the mapping too", mappings...)
	set := &cobra.Command{
		Use:   "set INSTANCE INDEX",
		Short: "Move a running instance to another index",
		Long: `Move a running instance to another index, or to a list of them. INSTANCE is its
ID, its host, or the index that it holds. It returns when the partitions have moved.`,
		Example: "  delayer assign set delayer-0 2\n  delayer assign set 0 1 --swap",
		Args:    arguments(2, 2),
		RunE:    g.connected(a.set),
	}
	set.Flags().BoolVar(&a.swap, "swap", false, "if another instance holds the index, give it this one's")
	for _, change := range []*cobra.Command{scale, set} {
		change.Flags().BoolVar(&a.dryRun, "dry-run", false, "show what would move, and change nothing")
		change.Flags().Var(newSpan(&a.wait, time.Minute), "wait", "how long to wait for the moves, which go on all the same")
	}
	cmd := parent("assign", "Show and change which instance owns which partitions", show, scale, set)
	cmd.PersistentFlags().StringVar(&a.group, "group", "", "an application's consumer group, in place of the sidecars")
	return cmd
}

func (a *assignCommand) store(r *remote) (fleet.Store, error) {
	js, err := provision.JetStream(r.conn, r.jsDomain, r.jsAPIPrefix)
	if err != nil {
		return fleet.Store{}, err
	}
	if a.group == "" {
		return fleet.NewStore(js, provision.BucketNamed(js, r.names.ControlBucket()), ""), nil
	}
	group, err := fleet.ParseGroup(a.group)
	return fleet.NewStore(js, provision.BucketNamed(js, r.names.GroupsBucket()), group), err
}

func (a *assignCommand) explain(err error) error {
	switch {
	case !errors.Is(err, fleet.ErrNoPlan):
		return err
	case a.group == "":
		return fmt.Errorf("%w: no sidecar has run yet; start \"delayer serve\", or check --name", err)
	}
	return fmt.Errorf("%w: no member of group %s has run yet; start one, or check --group and --name", err, problem.Quote(a.group))
}

func (a *assignCommand) show(ctx context.Context, r *remote, _ []string) error {
	ctx, stop := r.bounded(ctx)
	defer stop()
	store, err := a.store(r)
	if err != nil {
		return err
	}
	report, err := store.Describe(ctx)
	if err != nil {
		return a.explain(err)
	}
	return show(r.printer, report, func(t *table) { printAssignment(t, &report) })
}

func printAssignment(t *table, r *fleet.Report) {
	t.field("Stream", r.Stream)
	t.field("Subject", r.Subject)
	t.field("Partitions", strconv.Itoa(r.Partitions))
	t.field("Count", countOf(r.Count, r.Fixed))
	t.field("Mapping", r.Mapping)
	t.field("Version", strconv.FormatUint(r.Version, 10))
	if t.row(); len(r.Instances) == 0 {
		t.row("No instance is running.")
		return
	}
	t.row("INSTANCE", "HOST", "STATE", "INDEX", "PARTITIONS", "ADOPTED")
	for _, in := range r.Instances {
		t.row(in.ID, in.Host, in.State, cmp.Or(fleet.Ranges(in.Indexes), "none"), fleet.Ranges(in.Partitions), fleet.Ranges(in.Adopted))
	}
	for _, in := range r.Instances {
		printWaiting(t, in.ID, in.Waiting)
	}
	printVacant(t, r.Vacant)
	for _, m := range r.Moving {
		t.linef("Partition %d is moving: %s.", m.Partition, m.Progress)
	}
}

func countOf(count int, fixed bool) string {
	if fixed {
		return fmt.Sprintf("%d, fixed", count)
	}
	return fmt.Sprintf("%d, following the instances", count)
}

func (a *assignCommand) scale(ctx context.Context, r *remote, args []string) error {
	count, text := 0, header.Trim(args[0])
	if !strings.EqualFold(text, "auto") {
		if count, _ = strconv.Atoi(text); count < 1 {
			return fmt.Errorf("the count is %s; use a whole number from 1, or auto", problem.Quote(args[0]))
		}
	}
	return a.change(ctx, r, fleet.Scale(count, a.mapping))
}

func (a *assignCommand) set(ctx context.Context, r *remote, args []string) error {
	indexes, err := fleet.ParseIndexes(args[1])
	if err != nil {
		return err
	}
	return a.change(ctx, r, fleet.Move(args[0], indexes, a.swap))
}

// reassigned is what a change did, or would do.
type reassigned struct {
	Version     uint64           `json:"version"`
	CountBefore int              `json:"count_before"`
	Count       int              `json:"count"`
	Moves       []fleet.Transfer `json:"moves"`
	Vacant      []int            `json:"vacant"`
	DryRun      bool             `json:"dry_run,omitempty"`
}

func (a *assignCommand) change(ctx context.Context, r *remote, change fleet.Change) error {
	ctx, stop := context.WithTimeout(ctx, a.wait)
	defer stop()
	store, err := a.store(r)
	if err != nil {
		return err
	}
	apply := store.Apply
	if a.dryRun {
		apply = store.Try
	}
	o, err := apply(ctx, change)
	if err != nil {
		return a.explain(err)
	}
	done := reassigned{o.After.Version, o.Before.Count, o.After.Count, o.Transfers(), o.After.Vacant(), a.dryRun}
	return show(r.printer, done, func(t *table) {
		if a.dryRun {
			t.linef("A dry run: %s would move. The count would be %s.", plural(len(done.Moves), "partition"), countOf(done.Count, o.After.Fixed))
		} else {
			t.linef("Version %d: %s moved. The count is %s.", done.Version, plural(len(done.Moves), "partition"), countOf(done.Count, o.After.Fixed))
		}
		printTransfers(t, o.After, done.Moves)
		for _, seat := range o.After.Seats {
			printWaiting(t, seat.ID, o.After.Waiting(seat.ID))
		}
		printVacant(t, done.Vacant)
	})
}

func printTransfers(t *table, plan *fleet.Plan, moves []fleet.Transfer) {
	if len(moves) == 0 {
		return
	}
	t.row("FROM", "TO", "AT INDEX", "PARTITIONS")
	var ways [][2]string
	partitions := map[[2]string][]int{}
	for _, m := range moves {
		way := [2]string{m.From, m.To}
		if partitions[way] == nil {
			ways = append(ways, way)
		}
		partitions[way] = append(partitions[way], m.Partition)
	}
	for _, way := range ways {
		t.row(way[0], way[1], cmp.Or(fleet.Ranges(plan.Indexes(way[1])), "none"), fleet.Ranges(partitions[way]))
	}
}
