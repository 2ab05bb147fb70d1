package swap

import (
	"context"

	"github.com/nats-delayer/delayer/internal/processing"
)

// Touches is AppliesTo.
//
//go:fix inline
func (c *Chain) Touches(subject string) bool { return c.AppliesTo(subject) }

// Retain is Ref.
//
//go:fix inline
func (c *Chain) Retain() { c.Ref() }

// Release is Unref.
//
//go:fix inline
func (c *Chain) Release() { c.Unref() }

// Run is Process.
//
//go:fix inline
func (c *Chain) Run(ctx context.Context, msg *Message, rules processing.Rules) processing.Outcome {
	return c.Process(ctx, msg, rules)
}

// Holding is WhyNotReady.
//
//go:fix inline
func (m *Manager) Holding() string { return m.WhyNotReady() }
