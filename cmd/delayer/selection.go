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

// selector is a flag that narrows a change. An empty value, as from a variable that is not set, would widen it.
type selector struct{ value *string }

func (s selector) Type() string   { return "string" }
func (s selector) String() string { return *s.value }

func (s selector) Set(text string) error {
	switch text = header.Trim(text); {
	case text == "":
		return errors.New("it is empty; give a value, or leave the flag out")
	case *s.value != "" && *s.value != text:
		return errors.New("give it once")
	}
	*s.value = text
	return nil
}

type selectionFlags struct{ api.Selection }

func (s *selectionFlags) register(flags *pflag.FlagSet, tagHelp string) {
	flags.Var(selector{&s.Tag}, "tag", tagHelp)
	flags.Var(selector{&s.DueFrom}, "due-from", "only messages due at or after this `time`, or this long from now")
	flags.Var(selector{&s.DueBefore}, "due-before", "only messages due before this `time`, or this long from now")
}

// resolve fixes the times, so that each request selects the same.
func (s selectionFlags) resolve(pattern, zone string) (api.Selection, error) {
	now := time.Now()
	for flag, value := range map[string]*string{"--due-from": &s.DueFrom, "--due-before": &s.DueBefore} {
		if *value != "" {
			at, refusal := header.ParseMoment(flag, *value, zone, now)
			if refusal != nil {
				return s.Selection, refusal
			}
			*value = at.UTC().Format(time.RFC3339Nano)
		}
	}
	s.Subject = header.Trim(pattern)
	return s.Selection, nil
}

// changeFlags select the messages of a cancel or a move that names no ID.
type changeFlags struct {
	selectionFlags
	bulkFlags
}

func (c *changeFlags) register(flags *pflag.FlagSet, tagHelp string) {
	c.selectionFlags.register(flags, tagHelp)
	c.bulkFlags.register(flags)
}

// isBulk reports whether more than a subject and a tag, or a subject and an ID, are given.
func (c *changeFlags) isBulk(args []string) bool {
	return c.given() || c.DueFrom != "" || c.DueBefore != "" || len(args) == 1 && !names.IsLiteral(header.Trim(args[0]))
}

// arguments requires a subject and an ID, unless the flags select the messages.
func (c *changeFlags) arguments(cmd *cobra.Command, args []string) error {
	if err := readEnvironment(cmd); err != nil || c.Tag == "" && !c.isBulk(args) {
		return errors.Join(err, arguments(2, 2)(cmd, args))
	}
	if len(args) > 1 {
		return fmt.Errorf("an ID names one message, and goes with no flag that selects or confirms many; usage: %s", cmd.UseLine())
	}
	if len(args) == 0 && c.Selection == (api.Selection{}) || len(args) == 1 && header.Trim(args[0]) == "" {
		return errors.New("nothing is selected; give a pattern, which may be '>', or --tag, --due-from or --due-before")
	}
	return nil
}
