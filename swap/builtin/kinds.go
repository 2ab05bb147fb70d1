// Package builtin is the processors that come with the sidecar. Each changes a message only once
// nothing more can fail, and never writes into a body or a header's values.
package builtin

import (
	"errors"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/expression"
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/swap"
)

var errNoServer = errors.New("it needs a server, and this dry run has none")

// All returns them by the key that names each in a file.
func All(env processing.Env) map[string]swap.Builtin {
	key := private.Key{}
	return map[string]swap.Builtin{
		"filter":     swap.LocalBuiltin(key, newFilter),
		"headers":    swap.LocalBuiltin(key, newHeaders),
		"route":      swap.LocalBuiltin(key, withEnv(env, newRoute)),
		"partition":  swap.LocalBuiltin(key, newPartition),
		"defer":      swap.LocalBuiltin(key, newDefer),
		"rate_limit": swap.LocalBuiltin(key, newRateLimit),
		"kv":         swap.NetworkBuiltin(key, withEnv(env, newKV)),
		"request":    swap.NetworkBuiltin(key, withEnv(env, newRequest)),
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

func withEnv(env processing.Env, build func(processing.Env, conf.Value) (swap.Processor, error)) func(conf.Value) (swap.Processor, error) {
	return func(settings conf.Value) (swap.Processor, error) { return build(env, settings) }
}
