package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// selectionFlags are the flags that select messages by tag and by due time.
type selectionFlags struct{ api.Selection }

func (f *selectionFlags) register(flags *pflag.FlagSet, tagHelp string) {
	flags.Var(selectorFlag{&f.Tag}, "tag", tagHelp)
	flags.Var(selectorFlag{&f.DueFrom}, "due-from", "only messages due at or after this `time`, or this long from now")
	flags.Var(selectorFlag{&f.DueBefore}, "due-before", "only messages due before this `time`, or this long from now")
}

// resolve returns the selection for a subject pattern. It makes the times absolute, so that a
// command that sends several requests selects the same range in each.
func (f *selectionFlags) resolve(pattern, zone string) (api.Selection, error) {
	now := time.Now()
	from, err := absoluteTime("--due-from", f.DueFrom, zone, now)
	if err != nil {
		return api.Selection{}, err
	}
	before, err := absoluteTime("--due-before", f.DueBefore, zone, now)
	if err != nil {
		return api.Selection{}, err
	}
	return api.Selection{Subject: header.Trim(pattern), Tag: f.Tag, DueFrom: from, DueBefore: before}, nil
}

// absoluteTime turns a flag's time or delay into RFC 3339. An empty value stays empty.
func absoluteTime(flag, value, zone string, now time.Time) (string, error) {
	if value == "" {
		return "", nil
	}
	parsed, refusal := header.ParseMoment(flag, value, zone, now)
	if refusal != nil {
		return "", refusal
	}
	return parsed.UTC().Format(time.RFC3339Nano), nil
}

// changeFlags are the flags with which "cancel" and "move" change many messages.
type changeFlags struct {
	selection    selectionFlags
	confirmation confirmFlags
}

func (f *changeFlags) register(flags *pflag.FlagSet, tagHelp string) {
	f.selection.register(flags, tagHelp)
	f.confirmation.register(flags)
}

// isBulk reports whether the command line has a pattern, a range of due times, or a flag that
// confirms a bulk change. A tag alone does not count, because a cancel by tag is a single request.
func (f *changeFlags) isBulk(args []string) bool {
	hasRange := f.selection.DueFrom != "" || f.selection.DueBefore != ""
	hasPattern := len(args) == 1 && !names.IsLiteral(header.Trim(args[0]))
	return hasRange || hasPattern || f.confirmation.isGiven()
}

// checkArgs requires a subject and an ID, unless a pattern or the flags select the messages.
func (f *changeFlags) checkArgs(cmd *cobra.Command, args []string) error {
	// Cobra checks the arguments before the root command reads the variables, which count here too.
	envErr := readEnvironment(cmd)
	selectsMany := f.selection.Tag != "" || f.isBulk(args)
	if envErr != nil || !selectsMany {
		return errors.Join(envErr, argCount(2, 2)(cmd, args))
	}
	if len(args) > 1 {
		return fmt.Errorf("an ID names one message, so it cannot be used with a flag that selects or confirms many; "+
			"usage: %s", cmd.UseLine())
	}
	hasNoSelector := len(args) == 0 && f.selection.Selection == api.Selection{}
	hasEmptyPattern := len(args) == 1 && header.Trim(args[0]) == ""
	if hasNoSelector || hasEmptyPattern {
		return errors.New("nothing is selected; " +
			"give a pattern ('>' for every subject), --tag, --due-from or --due-before")
	}
	return nil
}
