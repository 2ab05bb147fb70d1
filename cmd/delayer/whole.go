package main

import (
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/internal/wire/header"
)

// wholeFlag wraps one of pflag's flags for integers, so that it reads numbers as the headers do. On its own,
// pflag refuses 3.0 and takes 010 for eight.
type wholeFlag struct{ pflag.Value }

func (f wholeFlag) Set(text string) error {
	number, err := header.ParseWhole(text)
	if err != nil {
		return err
	}
	return f.Value.Set(strconv.FormatInt(number, 10))
}

// wrapWholeFlags makes a wholeFlag of each flag for an integer.
func wrapWholeFlags(flags *pflag.FlagSet) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if kind := flag.Value.Type(); kind == "int" || kind == "int64" || kind == "uint64" {
			flag.Value = wholeFlag{flag.Value}
		}
	})
}

// wrapAllWholeFlags is wrapWholeFlags for a command and its subcommands.
func wrapAllWholeFlags(cmd *cobra.Command) {
	wrapWholeFlags(cmd.LocalFlags())
	for _, sub := range cmd.Commands() {
		wrapAllWholeFlags(sub)
	}
}
