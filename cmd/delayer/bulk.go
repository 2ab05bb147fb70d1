package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/display"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/remote"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
)

// previewRows is how many messages a dry run or a question lists.
const previewRows = 10

// confirmFlags are the flags that confirm a bulk change, in place of an answer at the terminal.
type confirmFlags struct {
	dryRun bool
	yes    bool
	// count is the value of --confirm, or nil.
	count *int
}

func (f *confirmFlags) register(flags *pflag.FlagSet) {
	flags.BoolVar(&f.dryRun, "dry-run", false, "count the matches, and change nothing")
	flags.Func("confirm", "do not ask, if exactly this `count` of messages matches", f.setCount)
	flags.BoolVarP(&f.yes, "yes", "y", false, "do not ask, however many matches there are")
}

func (f *confirmFlags) setCount(text string) error {
	count, err := header.ParseWhole(text)
	if err != nil {
		return errors.New("use the count that --dry-run shows")
	}
	f.count = new(int(count))
	return nil
}

func (f *confirmFlags) isGiven() bool { return f.dryRun || f.yes || f.count != nil }

// bulkResult is the JSON that a bulk change prints.
type bulkResult struct {
	Matched  int      `json:"matched"`
	Done     int      `json:"done"`
	TooLate  int      `json:"too_late"`
	Problems []string `json:"problems,omitempty"`
	DryRun   bool     `json:"dry_run,omitempty"`
}

// bulkJob takes the user through a change to many messages or dead letters.
type bulkJob struct {
	deployment *remote.Deployment
	change     remote.Bulk
	// preview selects the messages to list before the change. If it is nil, none are listed.
	preview *api.Selection
	// The words for the output, such as "cancel", "cancelled" and "message".
	verb     string
	pastVerb string
	noun     string
}

// run counts the matches and has the user confirm them. Then it changes only the matches that
// existed at the count.
func (j *bulkJob) run(ctx context.Context, p printer, confirmation confirmFlags) error {
	counted, err := j.change.Count(ctx, 0)
	if err != nil {
		return err
	}
	if confirmation.dryRun {
		return j.showCount(ctx, p, counted, true)
	}
	if confirmation.count != nil && *confirmation.count != counted.Matched {
		return fmt.Errorf("the selection has %s, not %d, so nothing was changed; look again with --dry-run",
			j.countText(counted.Matched), *confirmation.count)
	}
	if counted.Matched == 0 {
		if err := j.showCount(ctx, p, counted, false); err != nil {
			return err
		}
		return errNotDone
	}
	if !confirmation.isGiven() {
		if err := j.askUser(ctx, counted); err != nil {
			return err
		}
	}
	return j.apply(ctx, p, counted)
}

// countText returns a text such as "3 messages".
func (j *bulkJob) countText(count int) string { return display.Count(count, j.noun) }

// showCount prints the number of matches, after the first few of them.
func (j *bulkJob) showCount(ctx context.Context, p printer, counted api.BulkReply, dryRun bool) error {
	var messages []api.Message
	if j.preview != nil && counted.Matched > 0 && !p.asJSON {
		list, err := j.deployment.List(ctx, api.ListRequest{Selection: *j.preview}, previewRows)
		if err != nil {
			return err
		}
		messages = list.Messages
	}
	result := bulkResult{Matched: counted.Matched, Problems: counted.Problems, DryRun: dryRun}
	return show(p, result, func(t *table) {
		if len(messages) > 0 {
			printMessages(t, messages)
		}
		for _, problem := range counted.Problems {
			t.row(problem)
		}
		t.linef("the selection has %s", j.countText(counted.Matched))
		if dryRun && counted.Matched > 0 {
			t.linef("nothing was changed; to %s them, run the command with --confirm %d", j.verb, counted.Matched)
		}
	})
}

// askUser shows the matches and asks at the terminal. It returns nil only if the user agrees, and
// the selection has not grown meanwhile.
func (j *bulkJob) askUser(ctx context.Context, counted api.BulkReply) error {
	if !isTerminal(os.Stdin) {
		return fmt.Errorf("the selection has %s, and nothing was changed; to %s them, add --confirm %d, or --yes",
			j.countText(counted.Matched), j.verb, counted.Matched)
	}
	if err := j.showCount(ctx, printer{out: os.Stderr}, counted, false); err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "%s %s? [y/N] ", j.verb, j.countText(counted.Matched))
	if !readYes(ctx) {
		return errors.New("nothing was changed")
	}

	// While the user was thinking, a series or a moved message may have entered the range of due times.
	recounted, err := j.change.Count(ctx, counted.UpTo)
	if err != nil {
		return err
	}
	if recounted.Matched > counted.Matched {
		return fmt.Errorf("the selection has grown to %s meanwhile, so nothing was changed; run the command again",
			j.countText(recounted.Matched))
	}
	return nil
}

// readYes reads an answer from standard input. An interrupt or the end of the input counts as no.
func readYes(ctx context.Context) bool {
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answer <- line
	}()
	select {
	case line := <-answer:
		return normalizeBool(strings.TrimSpace(line)) == "true"
	case <-ctx.Done():
		return false
	}
}

// apply makes the change, and prints its totals. It returns errNotDone if any match was not changed.
func (j *bulkJob) apply(ctx context.Context, p printer, counted api.BulkReply) error {
	bar := newProgress(int64(counted.Matched))
	total, err := j.change.Apply(ctx, counted.UpTo, bar.add)
	bar.finish()
	if err != nil {
		return fmt.Errorf("stopped after at least %s were %s; the same command does the rest: %w",
			j.countText(total.Done), j.pastVerb, err)
	}

	expected := max(counted.Matched, total.Matched)
	result := bulkResult{Matched: total.Matched, Done: total.Done, TooLate: total.TooLate, Problems: total.Problems}
	err = show(p, result, func(t *table) {
		t.linef("%s %d of %s", j.pastVerb, total.Done, j.countText(expected))
		if total.TooLate > 0 {
			t.linef("too_late for %d", total.TooLate)
		}
		for _, problem := range total.Problems {
			t.row(problem)
		}
	})
	if err == nil && total.Done < expected {
		return errNotDone
	}
	return err
}
