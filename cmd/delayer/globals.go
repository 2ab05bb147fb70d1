package main

import (
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/internal/wire/names"
)

// globals are the flags of every command.
type globals struct {
	connection
	deployment, prefix string
	timeout            time.Duration
	json               bool
}

func (g *globals) register(flags *pflag.FlagSet) {
	flags.StringVar(&g.deployment, "name", names.DefaultName, "name of the streams, buckets, and API and dead-letter subjects")
	flags.StringVar(&g.prefix, "prefix", names.DefaultPrefix, "what publishers put in front of a subject")
	flags.BoolVar(&g.json, "json", false, "print JSON")
	flags.Var(newSpan(&g.timeout, 10*time.Second), "timeout", "how long to wait for each answer")
	g.connection.register(flags)
}

// patience gives a slow server as long to greet a command as to answer it.
func (g *globals) patience() nats.Option { return nats.Timeout(max(g.timeout, nats.DefaultTimeout)) }
