package builtin

import (
	"context"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/expression"
	"github.com/nats-delayer/delayer/swap"
)

func newFilter(v conf.Value) (swap.Processor, error) {
	keep, err := compile(v, expression.Truth)
	return swap.ProcessorFunc(func(_ context.Context, msg *swap.Message) (bool, error) {
		return keep.Truth(msg, expression.Entry{})
	}), err
}
