package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/deadletter"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// letter is a dead letter as the commands show it.
type letter struct {
	Seq     uint64    `json:"seq"`
	Time    time.Time `json:"time"`
	Subject string    `json:"subject"`
	Code    string    `json:"code"`
	Error   string    `json:"error"`
	api.Content
}

// deadStream is the dead letters of a deployment. It needs no running sidecar.
type deadStream struct {
	*remote
	stream natsjs.Stream
}

func newDead(g *globals) *cobra.Command {
	return parent("dead", "List, show, retry and purge dead letters", newDeadLs(g), newDeadShow(g), newDeadRetry(g), newDeadPurge(g))
}

func (g *globals) withDead(run func(ctx context.Context, d *deadStream, args []string) error) func(*cobra.Command, []string) error {
	return g.connected(func(ctx context.Context, r *remote, args []string) error {
		js, err := provision.JetStream(r.conn, g.jsDomain, g.jsAPIPrefix)
		if err != nil {
			return err
		}
		openCtx, stop := r.bounded(ctx)
		defer stop()
		stream, err := js.Stream(openCtx, r.names.DeadStream())
		if err != nil {
			return fmt.Errorf("stream %s: %w; run \"delayer serve\" once, or check --name", r.names.DeadStream(), err)
		}
		return run(ctx, &deadStream{r, stream}, args)
	})
}

// read returns the dead letter at a sequence or, with a filter, the next from there that matches.
func (d *deadStream) read(ctx context.Context, seq uint64, filter string) (letter, error) {
	ctx, stop := d.bounded(ctx)
	defer stop()
	var options []natsjs.GetMsgOpt
	if filter != "" {
		options = append(options, natsjs.WithGetMsgSubject(filter))
	}
	msg, err := d.stream.GetMsg(ctx, seq, options...)
	if errors.Is(err, natsjs.ErrMsgNotFound) {
		return letter{}, fmt.Errorf("no dead letter %d (%w); see \"delayer dead ls\"", seq, err)
	}
	if err != nil {
		return letter{}, err
	}
	original := deadletter.Unwrap(d.names, msg.Subject, msg.Header, msg.Data)
	return letter{msg.Sequence, msg.Time, original.Target, original.Code, original.Error, api.ContentOf(original.Header, original.Body)}, nil
}

func (d *deadStream) filter(pattern string) (string, error) {
	if pattern = cmp.Or(header.Trim(pattern), ">"); !names.IsPattern(pattern) {
		return "", fmt.Errorf("%s is not a subject or a pattern; write one like orders.>", problem.Quote(pattern))
	}
	return d.names.Dead(pattern), nil
}

func parseSequences(args []string) ([]uint64, error) {
	seqs := make([]uint64, len(args))
	for i, arg := range args {
		var err error
		if seqs[i], err = strconv.ParseUint(header.Trim(arg), 10, 64); err != nil || seqs[i] == 0 {
			return nil, fmt.Errorf("%s is not a dead letter's number; use one from the SEQ column of \"delayer dead ls\"", problem.Quote(arg))
		}
	}
	return seqs, nil
}

func newDeadLs(g *globals) *cobra.Command {
	var limit int
	var after uint64
	cmd := &cobra.Command{Use: "ls [PATTERN]", Aliases: []string{"list"}, Short: "List dead letters, oldest first", Args: arguments(0, 1)}
	cmd.RunE = g.withDead(func(ctx context.Context, d *deadStream, args []string) error {
		filter, err := d.filter(argument(args, 0))
		if err := cmp.Or(err, checkLimit(limit)); err != nil {
			return err
		}
		list := struct {
			Letters []letter `json:"messages"`
			Next    uint64   `json:"next,omitempty"`
		}{Letters: []letter{}}
		for list.Next == 0 {
			l, err := d.read(ctx, after+1, filter)
			if errors.Is(err, natsjs.ErrMsgNotFound) {
				break
			} else if err != nil {
				return err
			}
			if len(list.Letters) == limit {
				list.Next = after
			} else {
				l.Content = api.Content{}
				list.Letters, after = append(list.Letters, l), l.Seq
			}
		}
		return show(d.printer, list, func(t *table) {
			if len(list.Letters) == 0 {
				t.row("no dead letters")
				return
			}
			t.row("SEQ", "TIME", "SUBJECT", "CODE", "ERROR")
			for _, l := range list.Letters {
				t.row(strconv.FormatUint(l.Seq, 10), l.Time.Local().Format(time.RFC3339), problem.Clip(l.Subject, 80), l.Code, l.Error)
			}
			if list.Next != 0 {
				t.linef("there are more: raise --limit, or go on with --after %d", list.Next)
			}
		})
	})
	cmd.Flags().IntVarP(&limit, "limit", "n", api.DefaultPage, "most dead letters to list")
	cmd.Flags().Uint64Var(&after, "after", 0, "start after this SEQ")
	return cmd
}

func newDeadShow(g *globals) *cobra.Command {
	return &cobra.Command{
		Use: "show SEQ", Short: "Show a dead letter whole", Args: arguments(1, 1),
		RunE: g.withDead(func(ctx context.Context, d *deadStream, args []string) error {
			seqs, err := parseSequences(args)
			if err != nil {
				return err
			}
			l, err := d.read(ctx, seqs[0], "")
			if err != nil {
				return err
			}
			return show(d.printer, l, func(t *table) {
				t.field("Subject", l.Subject)
				t.field("Died", moment(l.Time))
				t.field("Code", l.Code)
				t.field("Error", l.Error)
				for _, name := range slices.Sorted(maps.Keys(l.Headers)) {
					for _, value := range l.Headers[name] {
						t.field("Header", name+": "+value)
					}
				}
				t.field("Body", string(l.Bytes()))
			})
		}),
	}
}
