// Package builtin is the processors that come with the sidecar. Each changes a message only once
// nothing more can fail, and never writes into a body or a header's values.
package builtin

import (
	"errors"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/expression"
	"github.com/nats-delayer/delayer/internal/processor"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// Env is what processors need of their sidecar.
type Env struct {
	// JetStream is nil in a dry run that has no server.
	JetStream    natsjs.JetStream
	Names        names.Deployment
	AllowTargets []string
}

var errNoServer = errors.New("it needs a server, and this dry run has none")

// All returns them by the key that names each in a file.
func All(env Env) map[string]processor.Builtin {
	return map[string]processor.Builtin{
		"filter":     {Build: newFilter},
		"headers":    {Build: newHeaders},
		"route":      {Build: env.newRoute},
		"partition":  {Build: newPartition},
		"defer":      {Build: newDefer},
		"rate_limit": {Build: newRateLimit},
		"kv":         {Build: env.newKV, Waits: true},
		"request":    {Build: env.newRequest, Waits: true},
	}
}

func compile(v conf.Value, result expression.Result) (*expression.Program, error) {
	source, err := v.Text()
	if err != nil {
		return nil, v.Errorf("give an expression; if it begins with [ or {, put 'single quotes' around it")
	}
	program, err := expression.Compile(source, result)
	if err != nil {
		return nil, v.Errorf("%v", err)
	}
	return program, nil
}

// compileGiven returns nil for an expression that is left out.
func compileGiven(v conf.Value, result expression.Result) (*expression.Program, error) {
	if !v.Given() {
		return nil, nil
	}
	return compile(v, result)
}
