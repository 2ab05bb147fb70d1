package sidecar

import (
	"context"
	"errors"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/jetstream"
)

// limitsInterval is how often streams whose limits do not match MaxBytes are looked at again.
const limitsInterval = 2 * time.Second

// setLimits gives the streams that exist their shares of MaxBytes. A difference that is left is a problem, but
// does not keep the instance from working.
func (in *instance) setLimits(ctx context.Context) error {
	layout := in.config.layout(in.names)
	err := jetstream.SetLimits(ctx, in.js, layout, jetstream.AllSpecs(layout, in.conn.MaxPayload()), in.logger)
	return in.noteLimits(err)
}

// watchLimits ends the problem with the limits once an operator has fixed it.
func (in *instance) watchLimits(ctx context.Context) {
	layout := in.config.layout(in.names)
	specs := jetstream.AllSpecs(layout, in.conn.MaxPayload())
	for in.otherLimits.Text() != "" && wait.Sleep(ctx, limitsInterval) {
		_ = in.noteLimits(jetstream.CheckLimits(ctx, in.js, layout, specs)) // The next check tries again.
	}
}

// noteLimits takes the result of comparing the limits. It returns the error if they could not be compared.
func (in *instance) noteLimits(result error) error {
	if result == nil {
		in.otherLimits.Clear()
	}
	if !errors.Is(result, streams.ErrOtherLimits) {
		return result
	}
	if previous := in.otherLimits.Set(result.Error()); previous == "" {
		in.logger.Warn("--max-bytes is not in force", "reason", result)
	}
	return nil
}
