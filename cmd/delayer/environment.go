package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/internal/wire/header"
)

// variableKey is the annotation in which a flag keeps the name of its environment variable.
const variableKey = "variable"

// natsVariables has the variables that the nats CLI uses for the same flags.
var natsVariables = map[string]string{
	"server":      "NATS_URL",
	"user":        "NATS_USER",
	"password":    "NATS_PASSWORD",
	"token":       "NATS_TOKEN",
	"creds":       "NATS_CREDS",
	"nkey":        "NATS_NKEY",
	"jwt":         "NATS_JWT",
	"seed":        "NATS_SEED",
	"tlscert":     "NATS_CERT",
	"tlskey":      "NATS_KEY",
	"tlsca":       "NATS_CA",
	"timeout":     "NATS_TIMEOUT",
	"socks-proxy": "NATS_SOCKS_PROXY",
	"context":     "NATS_CONTEXT",
}

// bindVariables gives an environment variable to each flag of a command and of its subcommands, and
// names the variable in the flag's help.
func bindVariables(cmd *cobra.Command) {
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		variable := variableName(cmd, flag.Name)
		if flag.Annotations == nil {
			flag.Annotations = map[string][]string{}
		}
		flag.Annotations[variableKey] = []string{variable}
		flag.Usage += " [$" + variable + "]"
	})
	for _, sub := range cmd.Commands() {
		bindVariables(sub)
	}
}

// variableName returns the variable of a command's flag, such as DELAYER_CANCEL_TAG.
//
// The name includes the command, because a plain DELAYER_TAG that was meant for "pub" would turn
// every cancel into a cancel by tag. The flags of "serve", "doctor" and "provision" describe the
// deployment, so they share variables that do not include the command.
func variableName(cmd *cobra.Command, flag string) string {
	if variable, isNATS := natsVariables[flag]; isNATS {
		return variable
	}
	scope := cmd.CommandPath()
	isSettingOfProvision := cmd.Name() == "provision" && flag != "apply" && flag != "groups"
	if cmd.Name() == "serve" || cmd.Name() == "doctor" || isSettingOfProvision {
		scope = cmd.Root().Name()
	}
	return strings.ToUpper(strings.NewReplacer("-", "_", " ", "_").Replace(scope + " " + flag))
}

// variableOf returns the name and the trimmed value of a flag's variable. The flags that cobra adds
// have no variable.
func variableOf(flag *pflag.Flag) (name, value string) {
	annotation := flag.Annotations[variableKey]
	if len(annotation) == 0 {
		return "", ""
	}
	return annotation[0], header.Trim(os.Getenv(annotation[0]))
}

// readEnvironment sets the flags that are not on the command line from their variables.
func readEnvironment(cmd *cobra.Command) error {
	var errs []error
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		name, value := variableOf(flag)
		if flag.Changed || value == "" {
			return
		}
		if flag.Value.Type() == "bool" {
			value = normalizeBool(value)
		}
		if err := flag.Value.Set(value); err != nil {
			errs = append(errs, fmt.Errorf("%s=%q: %w", name, value, err))
		}
	})
	return errors.Join(errs...)
}

// isGiven reports whether a flag is set on the command line or by its variable.
func isGiven(flag *pflag.Flag) bool {
	_, value := variableOf(flag)
	return flag.Changed || value != ""
}

// normalizeBool turns the usual words for yes and no into "true" and "false".
func normalizeBool(value string) string {
	value = strings.ToLower(value)
	switch value {
	case "yes", "y", "on":
		return "true"
	case "no", "n", "off":
		return "false"
	}
	return value
}
