package builtin

import (
	"context"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/expression"
	"github.com/nats-delayer/delayer/internal/processor"
)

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
