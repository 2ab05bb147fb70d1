package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/internal/processor"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/swap/builtin"
)

type testCommand struct {
	*globals
	request api.TestRequest
	when    whenFlags
	sample  api.ProcessRequest
	headers []string
	pending bool
}

func newProcessorsTest(g *globals) *cobra.Command {
	d := &testCommand{globals: g}
	cmd := &cobra.Command{
		Use:   "test FILE [SUBJECT [BODY]]",
		Short: "Try a file on a sample, or on pending messages, and change nothing",
		Long: `Try a file on a sample, or with no SUBJECT or with --pending on the first pending
messages, each as of its due time. Nothing is delivered or changed, but kv and request
processors do ask. A sample can be tried with no sidecar running.`,
		Example: `  delayer processors test rules.yaml orders.timeout '{"env":"test"}' -H Region:eu
  delayer processors test rules.yaml --pending 'orders.>'`,
		Args: arguments(1, 3), ValidArgsFunction: completeFile,
		RunE: d.run,
	}
	flags := cmd.Flags()
	d.when.register(flags)
	flags.StringVar(&d.sample.ID, "id", "sample", "the sample's ID")
	flags.StringSliceVar(&d.sample.Tags, "tag", nil, "a tag of the sample; may repeat")
	flags.StringArrayVarP(&d.headers, "header", "H", nil, "a header of the sample, as Name:value; may repeat")
	flags.BoolVar(&d.pending, "pending", false, "take SUBJECT for a pattern of pending messages")
	flags.IntVar(&d.request.Limit, "limit", api.DefaultTested, fmt.Sprint("how many pending messages to try, up to ", api.MaxTested))
	return cmd
}

func (d *testCommand) run(cmd *cobra.Command, args []string) error {
	file, err := readConfig(args[0])
	if err != nil {
		return err
	}
	d.request.File = api.File{Name: file.Name, Text: file.Text}
	switch sampled := len(args) > 1 && !d.pending; {
	case sampled:
		err = d.readSample(args[1], argument(args, 2))
	case len(args) > 2 || d.when.given() || slices.ContainsFunc([]string{"id", "tag", "header"}, cmd.Flags().Changed):
		err = errors.New("a BODY, --id, --tag, --header, --in and --at describe a sample; give its SUBJECT, without --pending")
	default:
		d.request.Subject = argument(args, 1)
	}
	if err != nil {
		return err
	}

	var reply api.TestReply
	err = d.connected(func(ctx context.Context, r *remote, _ []string) (err error) {
		reply, err = ask[api.TestReply](ctx, r, api.TestProcessors, "", d.request)
		return err
	})(cmd, nil)
	if d.request.Sample != nil && (errors.Is(err, nats.ErrNoResponders) || isAway(err)) {
		cmd.PrintErrln("delayer: no sidecar answers, so this is tried here, without its --allow-targets, a server or kinds of your own")
		reply, err = d.tryHere(cmd.Context())
	}
	if err != nil {
		return err
	}
	return show(printer{cmd.OutOrStdout(), d.json}, reply, func(t *table) { printResults(t, reply.Results) })
}

func (d *testCommand) readSample(subject, body string) error {
	h, err := parseHeaders(d.headers)
	if err != nil {
		return err
	}
	if d.sample.Subject = header.Trim(subject); !names.IsLiteral(d.sample.Subject) && names.IsPattern(d.sample.Subject) {
		return fmt.Errorf("%s is a pattern; add --pending to try the messages that match it", problem.Quote(subject))
	}
	if d.when.given() {
		if d.sample.Due, err = d.when.due(time.Now()); err != nil {
			return err
		}
	}
	d.sample.Content, d.request.Sample = api.ContentOf(h, []byte(body)), &d.sample
	return nil
}

func (d *testCommand) tryHere(ctx context.Context) (api.TestReply, error) {
	deployment, err := names.New(d.deployment, d.prefix)
	if err != nil {
		return api.TestReply{}, err
	}
	manager := processor.NewManager(processor.ManagerConfig{Registry: &processor.Registry{}, Prefix: deployment.Prefix, Builtins: builtin.All(builtin.Env{Names: deployment}), Logger: slog.Default()})
	return processor.DryRun{
		Processors: manager, Now: time.Now(), ShownBytes: 1 << 20,
		Allowed: func(subject string) *problem.Error { return deployment.CheckAllowed(subject, nil) },
	}.Try(ctx, d.request.File, processor.Sample(&d.sample))
}

func printResults(t *table, results []api.TestResult) {
	if len(results) == 0 {
		t.row("no pending message to try it on; give a SUBJECT and a BODY as a sample")
		return
	}
	t.row("SUBJECT", "ID", "WOULD BE")
	for _, r := range results {
		switch {
		case r.Error != "":
			t.row(r.Subject, r.ID, r.Outcome+": "+r.Error)
		case !r.Until.IsZero():
			t.row(r.Subject, r.ID, fmt.Sprintf("%s by %s until %s", r.Outcome, r.Processor, r.Until.Local().Format(time.RFC3339)))
		case r.Processor != "":
			t.row(r.Subject, r.ID, r.Outcome+" by "+r.Processor)
		default:
			t.row(r.Subject, r.ID, r.Outcome+" to "+r.Target)
		}
	}
	if r := results[0]; len(results) == 1 && r.Target != "" {
		t.row()
		for _, name := range slices.Sorted(maps.Keys(r.Headers)) {
			for _, value := range r.Headers[name] {
				t.row(name + ": " + value)
			}
		}
		t.row(string(r.Bytes()))
	}
}
