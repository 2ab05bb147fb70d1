package builtin

import (
	"context"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/expression"
	"github.com/nats-delayer/delayer/internal/processor"
)

func newFilter(v conf.Value) (processor.Processor, error) {
	keep, err := compile(v, expression.Truth)
	return processor.Func(func(_ context.Context, msg *processor.Message) (bool, error) {
		return keep.Truth(msg, expression.Entry{})
	}), err
}
