package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/display"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/remote"
	"github.com/nats-delayer/delayer/internal/natsx/deadstore"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/deadletter"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

func newDead(g *globals) *cobra.Command {
	return newParent("dead", "List, show, retry and purge dead letters",
		newDeadLs(g), newDeadShow(g), newDeadRetry(g), newDeadPurge(g))
}

// letter is the JSON of a dead letter. A listing leaves out the content.
type letter struct {
	Seq     uint64    `json:"seq"`
	Time    time.Time `json:"time"`
	Subject string    `json:"subject"`
	Code    string    `json:"code"`
	Error   string    `json:"error"`
	api.Content
}

// summarize returns a dead letter's JSON without its content.
func summarize(dead deadstore.Letter) letter {
	return letter{Seq: dead.Seq, Time: dead.Time, Subject: dead.Target, Code: dead.Code, Error: dead.Error}
}

// parseDeadPattern checks a pattern of target subjects. An empty pattern matches every subject.
func parseDeadPattern(arg string) (string, error) {
	pattern := header.Trim(arg)
	if pattern == "" {
		return ">", nil
	}
	if !names.IsPattern(pattern) {
		return "", fmt.Errorf("%s is not a subject or a pattern; write it like orders.>", problem.Quote(pattern))
	}
	return pattern, nil
}

// parseSequences parses SEQ arguments.
func parseSequences(args []string) ([]uint64, error) {
	seqs := make([]uint64, len(args))
	for i, arg := range args {
		seq, err := header.ParseWhole(arg)
		if err != nil || seq < 1 {
			return nil, fmt.Errorf(`%s is not a dead letter's number; take it from the SEQ column of "delayer dead ls"`,
				problem.Quote(arg))
		}
		seqs[i] = uint64(seq)
	}
	return seqs, nil
}

// explainMissing adds the fix to an error that says there is no dead letter at a sequence.
func explainMissing(seq uint64, err error) error {
	if errors.Is(err, deadstore.ErrNotFound) {
		return fmt.Errorf(`no dead letter %d (%w); see "delayer dead ls"`, seq, err)
	}
	return err
}

type deadLsCommand struct {
	limit int
	after uint64
}

func newDeadLs(g *globals) *cobra.Command {
	c := &deadLsCommand{}
	cmd := &cobra.Command{
		Use:     "ls [PATTERN]",
		Aliases: []string{"list"},
		Short:   "List dead letters, oldest first",
		Args:    argCount(0, 1),
		RunE:    g.connected(c.run),
	}
	cmd.Flags().IntVarP(&c.limit, "limit", "n", api.DefaultPage, "maximum number of dead letters to list")
	cmd.Flags().Uint64Var(&c.after, "after", 0, "start after this SEQ")
	return cmd
}

func (c *deadLsCommand) run(ctx context.Context, d *remote.Deployment, p printer, args []string) error {
	store, err := d.DeadLetters(ctx)
	if err != nil {
		return err
	}
	pattern, err := parseDeadPattern(optionalArg(args, 0))
	if err != nil {
		return err
	}
	if err := checkLimit(c.limit); err != nil {
		return err
	}

	list := struct {
		Letters []letter `json:"messages"`
		Next    uint64   `json:"next,omitempty"`
	}{Letters: []letter{}}
	hasMore, err := store.Oldest(ctx, pattern, c.after, c.limit, func(dead deadstore.Letter) {
		list.Letters = append(list.Letters, summarize(dead))
	})
	if err != nil {
		return err
	}
	if hasMore {
		list.Next = list.Letters[len(list.Letters)-1].Seq
	}
	return show(p, list, func(t *table) {
		printLetters(t, list.Letters)
		if hasMore {
			t.linef("there are more: raise --limit, or continue with --after %d", list.Next)
		}
	})
}

func printLetters(t *table, letters []letter) {
	if len(letters) == 0 {
		t.row("no dead letters")
		return
	}
	t.row("SEQ", "TIME", "SUBJECT", "CODE", "ERROR")
	for _, l := range letters {
		stored := l.Time.Local().Format(time.RFC3339)
		t.row(strconv.FormatUint(l.Seq, 10), stored, problem.Clip(l.Subject, 80), l.Code, l.Error)
	}
}

func newDeadShow(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "show SEQ",
		Short: "Show a dead letter with its headers and body",
		Args:  argCount(1, 1),
		RunE:  g.connected(runDeadShow),
	}
}

func runDeadShow(ctx context.Context, d *remote.Deployment, p printer, args []string) error {
	store, err := d.DeadLetters(ctx)
	if err != nil {
		return err
	}
	seqs, err := parseSequences(args)
	if err != nil {
		return err
	}
	dead, err := store.Get(ctx, seqs[0])
	if err != nil {
		return explainMissing(seqs[0], err)
	}
	result := summarize(dead)
	result.Content = api.ContentOf(dead.Header, dead.Body)
	return show(p, result, func(t *table) {
		t.field("Subject", dead.Target)
		t.field("Died", display.Time(dead.Time))
		t.field("Code", dead.Code)
		t.field("Error", dead.Error)
		for _, line := range headerLines(result.Headers) {
			t.field("Header", line)
		}
		t.field("Body", string(dead.Body))
	})
}

type deadRetryCommand struct {
	due          dueFlags
	confirmation confirmFlags
	headers      []string
	subject      string
	code         string
}

func newDeadRetry(g *globals) *cobra.Command {
	c := &deadRetryCommand{}
	cmd := &cobra.Command{
		Use:   "retry (SEQ... | PATTERN | --code CODE [PATTERN])",
		Short: "Schedule dead letters again, and remove them",
		Long: `Schedule dead letters again, and remove them from the dead-letter stream.

A message that failed during delivery is due at once. A message that was refused when it was
published keeps its own due time: a delay counts from that publish, not from the retry. Use the
flags to correct what was wrong with it, or to give a new due time to a message that has expired.
Any cancels in its headers have already been applied, and are not repeated.

With a pattern or a code, the command counts the dead letters and asks before it retries them. That
needs a running sidecar.`,
		Example: `  delayer dead retry 7
  delayer dead retry 8 --in 15m -H Delayer-Dealy:
  delayer dead retry 'orders.>' --code undeliverable`,
		RunE: g.connected(c.run),
	}
	flags := cmd.Flags()
	c.due.register(flags)
	c.confirmation.register(flags)
	flags.StringArrayVarP(&c.headers, "header", "H", nil, "replace a header, as `Name:value`; with no value, remove it")
	flags.StringVar(&c.subject, "subject", "", "deliver to this subject instead")
	flags.Var(selectorFlag{&c.code}, "code", "only dead letters with this error code")
	return cmd
}

func (c *deadRetryCommand) run(ctx context.Context, d *remote.Deployment, p printer, args []string) error {
	store, err := d.DeadLetters(ctx)
	if err != nil {
		return err
	}
	headers, err := parseHeaders(c.headers)
	if err != nil {
		return err
	}
	hasPattern := len(args) == 1 && !looksLikeSequence(args[0])
	hasOnlyCode := len(args) == 0 && c.code != ""
	if hasPattern || hasOnlyCode {
		return c.retryMatching(ctx, d, p, optionalArg(args, 0), headers)
	}

	seqs, err := parseSequences(args)
	if err != nil {
		return err
	}
	if len(seqs) == 0 || c.code != "" || c.confirmation.isGiven() {
		return errors.New("say which dead letters to retry, in one way: " +
			"by their numbers alone, or by a pattern or --code")
	}
	c.due.AddTo(headers)
	receipts, err := retryEach(ctx, d, store, seqs, deadletter.Repair{Headers: headers, Target: c.subject})
	showErr := show(p, receipts, func(t *table) {
		for i, receipt := range receipts {
			t.linef("dead letter %d is scheduled again as %s on %s", seqs[i], receipt.ID, receipt.Subject)
		}
	})
	return errors.Join(err, showErr)
}

// looksLikeSequence reports whether an argument was meant as a number. Mistakes such as "#7" and
// "7-9" count too, so that they get an error and are not taken for subjects.
func looksLikeSequence(arg string) bool {
	return strings.Trim(arg, "0123456789#- ") == ""
}

// retryEach retries dead letters until one fails, and returns the receipts of those before it.
func retryEach(
	ctx context.Context, d *remote.Deployment, store *deadstore.Store, seqs []uint64, repair deadletter.Repair,
) ([]client.Receipt, error) {
	receipts := []client.Receipt{}
	for _, seq := range seqs {
		dead, err := store.Get(ctx, seq)
		if err != nil {
			return receipts, explainMissing(seq, err)
		}
		receipt, err := d.RetryDeadLetter(ctx, store, dead, repair)
		if err != nil {
			return receipts, fmt.Errorf("dead letter %d stays: %w", seq, err)
		}
		receipts = append(receipts, receipt)
	}
	return receipts, nil
}

func (c *deadRetryCommand) retryMatching(
	ctx context.Context, d *remote.Deployment, p printer, pattern string, headers nats.Header,
) error {
	request := api.RetryDeadRequest{
		Subject: pattern,
		Code:    c.code,
		When:    c.due.When,
		Headers: api.Headers(headers),
		To:      c.subject,
	}
	job := bulkJob{
		deployment: d,
		change:     d.RetryMatching(request),
		verb:       "retry",
		pastVerb:   "retried",
		noun:       "dead letter",
	}
	return job.run(ctx, p, c.confirmation)
}

type deadPurgeCommand struct {
	all     bool
	pattern string
}

func newDeadPurge(g *globals) *cobra.Command {
	c := &deadPurgeCommand{}
	cmd := &cobra.Command{
		Use:   "purge (SEQ... | --subject PATTERN | --all)",
		Short: "Delete dead letters permanently",
		RunE:  g.connected(c.run),
	}
	cmd.Flags().BoolVar(&c.all, "all", false, "delete every dead letter")
	cmd.Flags().Var(selectorFlag{&c.pattern}, "subject", "delete the dead letters whose target matches this pattern")
	return cmd
}

func (c *deadPurgeCommand) run(ctx context.Context, d *remote.Deployment, p printer, args []string) error {
	store, err := d.DeadLetters(ctx)
	if err != nil {
		return err
	}
	bySequence := len(args) > 0
	byPattern := c.pattern != ""
	var purged int
	switch {
	case bySequence && !byPattern && !c.all:
		purged, err = purgeEach(ctx, store, args)
	case byPattern && !bySequence && !c.all:
		purged, err = purgeMatching(ctx, store, c.pattern)
	case c.all && !bySequence && !byPattern:
		purged, err = store.Purge(ctx, ">")
	default:
		return errors.New("say which dead letters to delete, in one way: by their numbers, by --subject, or with --all")
	}
	result := struct {
		Purged int `json:"purged"`
	}{Purged: purged}
	showErr := show(p, result, func(t *table) { t.linef("purged %s", display.Count(purged, "dead letter")) })
	return errors.Join(err, showErr)
}

// purgeEach deletes dead letters until one fails, and returns how many it has deleted.
func purgeEach(ctx context.Context, store *deadstore.Store, args []string) (int, error) {
	seqs, err := parseSequences(args)
	if err != nil {
		return 0, err
	}
	for purged, seq := range seqs {
		if err := store.Remove(ctx, seq); err != nil {
			return purged, explainMissing(seq, err)
		}
	}
	return len(seqs), nil
}

func purgeMatching(ctx context.Context, store *deadstore.Store, arg string) (int, error) {
	pattern, err := parseDeadPattern(arg)
	if err != nil {
		return 0, err
	}
	return store.Purge(ctx, pattern)
}
