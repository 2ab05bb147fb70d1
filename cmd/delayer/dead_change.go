package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/header"
	"github.com/nats-delayer/delayer/internal/problem"
)

// repair is what a retry changes in a dead letter.
type repair struct {
	when    whenFlags
	headers []string
	subject string
	// decidesIfExists is true once the flags are known to say what becomes of a pending namesake.
	decidesIfExists bool
}

func newDeadRetry(g *globals) *cobra.Command {
	var fix repair
	cmd := &cobra.Command{
		Use:   "retry SEQ...",
		Short: "Schedule dead letters again, and remove them",
		Long: `Schedule dead letters again, and remove them. One that died on its way is due at once.
One that was refused keeps its own due time, and the flags put right what was wrong.
Cancels that it carried have applied already, and are not repeated.`,
		Example: "  delayer dead retry 7\n  delayer dead retry 8 --in 15m -H Delayer-Dealy:",
		Args:    arguments(1, math.MaxInt),
	}
	cmd.RunE = g.withDead(func(ctx context.Context, d *deadStream, args []string) error {
		seqs, err := parseSequences(args)
		if err != nil {
			return err
		}
		receipts := []client.Receipt{}
		for _, seq := range seqs {
			var receipt client.Receipt
			if receipt, err = d.retry(ctx, seq, &fix); err != nil {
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
	})
	fix.when.register(cmd.Flags())
	cmd.Flags().StringArrayVarP(&fix.headers, "header", "H", nil, "replace a header, as Name:value; with no value, remove it")
	cmd.Flags().StringVar(&fix.subject, "subject", "", "deliver to this subject instead")
	return cmd
}

func (d *deadStream) retry(ctx context.Context, seq uint64, fix *repair) (client.Receipt, error) {
	l, err := d.read(ctx, seq, "")
	if err != nil {
		return client.Receipt{}, err
	}
	if l.Code == problem.PageLost {
		return client.Receipt{}, errors.New("its body is lost, and a retry would deliver it empty; publish the message again, and purge this letter")
	}
	msg, err := fix.apply(&l)
	if err != nil {
		return client.Receipt{}, err
	}
	if err := d.checkAllowed(ctx, msg.Subject); err != nil {
		return client.Receipt{}, err
	}
	ctx, stop := d.bounded(ctx)
	defer stop()
	if !fix.decidesIfExists {
		if err := d.checkNamesake(ctx, msg); err != nil {
			return client.Receipt{}, err
		}
	}
	// If the removal fails and the command is run again, the log drops the repeat.
	receipt, err := d.client.ScheduleMsg(ctx, msg, client.MsgID(fmt.Sprintf("retry-%d-%d", l.Seq, l.Time.UnixNano())))
	if err != nil {
		return receipt, err
	}
	return receipt, d.stream.DeleteMsg(ctx, seq)
}

// checkNamesake keeps an old letter from silently taking the place of a newer message, or giving way to it.
func (d *deadStream) checkNamesake(ctx context.Context, msg *nats.Msg) error {
	command, _ := header.Parse(msg.Header, true, time.Now()) // scheduling reports what is wrong
	if command.ID == "" {
		return nil
	}
	switch namesake, err := d.client.Get(ctx, msg.Subject, command.ID); {
	case errors.Is(err, client.ErrUnavailable):
		return fmt.Errorf("it has an ID, and might replace a pending message (%w); add -H %s:replace to retry it anyway", err, header.IfExists)
	case namesake.State == client.StatePending:
		return fmt.Errorf("it would replace the pending message %s, due %s; add -H %s:replace if that is meant, or give it another ID with -H %s:NEW",
			problem.Quote(command.ID), moment(namesake.Due), header.IfExists, header.ID)
	}
	return nil
}

func (fix *repair) apply(l *letter) (*nats.Msg, error) {
	changes, err := parseHeaders(fix.headers)
	if err != nil {
		return nil, err
	}
	fix.when.AddTo(changes)
	fix.decidesIfExists = header.Has(changes, header.IfExists)
	h := l.Headers
	maps.DeleteFunc(h, func(name string, _ []string) bool { return header.IsBrokers(name) })
	header.Remove(h, header.Cancel, header.CancelTag, header.Hold, header.Ask)

	wasDue := l.Code == problem.Undeliverable || l.Code == problem.ProcessorFailed || l.Code == problem.TooLarge
	if timed := header.Has(changes, header.In) || header.Has(changes, header.At); timed || wasDue {
		header.Remove(h, header.In, header.At)
		if !timed {
			h.Set(header.In, "0s")
		}
	}
	for name, values := range changes {
		if header.Remove(h, name); values[0] != "" {
			h[name] = values
		}
	}
	return &nats.Msg{Subject: cmp.Or(header.Trim(fix.subject), l.Subject), Header: h, Data: append(l.BodyBase64, l.Body...)}, nil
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
	cmd.Flags().StringVar(&pattern, "subject", "", "remove those whose target matches")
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
