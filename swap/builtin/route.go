package builtin

import (
	"context"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/expression"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/swap"
)

func newRoute(env processing.Env, v conf.Value) (swap.Processor, error) {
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
	return swap.ProcessorFunc(func(_ context.Context, msg *swap.Message) (_ bool, err error) {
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
