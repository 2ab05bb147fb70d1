package builtin

import "github.com/nats-delayer/delayer/internal/processing"

// Env is processing.Env.
//
//go:fix inline
type Env = processing.Env
