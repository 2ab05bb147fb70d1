package swap

import (
	"context"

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
// context ends, and have the method Concurrency() int. They are called for several messages of a
// subject at once, and their failures are retried by default. It is for the sidecar and is not part
// of the public API.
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

// networkProcessor is what every processor of a NetworkBuiltin must be.
type networkProcessor interface {
	// Concurrency returns the most calls that may be under way at once.
	Concurrency() int
}

// requestSender is a networkProcessor whose requests should be sent in the order of their messages.
type requestSender interface {
	// Send does the first part of Process, up to sending the request. The processor that it returns does the rest.
	Send(ctx context.Context, msg *Message) Processor
}
