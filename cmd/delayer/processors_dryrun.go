package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/connect"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/display"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/settings"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/trial"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// dryRunOutcomes are the values of --fail-on.
var dryRunOutcomes = []string{api.OutcomeDead, api.OutcomeRetried, api.OutcomeFiltered, api.OutcomeDeferred}

// dryRunCommand is "processors test".
type dryRunCommand struct {
	globals *globals
	pending bool
	limit   int
	failOn  []string

	// These flags describe the sample message.
	due     dueFlags
	id      string
	tags    []string
	headers []string
}

func newProcessorsTest(g *globals) *cobra.Command {
	c := &dryRunCommand{globals: g}
	cmd := &cobra.Command{
		Use:   "test FILE [SUBJECT [BODY]]",
		Short: "Try a file on a sample message or on pending messages, and change nothing",
		Long: `Try a file's processors on a sample message. With no SUBJECT, or with --pending, try them
on the first pending messages instead, each as if its due time had come.

Nothing is delivered or changed, but kv and request processors do make their lookups and requests.
A sample can be tried even while no sidecar is running.

The exit status is 0 whatever would happen to the messages, unless you give --fail-on. That also
counts what a processor in shadow mode would do.`,
		Example: `  delayer processors test rules.yaml orders.timeout '{"env":"test"}' -H Region:eu
  delayer processors test rules.yaml --pending 'orders.>' --fail-on dead,retried`,
		Args:              argCount(1, 3),
		ValidArgsFunction: completeConfigFile,
		RunE:              c.run,
	}
	flags := cmd.Flags()
	c.due.register(flags)
	flags.StringVar(&c.id, "id", "sample", "ID of the sample")
	flags.StringSliceVar(&c.tags, "tag", nil, "tag of the sample; can be repeated")
	flags.StringArrayVarP(&c.headers, "header", "H", nil, "header of the sample, as `Name:value`; can be repeated")
	flags.BoolVar(&c.pending, "pending", false, "use SUBJECT as a pattern that selects pending messages")
	flags.IntVar(&c.limit, "limit", api.DefaultTested,
		fmt.Sprintf("number of pending messages to try, up to %d", api.MaxTested))
	flags.StringSliceVar(&c.failOn, "fail-on", nil,
		"fail if a message would have one of these `outcomes`: "+strings.Join(dryRunOutcomes, ", "))
	return cmd
}

func (c *dryRunCommand) run(cmd *cobra.Command, args []string) error {
	if err := c.parseFailOn(); err != nil {
		return err
	}
	request, err := c.buildRequest(cmd.Flags(), args)
	if err != nil {
		return err
	}
	config := c.globals.remoteConfig()
	reply, err := trial.OnSidecar(cmd.Context(), config, request)
	noSidecar := errors.Is(err, nats.ErrNoResponders) || connect.IsUnreachable(err)
	if noSidecar && request.Sample != nil {
		cmd.PrintErrln("delayer: no sidecar answers, so the sample is tried in this process, " +
			"without a server, the sidecar's --allow-targets or your own kinds of processor")
		reply, err = trial.Locally(cmd.Context(), config, request)
	}
	if err != nil {
		return err
	}
	if err := show(c.globals.printer(cmd), reply, func(t *table) { printDryRun(t, reply.Results) }); err != nil {
		return err
	}
	return c.checkOutcomes(reply.Results)
}

func (c *dryRunCommand) parseFailOn() error {
	for i, given := range c.failOn {
		c.failOn[i] = strings.ToLower(header.Trim(given))
		if !slices.Contains(dryRunOutcomes, c.failOn[i]) {
			return fmt.Errorf("--fail-on %s: use any of %s", problem.Quote(given), strings.Join(dryRunOutcomes, ", "))
		}
	}
	return nil
}

// checkOutcomes returns an error if a message has an outcome that --fail-on names.
func (c *dryRunCommand) checkOutcomes(results []api.TestResult) error {
	failsInShadow := func(shadow api.ShadowResult) bool { return slices.Contains(c.failOn, shadow.Outcome) }
	failing := 0
	for i := range results {
		if slices.Contains(c.failOn, results[i].Outcome) || slices.ContainsFunc(results[i].Shadow, failsInShadow) {
			failing++
		}
	}
	if failing == 0 {
		return nil
	}
	return fmt.Errorf("%s would be %s, which --fail-on does not allow",
		display.Count(failing, "message"), strings.Join(c.failOn, " or "))
}

// buildRequest returns a request that has either a sample, or a pattern of pending messages.
func (c *dryRunCommand) buildRequest(flags *pflag.FlagSet, args []string) (api.TestRequest, error) {
	file, err := settings.ReadFile(args[0])
	if err != nil {
		return api.TestRequest{}, err
	}
	request := api.TestRequest{File: api.File{Name: file.Name, Text: file.Text}, Limit: c.limit}
	if len(args) > 1 && !c.pending {
		request.Sample, err = c.buildSample(args[1], optionalArg(args, 2))
		return request, err
	}
	hasSampleFlag := c.due.isGiven() || flags.Changed("id") || flags.Changed("tag") || flags.Changed("header")
	if len(args) > 2 || hasSampleFlag {
		return api.TestRequest{}, errors.New(
			"a BODY, --id, --tag, --header, --in and --at describe a sample; give its SUBJECT, without --pending")
	}
	request.Subject = optionalArg(args, 1)
	return request, nil
}

func (c *dryRunCommand) buildSample(subjectArg, body string) (*api.ProcessRequest, error) {
	headers, err := parseHeaders(c.headers)
	if err != nil {
		return nil, err
	}
	subject := header.Trim(subjectArg)
	if !names.IsLiteral(subject) && names.IsPattern(subject) {
		return nil, fmt.Errorf("%s is a pattern; add --pending to try the messages that match it",
			problem.Quote(subjectArg))
	}
	sample := &api.ProcessRequest{Subject: subject, ID: c.id, Tags: c.tags, Content: api.ContentOf(headers, []byte(body))}
	if c.due.isGiven() {
		sample.Due, err = c.due.parse(time.Now())
	}
	return sample, err
}

// printDryRun prints what would happen to each message. For a single message that would be
// delivered, it also prints the headers and the body that the target would get.
func printDryRun(t *table, results []api.TestResult) {
	if len(results) == 0 {
		t.row("no pending message to try the file on; give a SUBJECT and a BODY as a sample")
		return
	}
	t.row("SUBJECT", "ID", "WOULD BE")
	for i := range results {
		t.row(results[i].Subject, results[i].ID, outcomeText(&results[i]))
		for _, name := range results[i].Unmatched {
			t.row("", "", name+" is skipped, because its when is false")
		}
		for _, shadow := range results[i].Shadow {
			t.row("", "", "in shadow mode, "+shadow.Processor+" "+shadowText(&shadow))
		}
	}
	if len(results) == 1 && results[0].Target != "" {
		t.row()
		for _, line := range headerLines(results[0].Headers) {
			t.row(line)
		}
		t.row(string(results[0].Bytes()))
	}
}

func outcomeText(result *api.TestResult) string {
	switch {
	case result.Error != "":
		return result.Outcome + ": " + result.Error
	case !result.Until.IsZero():
		return result.Outcome + " by " + result.Processor + " until " + result.Until.Local().Format(time.RFC3339)
	case result.Processor != "":
		return result.Outcome + " by " + result.Processor
	}
	return result.Outcome + " to " + result.Target
}

func shadowText(result *api.ShadowResult) string {
	switch {
	case result.Error != "":
		return "would fail, and it would be " + result.Outcome + ": " + result.Error
	case result.Outcome == api.OutcomeDeferred:
		return "would defer it until " + result.Until.Local().Format(time.RFC3339)
	case result.Outcome == api.OutcomeFiltered:
		return "would drop it"
	case result.Outcome == api.OutcomeDead:
		return "would drop it into the dead letters"
	case len(result.Changed) > 0:
		return "would change its " + strings.Join(result.Changed, " and ") + ", and pass it on to " + result.Target
	}
	return "would leave it as it is"
}
