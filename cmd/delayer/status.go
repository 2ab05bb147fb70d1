package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/natsx/marker"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/api"
)

func newStatus(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show what is pending and overdue, who owns it, and what is wrong",
		Args:  arguments(0, 0),
		RunE: g.connected(func(ctx context.Context, r *remote, _ []string) error {
			status, err := ask[api.StatusReply](ctx, r, api.Status, "", struct{}{})
			if errors.Is(err, nats.ErrNoResponders) {
				return explainSilence(ctx, r, err)
			}
			if err != nil {
				return err
			}
			return show(r.printer, status, func(t *table) { printStatus(t, &status) })
		}),
	}
}

// explainSilence adds the cause that the last sidecar left, if this login may read it.
func explainSilence(ctx context.Context, r *remote, silence error) error {
	ctx, stop := context.WithTimeout(ctx, 2*time.Second)
	defer stop()
	if js, err := provision.JetStream(r.conn, r.jsDomain, r.jsAPIPrefix); err == nil {
		if cause, _ := marker.LastStop(ctx, js, r.names); cause != "" {
			return fmt.Errorf("no sidecar answers; %s", cause)
		}
	}
	return fmt.Errorf(`%w; if one should be running, "delayer doctor" looks for the cause`, silence)
}

func printStatus(t *table, s *api.StatusReply) {
	t.field("Pending", strconv.Itoa(s.Pending))
	overdue := strconv.Itoa(s.Overdue)
	if s.OverduePaused > 0 {
		overdue += fmt.Sprintf(" (%d paused)", s.OverduePaused)
	}
	t.field("Overdue", overdue)
	t.field("Lag", strconv.FormatUint(s.Lag, 10))
	if !s.NextDue.IsZero() {
		t.field("Next due", moment(s.NextDue))
	}
	var ended []string
	for _, state := range slices.Sorted(maps.Keys(s.Ended)) {
		if count := s.Ended[state]; count > 0 {
			ended = append(ended, fmt.Sprintf("%d %s", count, state))
		}
	}
	t.field("Ended", strings.Join(ended, ", "))

	t.row()
	t.row("INSTANCE", "HOST", "VERSION", "INDEX", "PROCESSORS", "PARTITIONS")
	for _, in := range s.Instances {
		t.row(in.ID, in.Host, in.Version, indexOf(in.Indexes, s.InstanceCount), fmt.Sprintf("v%d", in.Processors), cmp.Or(fleet.Ranges(in.Partitions), "none"))
	}
	for _, in := range s.Instances {
		printWaiting(t, in.ID, in.Waiting)
	}
	printVacant(t, s.Vacant)
	if len(s.Processors) > 0 {
		t.row()
		t.row("PROCESSOR", "SEEN", "FILTERED", "DEFERRED", "FAILED")
		for _, p := range s.Processors {
			t.row(p.Name, fmt.Sprint(p.Seen), fmt.Sprint(p.Filtered), fmt.Sprint(p.Deferred), fmt.Sprint(p.Failed))
		}
	}
	printPaused(t, s.Paused)
	if len(s.Sources) > 0 {
		t.row()
		t.row("SOURCE", "FILTER", "TARGET", "LAG")
		for _, source := range s.Sources {
			t.row(source.Stream, source.Filter, source.Target, strconv.FormatUint(source.Lag, 10))
		}
	}
	if len(s.Refusals) > 0 {
		t.row()
		t.row("REFUSING", "WAITING", "SINCE", "REASON")
		for _, refusal := range s.Refusals {
			t.row(refusal.Subject, strconv.Itoa(refusal.Waiting), moment(refusal.Since), refusal.Reason)
		}
		if more := s.Refusing - len(s.Refusals); more > 0 {
			t.linef("and %d more", more)
		}
	}
	if len(s.Problems) > 0 {
		t.row()
	}
	for _, problem := range s.Problems {
		t.row("Problem: " + problem)
	}
}
