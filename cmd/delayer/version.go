package main

import (
	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/internal/ops/version"
)

func newVersion(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version, as --version does",
		Args:  argCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			result := struct {
				Version string `json:"version"`
			}{Version: version.String()}
			return show(g.printer(cmd), result, func(t *table) { t.linef("delayer version %s", result.Version) })
		},
	}
}
