package builtin

import (
	"context"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/swap/internal/expression"
)

// routeProcessor changes a message's subject. Exactly one of its fields is set.
type routeProcessor struct {
	to      string
	compute *expression.Program
}

func newRoute(env processing.Env, settings conf.Value) (swap.Processor, error) {
	fields, err := settings.Fields("to", "compute")
	if err != nil {
		return nil, err
	}
	if fields["to"].Given() == fields["compute"].Given() {
		return nil, settings.Errorf("give either to, a subject, or compute, an expression")
	}

	// A computed subject is checked by the chain, for each message.
	if fields["compute"].Given() {
		compute, err := compile(fields["compute"], expression.Text)
		if err != nil {
			return nil, err
		}
		return &routeProcessor{compute: compute}, nil
	}

	to, err := fields["to"].Text()
	if err != nil {
		return nil, err
	}
	if refusal := env.CheckAllowed(to); refusal != nil {
		return nil, &conf.Error{Line: fields["to"].Line, Text: refusal.Text}
	}
	return &routeProcessor{to: to}, nil
}

// Computes tells the chain that errors must not show the subject, which may be made from a body.
func (p *routeProcessor) Computes() bool { return p.compute != nil }

func (p *routeProcessor) Process(_ context.Context, msg *swap.Message) (bool, error) {
	subject, err := textOr(p.compute, msg, p.to)
	if err != nil {
		return false, err
	}
	msg.Subject = subject
	return true, nil
}
