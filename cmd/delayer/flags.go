package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/display"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// durationFlag takes a duration above zero, written as in the headers.
type durationFlag struct {
	value *time.Duration
	// allowZero accepts zero, and stores it as one nanosecond, because zero in a sidecar.Config
	// means the default.
	allowZero bool
}

func newDurationFlag(value *time.Duration, initial time.Duration) durationFlag {
	*value = initial
	return durationFlag{value: value}
}

func (f durationFlag) Type() string { return "duration" }

func (f durationFlag) String() string {
	// For "0", pflag shows no default.
	if *f.value == 0 {
		return "0"
	}
	return display.Duration(*f.value)
}

func (f durationFlag) Set(text string) error {
	duration, err := header.ParseDuration(text)
	if err != nil {
		return err
	}
	if duration <= 0 && !f.allowZero {
		return errors.New("use a duration above zero")
	}
	*f.value = max(duration, time.Nanosecond)
	return nil
}

// sizeFlag takes a number of bytes, with or without a unit.
type sizeFlag struct{ value *int64 }

func newSizeFlag(value *int64, initial int64) sizeFlag {
	*value = initial
	return sizeFlag{value}
}

func (f sizeFlag) Type() string { return "size" }

func (f sizeFlag) String() string {
	// For "0", pflag shows no default.
	if *f.value == 0 {
		return "0"
	}
	return humanize.IBytes(uint64(*f.value))
}

func (f sizeFlag) Set(text string) error {
	bytes, err := humanize.ParseBytes(header.Trim(text))
	// A comma separates thousands in some countries, and decimals in others.
	isAmbiguous := strings.Contains(text, ",")
	if err != nil || isAmbiguous || bytes == 0 || bytes > math.MaxInt64 {
		return errors.New("write a size above zero, such as 512MiB or 1.5GB")
	}
	*f.value = int64(bytes)
	return nil
}

// choiceFlag takes one of a few words, in any letter case.
type choiceFlag struct {
	value   *string
	options []string
}

// addChoiceFlag adds a choiceFlag, and offers its words in the help and in shell completion.
func addChoiceFlag(cmd *cobra.Command, value *string, name, usage string, options ...string) {
	cmd.Flags().Var(choiceFlag{value, options}, name, usage+": "+strings.Join(options, ", "))
	// This fails only if the flag does not exist.
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(options, cobra.ShellCompDirectiveNoFileComp))
}

func (f choiceFlag) Type() string   { return "word" }
func (f choiceFlag) String() string { return *f.value }

func (f choiceFlag) Set(text string) error {
	word := strings.ToLower(header.Trim(text))
	if !slices.Contains(f.options, word) {
		return fmt.Errorf("use one of %s", strings.Join(f.options, ", "))
	}
	*f.value = word
	return nil
}

// selectorFlag takes a string that narrows a selection. It refuses an empty value, as from a shell
// variable that is not set, because the command would then change more messages than were meant.
type selectorFlag struct{ value *string }

func (f selectorFlag) Type() string   { return "string" }
func (f selectorFlag) String() string { return *f.value }

func (f selectorFlag) Set(text string) error {
	text = header.Trim(text)
	if text == "" {
		return errors.New("it is empty; give a value, or leave the flag out")
	}
	if *f.value != "" && *f.value != text {
		return errors.New("the flag takes only one value; give it once")
	}
	*f.value = text
	return nil
}

// maxRows limits how many rows one listing holds in memory.
const maxRows = 1_000_000

// checkLimit checks the --limit of a listing.
func checkLimit(limit int) error {
	if limit < 1 || limit > maxRows {
		return fmt.Errorf("--limit %d: use 1 to %d", limit, maxRows)
	}
	return nil
}

// parseHeaders parses the values of --header.
func parseHeaders(pairs []string) (nats.Header, error) {
	headers := nats.Header{}
	for _, pair := range pairs {
		name, value, hasColon := strings.Cut(pair, ":")
		name = header.Trim(name)
		if !hasColon || name == "" {
			return nil, fmt.Errorf("--header %s: write it as Name:value", problem.Quote(pair))
		}
		headers.Add(name, strings.TrimSpace(value))
	}
	return headers, nil
}

const zoneHelp = "IANA time zone for a time that has no offset"

var errNoDueTime = errors.New("no due time; add --in, such as --in 15m, or --at")

// dueFlags are --in, --at and --zone. They stay as text, so that the parser of the headers decides
// what they mean.
type dueFlags struct{ api.When }

func (f *dueFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.In, "in", "", "delay, such as 15m, 2d or PT15M")
	flags.StringVar(&f.At, "at", "", "due time, such as 2027-03-04T15:00:00Z")
	flags.StringVar(&f.TimeZone, "zone", "", zoneHelp)
}

func (f *dueFlags) isGiven() bool { return f.In != "" || f.At != "" }

// parse returns the due time that the sidecar would read from the flags.
func (f *dueFlags) parse(now time.Time) (time.Time, error) {
	if !f.isGiven() {
		return time.Time{}, errNoDueTime
	}
	headers := nats.Header{}
	f.AddTo(headers)
	command, refusal := header.Parse(headers, false, now)
	if refusal != nil {
		return time.Time{}, refusal
	}
	return command.Due, nil
}

// forClient returns the due time for a call of the client. A delay stays a delay, so that it is
// measured by the server's clock and not by this host's.
func (f *dueFlags) forClient() (client.When, error) {
	now := time.Now()
	due, err := f.parse(now)
	if f.In != "" {
		return client.In(due.Sub(now)), err
	}
	return client.At(due), err
}
