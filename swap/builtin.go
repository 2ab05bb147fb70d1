package swap

import (
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/private"
)

// Builtin is a kind of processor that comes with the sidecar. It is for the sidecar and is not part
// of the public API.
//
// A built-in processor is called without a copy of the message, so it must change the message only
// if it succeeds.
type Builtin struct {
	build  func(settings conf.Value) (Processor, error)
	origin origin
}

// LocalBuiltin returns a kind whose processors only compute, and limit their own running time. It
// is for the sidecar and is not part of the public API.
func LocalBuiltin(_ private.Key, build func(settings conf.Value) (Processor, error)) Builtin {
	return Builtin{build: build, origin: localBuiltin}
}

// NetworkBuiltin returns a kind whose processors wait for the network. They must return when their
// context ends, and their failures are retried by default. It is for the sidecar and is not part of
// the public API.
func NetworkBuiltin(_ private.Key, build func(settings conf.Value) (Processor, error)) Builtin {
	return Builtin{build: build, origin: networkBuiltin}
}

// checker is a built-in processor that can tell, before a file is applied, that something it needs
// is missing.
type checker interface {
	Check(ctx context.Context) error
}

// router is a built-in processor that sets the subject.
type router interface {
	// Computes reports whether the subject comes from an expression.
	Computes() bool
}

// concurrencyLimited is a built-in processor that allows only so many calls at once. Its step takes
// one slot for each call.
type concurrencyLimited interface {
	Slots() *semaphore.Weighted
}
