package builtin

import (
	"context"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/swap/internal/expression"
)

// filterProcessor keeps the messages for which an expression is true.
type filterProcessor struct {
	keep *expression.Program
}

func newFilter(settings conf.Value) (swap.Processor, error) {
	keep, err := compile(settings, expression.Bool)
	if err != nil {
		return nil, err
	}
	return &filterProcessor{keep: keep}, nil
}

func (p *filterProcessor) Process(_ context.Context, msg *swap.Message) (bool, error) {
	return p.keep.Bool(msg)
}
