package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

func newGet(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:     "get SUBJECT ID",
		Short:   "Show a message's state and due time",
		Example: "  delayer get orders.timeout order-42",
		Args:    arguments(2, 2),
		RunE: g.connected(func(ctx context.Context, r *remote, args []string) error {
			target, err := r.target(args[0])
			if err != nil {
				return err
			}
			ctx, stop := r.bounded(ctx)
			defer stop()
			m, err := r.client.Get(ctx, target, args[1])
			if err != nil {
				return err
			}
			return show(r.printer, m, func(t *table) {
				t.field("Subject", m.Subject)
				t.field("ID", m.ID)
				t.field("State", string(m.State))
				t.field("Due", moment(m.Due))
				if !m.FirstDue.IsZero() {
					t.field("First due", moment(m.FirstDue))
				}
				if s := m.Series; s != nil {
					t.field("Recurs", strings.TrimSpace(s.Cron+" "+s.TimeZone))
					t.field("Next ID", s.NextID)
					t.field("Missed", string(s.Missed))
					if !s.Until.IsZero() {
						t.field("Until", moment(s.Until))
					}
					if s.Left > 0 {
						t.field("Runs left", strconv.Itoa(s.Left))
					}
				}
				t.field("Tags", strings.Join(m.Tags, ", "))
				t.field("Sequence", strconv.FormatUint(m.Seq, 10))
				t.field("Error", m.Error)
			})
		}),
	}
}

// maxRows bounds what one listing holds in memory.
const maxRows = 1_000_000

func checkLimit(limit int) error {
	if limit < 1 || limit > maxRows {
		return fmt.Errorf("--limit %d: use 1 to %d", limit, maxRows)
	}
	return nil
}

func newLs(g *globals) *cobra.Command {
	var request api.ListRequest
	var limit int
	var selected selectionFlags
	var zone string
	cmd := &cobra.Command{
		Use:     "ls [PATTERN]",
		Aliases: []string{"list"},
		Short:   "List the pending messages, by due time",
		Example: "  delayer ls 'orders.>' --tag customer-7",
		Args:    arguments(0, 1),
	}
	cmd.RunE = g.connected(func(ctx context.Context, r *remote, args []string) error {
		var err error
		if request.Selection, err = selected.resolve(argument(args, 0), zone); err != nil {
			return err
		}
		list, err := r.list(ctx, request, limit)
		if err != nil {
			return err
		}
		return show(r.printer, list, func(t *table) {
			if len(list.Messages) == 0 {
				t.row("nothing is pending")
				return
			}
			printMessages(t, list.Messages)
			if list.Next != "" {
				t.linef("there are more: raise --limit, or go on with --after %s", list.Next)
			}
		})
	})
	selected.register(cmd.Flags(), "only messages with this tag")
	cmd.Flags().StringVar(&zone, "zone", "", zoneHelp)
	cmd.Flags().StringVar(&request.After, "after", "", "go on where an earlier listing ended")
	cmd.Flags().IntVarP(&limit, "limit", "n", api.DefaultPage, "most messages to list")
	return cmd
}

func printMessages(t *table, messages []api.Message) {
	recurs := ""
	if slices.ContainsFunc(messages, func(m api.Message) bool { return m.Series != nil }) {
		recurs = "RECURS"
	}
	t.row("DUE", "SUBJECT", "ID", "STATE", "TAGS", recurs)
	for _, m := range messages {
		if m.Series != nil {
			recurs = strings.TrimSpace(m.Series.Cron + " " + m.Series.TimeZone)
		} else if recurs != "" {
			recurs = "no"
		}
		t.row(moment(m.Due), m.Subject, m.ID, m.State, strings.Join(m.Tags, ","), recurs)
	}
}

func (r *remote) list(ctx context.Context, request api.ListRequest, limit int) (api.ListReply, error) {
	list := api.ListReply{Messages: []api.Message{}}
	if err := checkLimit(limit); err != nil {
		return list, err
	}
	target := ""
	if names.CheckSubject(request.Subject) == nil {
		target, request.Subject = request.Subject, ""
		if _, err := r.target(target); err != nil {
			return list, err
		}
	}
	for {
		request.Limit = min(limit-len(list.Messages), api.MaxPage)
		page, err := ask[api.ListReply](ctx, r, api.List, target, request)
		list.Messages, list.Next, request.After = append(list.Messages, page.Messages...), page.Next, page.Next
		if err != nil || page.Next == "" || len(list.Messages) >= limit {
			return list, err
		}
	}
}
