// Package builtin has the kinds of processor that come with the sidecar, one kind to a file. It is
// for the sidecar and has no public API. To use these processors, name them in a config file.
//
// The chain does not copy a message for a built-in processor. So each processor changes a message
// only once nothing more can fail, and never writes into the slices of its body or header values.
// Its errors never quote a value that was computed from a message.
package builtin

import (
	"errors"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/swap/internal/expression"
)

var errNoServer = errors.New("it needs a server, and this dry run has none")

// All returns the built-in kinds, by the key that names each kind in a config file. It is for the
// sidecar and is not part of the public API.
func All(env processing.Env) map[string]swap.Builtin {
	route := func(settings conf.Value) (swap.Processor, error) { return newRoute(env, settings) }
	body := func(settings conf.Value) (swap.Processor, error) { return newBody(env, settings) }
	kv := func(settings conf.Value) (swap.Processor, error) { return newKV(env, settings) }
	request := func(settings conf.Value) (swap.Processor, error) { return newRequest(env, settings) }

	key := private.Key{}
	return map[string]swap.Builtin{
		"filter":     swap.LocalBuiltin(key, newFilter),
		"headers":    swap.LocalBuiltin(key, newHeaders),
		"body":       swap.LocalBuiltin(key, body),
		"route":      swap.LocalBuiltin(key, route),
		"partition":  swap.LocalBuiltin(key, newPartition),
		"defer":      swap.LocalBuiltin(key, newDefer),
		"rate_limit": swap.LocalBuiltin(key, newRateLimit),
		"kv":         swap.NetworkBuiltin(key, kv),
		"request":    swap.NetworkBuiltin(key, request),
	}
}

// compile compiles a value of the config file as an expression.
func compile(v conf.Value, kind expression.Kind) (*expression.Program, error) {
	source, err := v.Text()
	if err != nil {
		return nil, v.Errorf("give an expression; if it begins with [ or {, put 'single quotes' around it")
	}
	program, err := expression.Compile(source, kind)
	if err != nil {
		return nil, v.Errorf("%v", err)
	}
	return program, nil
}

// compileOptional is like compile, but returns nil if the file leaves the value out.
func compileOptional(v conf.Value, kind expression.Kind) (*expression.Program, error) {
	if !v.Given() {
		return nil, nil
	}
	return compile(v, kind)
}

// inDryRun returns a value in brackets for the error of a dry run, and otherwise "". Any other error is
// logged and stored, and the value may come from a body.
func inDryRun(msg *swap.Message, value string) string {
	if !msg.DryRun {
		return ""
	}
	return " (" + problem.Quote(value) + ")"
}

// textOr evaluates an optional expression. It returns the fallback if there is no expression.
func textOr(program *expression.Program, msg *swap.Message, fallback string) (string, error) {
	if program == nil {
		return fallback, nil
	}
	return program.Text(msg)
}
