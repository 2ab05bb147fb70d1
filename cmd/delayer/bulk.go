package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
)

// shownMatches is how many of the messages a dry run or a question lists.
const shownMatches = 10

// bulkFlags are how a change to many messages is confirmed.
type bulkFlags struct {
	dryRun, yes bool
	// confirm is nil unless a count is given.
	confirm *int
}

func (b *bulkFlags) register(flags *pflag.FlagSet) {
	flags.BoolVar(&b.dryRun, "dry-run", false, "count all that match, and change nothing")
	flags.Func("confirm", "change all that match, if they are exactly this `many`", func(text string) error {
		count, err := strconv.Atoi(header.Trim(text))
		if b.confirm = &count; err != nil {
			return errors.New("use the count that --dry-run shows")
		}
		return nil
	})
	flags.BoolVarP(&b.yes, "yes", "y", false, "change all that match, however many")
}

func (b *bulkFlags) given() bool { return b.dryRun || b.yes || b.confirm != nil }

// bulkJob is one change to many messages.
type bulkJob struct {
	// verb, done and noun are as in "cancel", "cancelled" and "message".
	verb, done, noun string
	// shown, if set, selects the messages to list beforehand.
	shown   *api.Selection
	request func(context.Context, api.Batch) (api.BulkReply, error)
}

// bulkResult is what the commands print.
type bulkResult struct {
	Matched  int      `json:"matched"`
	Done     int      `json:"done"`
	TooLate  int      `json:"too_late"`
	Problems []string `json:"problems,omitempty"`
	DryRun   bool     `json:"dry_run,omitempty"`
}

// bulk counts first, and then changes only what was there at the count.
func (r *remote) bulk(ctx context.Context, flags bulkFlags, job bulkJob) error {
	count := func(upTo uint64) (api.BulkReply, error) {
		return api.InBatches(api.Batch{DryRun: true, UpTo: upTo}, func(batch api.Batch) (api.BulkReply, error) { return job.request(ctx, batch) })
	}
	counted, err := count(0)
	if err != nil {
		return err
	}
	if flags.confirm != nil && *flags.confirm != counted.Matched && !flags.dryRun {
		return fmt.Errorf("the selection has %s, not %d, so nothing was changed; look again with --dry-run", plural(counted.Matched, job.noun), *flags.confirm)
	}
	if flags.dryRun || counted.Matched == 0 {
		return r.preview(ctx, r.printer, job, counted, flags.dryRun)
	}
	if !flags.given() {
		if err := r.askLeave(ctx, job, counted); err != nil {
			return err
		}
		// Meanwhile a series, or a message that was moved, may have come into the due range.
		if again, err := count(counted.UpTo); err != nil || again.Matched > counted.Matched {
			return cmp.Or(err, fmt.Errorf("the selection has grown to %s meanwhile, so nothing was changed; run it again", plural(again.Matched, job.noun)))
		}
	}

	bar := newProgress(int64(counted.Matched))
	total, err := api.InBatches(api.Batch{UpTo: counted.UpTo}, func(batch api.Batch) (api.BulkReply, error) {
		reply, err := job.request(ctx, batch)
		_ = bar.Add(reply.Matched) // it is only for show
		return reply, err
	})
	_ = bar.Finish()
	if err != nil {
		return fmt.Errorf("stopped after at least %s were %s; the same command does the rest: %w", plural(total.Done, job.noun), job.done, err)
	}
	err = show(r.printer, bulkResult{total.Matched, total.Done, total.TooLate, total.Problems, false}, func(t *table) {
		t.linef("%s %d of %s", job.done, total.Done, plural(max(counted.Matched, total.Matched), job.noun))
		if total.TooLate > 0 {
			t.linef("too_late for %d", total.TooLate)
		}
		for _, problem := range total.Problems {
			t.row(problem)
		}
	})
	if err == nil && total.Done < max(counted.Matched, total.Matched) {
		return errNotDone
	}
	return err
}

func (r *remote) preview(ctx context.Context, to printer, job bulkJob, counted api.BulkReply, dryRun bool) (err error) {
	var list api.ListReply
	if job.shown != nil && counted.Matched > 0 && !to.asJSON {
		if list, err = r.list(ctx, api.ListRequest{Selection: *job.shown}, shownMatches); err != nil {
			return err
		}
	}
	err = show(to, bulkResult{Matched: counted.Matched, Problems: counted.Problems, DryRun: dryRun}, func(t *table) {
		if len(list.Messages) > 0 {
			printMessages(t, list.Messages)
		}
		for _, problem := range counted.Problems {
			t.row(problem)
		}
		if t.linef("the selection has %s", plural(counted.Matched, job.noun)); dryRun && counted.Matched > 0 {
			t.linef("nothing was changed; to %s them, run it with --confirm %d", job.verb, counted.Matched)
		}
	})
	if err == nil && counted.Matched == 0 && !dryRun {
		return errNotDone
	}
	return err
}

func (r *remote) askLeave(ctx context.Context, job bulkJob, counted api.BulkReply) error {
	if !isTerminal(os.Stdin) {
		return fmt.Errorf("the selection has %s, and nothing was changed; to %s them, add --confirm %d, or --yes", plural(counted.Matched, job.noun), job.verb, counted.Matched)
	}
	if err := r.preview(ctx, printer{out: os.Stderr}, job, counted, false); err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "%s %s? [y/N] ", job.verb, plural(counted.Matched, job.noun))
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // no line is no
		answer <- line
	}()
	select {
	case line := <-answer:
		if spellBool(strings.TrimSpace(line)) == "true" {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("nothing was changed")
}
