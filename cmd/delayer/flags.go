package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/internal/wire/header"
)

// variableKey annotates a flag with its environment variable.
const variableKey = "variable"

// natsVariables are the nats CLI's own. Every other flag has DELAYER_ and its name.
var natsVariables = map[string]string{
	"server": "NATS_URL", "user": "NATS_USER", "password": "NATS_PASSWORD", "token": "NATS_TOKEN",
	"creds": "NATS_CREDS", "nkey": "NATS_NKEY", "jwt": "NATS_JWT", "seed": "NATS_SEED",
	"tlscert": "NATS_CERT", "tlskey": "NATS_KEY", "tlsca": "NATS_CA",
	"timeout": "NATS_TIMEOUT", "socks-proxy": "NATS_SOCKS_PROXY", "context": "NATS_CONTEXT",
}

// nameVariables gives each flag its variable, and says so in its help.
func nameVariables(cmd *cobra.Command) {
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		variable, isNATS := natsVariables[flag.Name]
		if !isNATS {
			// A verb's own flags carry the verb: DELAYER_TAG must not turn every cancel into one by tag.
			scope := cmd.CommandPath()
			if cmd.Name() == "serve" || cmd.Name() == "doctor" {
				scope = cmd.Root().Name()
			}
			variable = strings.ToUpper(strings.NewReplacer("-", "_", " ", "_").Replace(scope + " " + flag.Name))
		}
		if flag.Annotations == nil {
			flag.Annotations = map[string][]string{}
		}
		flag.Annotations[variableKey] = []string{variable}
		flag.Usage += " [$" + variable + "]"
	})
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	for _, sub := range cmd.Commands() {
		nameVariables(sub)
	}
}

// readEnvironment fills the flags that the command line left out.
func readEnvironment(cmd *cobra.Command) (err error) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		for _, variable := range flag.Annotations[variableKey] {
			value := header.Trim(os.Getenv(variable))
			if flag.Changed || value == "" {
				continue
			}
			if flag.Value.Type() == "bool" {
				value = spellBool(value)
			}
			if setErr := flag.Value.Set(value); setErr != nil {
				err = errors.Join(err, fmt.Errorf("%s=%q: %w", variable, value, setErr))
			}
		}
	})
	return err
}

func spellBool(value string) string {
	switch value = strings.ToLower(value); value {
	case "yes", "y", "on":
		return "true"
	case "no", "n", "off":
		return "false"
	}
	return value
}

// span is a flag that takes a duration above zero, spelled as in the headers.
type span struct {
	value *time.Duration
	// orZero admits zero as the shortest duration, since to a Config zero is the default.
	orZero bool
}

func newSpan(value *time.Duration, initial time.Duration) span {
	*value = initial
	return span{value: value}
}

func (s span) Type() string { return "duration" }

func (s span) String() string {
	if *s.value == 0 {
		return "0"
	}
	return brief(*s.value)
}

func (s span) Set(text string) (err error) {
	if *s.value, err = header.ParseDuration(text); err != nil || *s.value > 0 {
		return err
	}
	if *s.value = time.Nanosecond; !s.orZero {
		return errors.New("use a duration above zero")
	}
	return nil
}

// size is a flag that takes a number of bytes, with a unit if wanted.
type size struct{ value *int64 }

func newSize(value *int64, initial int64) size {
	*value = initial
	return size{value}
}

func (s size) Type() string   { return "size" }
func (s size) String() string { return humanize.IBytes(uint64(*s.value)) }

func (s size) Set(text string) error {
	bytes, err := humanize.ParseBytes(header.Trim(text))
	// Whether a comma parts thousands or decimals depends on who wrote it.
	if err != nil || bytes == 0 || bytes > math.MaxInt64 || strings.Contains(text, ",") {
		return errors.New("write a size above zero, such as 512MiB or 1.5GB")
	}
	*s.value = int64(bytes)
	return nil
}

// choice is a flag that takes one of a few words, in any letter case.
type choice struct {
	value   *string
	options []string
}

func addChoice(cmd *cobra.Command, value *string, name, usage string, options ...string) {
	cmd.Flags().Var(choice{value, options}, name, usage+": "+strings.Join(options, ", "))
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(options, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}

func (c choice) Type() string   { return "word" }
func (c choice) String() string { return *c.value }

func (c choice) Set(text string) error {
	if *c.value = strings.ToLower(header.Trim(text)); !slices.Contains(c.options, *c.value) {
		return fmt.Errorf("use one of %s", strings.Join(c.options, ", "))
	}
	return nil
}

// isGiven reports whether the command line or a variable has the flag.
func isGiven(flag *pflag.Flag) bool {
	return flag.Changed || slices.ContainsFunc(flag.Annotations[variableKey], func(variable string) bool { return header.Trim(os.Getenv(variable)) != "" })
}
