// Package kinds is the processors that come with the sidecar. Each changes a message only once
// nothing more can fail, and never writes into a body or a header's values.
package kinds

import (
	"context"
	"errors"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/conf"
	"github.com/nats-delayer/delayer/internal/expression"
	"github.com/nats-delayer/delayer/internal/names"
	"github.com/nats-delayer/delayer/internal/processor"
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

func newFilter(v conf.Value) (processor.Processor, error) {
	keep, err := compile(v, expression.Truth)
	return processor.Func(func(_ context.Context, msg *processor.Message) (bool, error) {
		return keep.Truth(msg, expression.Entry{})
	}), err
}

func (env Env) newRoute(v conf.Value) (processor.Processor, error) {
	fields, err := v.Fields("to", "compute")
	if err != nil {
		return nil, err
	}
	if fields["to"].Given() == fields["compute"].Given() {
		return nil, v.Errorf("give either to, a subject, or compute, an expression")
	}
	var target string
	if fields["to"].Given() {
		if target, err = fields["to"].Text(); err != nil {
			return nil, err
		}
		if refusal := env.Names.CheckAllowed(target, env.AllowTargets); refusal != nil {
			return nil, &conf.Error{Line: fields["to"].Line, Text: refusal.Text}
		}
	}
	compute, err := compileGiven(fields["compute"], expression.Text)
	return processor.Func(func(_ context.Context, msg *processor.Message) (_ bool, err error) {
		to := target
		if compute != nil {
			if to, err = compute.Text(msg); err != nil {
				return false, err
			}
		}
		msg.Subject = to
		return true, nil
	}), err
}
