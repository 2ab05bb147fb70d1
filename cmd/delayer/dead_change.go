package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/deadletter"
	"github.com/nats-delayer/delayer/internal/wire/header"
)

type retryCommand struct {
	when          whenFlags
	headers       []string
	subject, code string
	bulkFlags
}

func newDeadRetry(g *globals) *cobra.Command {
	var c retryCommand
	cmd := &cobra.Command{
		Use:   "retry (SEQ... | PATTERN | --code CODE [PATTERN])",
		Short: "Schedule dead letters again, and remove them",
		Long: `Schedule dead letters again, and remove them. One that died on its way is due at once.
One that was refused keeps its own due time, and the flags put right what was wrong.
Cancels that it carried have applied already, and are not repeated. With a pattern or
a code, it counts the letters and asks first, and needs a running sidecar.`,
		Example: "  delayer dead retry 7\n  delayer dead retry 8 --in 15m -H Delayer-Dealy:\n  delayer dead retry 'orders.>' --code undeliverable",
		RunE:    g.withDead(c.run),
	}
	c.when.register(cmd.Flags())
	c.register(cmd.Flags())
	cmd.Flags().StringArrayVarP(&c.headers, "header", "H", nil, "replace a header, as Name:value; with no value, remove it")
	cmd.Flags().StringVar(&c.subject, "subject", "", "deliver to this subject instead")
	cmd.Flags().Var(selector{&c.code}, "code", "only dead letters with this error code")
	return cmd
}

func (c *retryCommand) run(ctx context.Context, d *deadStream, args []string) error {
	changes, err := parseHeaders(c.headers)
	if err != nil {
		return err
	}
	seqs, err := parseSequences(args)
	switch isPattern := len(args) == 1 && strings.ContainsFunc(args[0], func(r rune) bool { return !strings.ContainsRune("0123456789#- ", r) }); {
	case isPattern || len(args) == 0 && c.code != "":
		return d.bulk(ctx, c.bulkFlags, bulkJob{"retry", "retried", "dead letter", nil, func(ctx context.Context, batch api.Batch) (api.BulkReply, error) {
			return ask[api.BulkReply](ctx, d.remote, api.RetryDead, "", api.RetryDeadRequest{
				Subject: argument(args, 0), Code: c.code, When: c.when.When, Headers: changes, To: c.subject, Batch: batch,
			})
		}})
	case err != nil:
		return err
	case len(args) == 0 || c.code != "" || c.given():
		return errors.New("say which dead letters to retry, in one way: their numbers alone, or a pattern or --code")
	}

	c.when.AddTo(changes)
	receipts := []client.Receipt{}
	for _, seq := range seqs {
		var receipt client.Receipt
		if receipt, err = d.retry(ctx, seq, deadletter.Repair{Headers: changes, Target: c.subject}); err != nil {
			err = fmt.Errorf("dead letter %d stays: %w", seq, err)
			break
		}
		receipts = append(receipts, receipt)
	}
	return errors.Join(err, show(d.printer, receipts, func(t *table) {
		for i, receipt := range receipts {
			t.linef("dead letter %d is scheduled again as %s on %s", seqs[i], receipt.ID, receipt.Subject)
		}
	}))
}

func (d *deadStream) retry(ctx context.Context, seq uint64, fix deadletter.Repair) (client.Receipt, error) {
	l, err := d.read(ctx, seq, "")
	if err != nil {
		return client.Receipt{}, err
	}
	msg, err := deadletter.Letter{Target: l.Subject, Header: l.Headers, Body: l.Bytes(), Code: l.Code}.Again(fix, l.Seq, l.Time)
	if err != nil {
		return client.Receipt{}, err
	}
	if err := d.checkAllowed(ctx, msg.Subject); err != nil {
		return client.Receipt{}, err
	}
	ctx, stop := d.bounded(ctx)
	defer stop()
	command, _ := header.Parse(msg.Header, true, time.Now()) // scheduling reports what is wrong
	if err := fix.CheckNamesake(command.ID, func() (time.Time, error) { return d.pendingDue(ctx, msg.Subject, command.ID) }); err != nil {
		return client.Receipt{}, err
	}
	receipt, err := d.client.ScheduleMsg(ctx, msg)
	if err != nil {
		return receipt, err
	}
	return receipt, d.stream.DeleteMsg(ctx, seq)
}

// pendingDue is zero if no such message is pending, as on a subject that cannot have any.
func (d *deadStream) pendingDue(ctx context.Context, subject, id string) (time.Time, error) {
	switch m, err := d.client.Get(ctx, subject, id); {
	case m.State == client.StatePending:
		return m.Due, nil
	case errors.Is(err, client.ErrNotFound), errors.Is(err, client.ErrInvalid):
		return time.Time{}, nil
	default:
		return time.Time{}, err
	}
}

func newDeadPurge(g *globals) *cobra.Command {
	var all bool
	var pattern string
	cmd := &cobra.Command{Use: "purge (SEQ... | --subject PATTERN | --all)", Short: "Remove dead letters for good"}
	cmd.RunE = g.withDead(func(ctx context.Context, d *deadStream, args []string) (err error) {
		var result struct {
			Purged int `json:"purged"`
		}
		switch bySeq, byPattern := len(args) > 0, pattern != ""; {
		case bySeq && !byPattern && !all:
			result.Purged, err = d.purgeEach(ctx, args)
		case !bySeq && byPattern != all:
			result.Purged, err = d.purgeMatching(ctx, pattern)
		default:
			return errors.New("say which dead letters to remove, in one way: their numbers, --subject or --all")
		}
		return errors.Join(err, show(d.printer, result, func(t *table) { t.linef("purged %s", plural(result.Purged, "dead letter")) }))
	})
	cmd.Flags().BoolVar(&all, "all", false, "remove every dead letter")
	cmd.Flags().Var(selector{&pattern}, "subject", "remove those whose target matches")
	return cmd
}

func (d *deadStream) purgeEach(ctx context.Context, args []string) (purged int, err error) {
	seqs, err := parseSequences(args)
	for _, seq := range seqs {
		if _, err = d.read(ctx, seq, ""); err == nil {
			err = d.stream.DeleteMsg(ctx, seq)
		}
		if err != nil {
			break
		}
		purged++
	}
	return purged, err
}

// purgeMatching removes only what it has counted, not what dies meanwhile.
func (d *deadStream) purgeMatching(ctx context.Context, pattern string) (purged int, err error) {
	filter, err := d.filter(pattern)
	if err != nil {
		return 0, err
	}
	ctx, stop := d.bounded(ctx)
	defer stop()
	info, err := d.stream.Info(ctx, natsjs.WithSubjectFilter(filter))
	if err != nil {
		return 0, err
	}
	for _, count := range info.State.Subjects {
		purged += int(count)
	}
	if purged == 0 {
		return 0, nil
	}
	if err := d.stream.Purge(ctx, natsjs.WithPurgeSubject(filter), natsjs.WithPurgeSequence(info.State.LastSeq+1)); err != nil {
		return 0, err
	}
	return purged, nil
}
