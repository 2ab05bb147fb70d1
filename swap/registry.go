package swap

import (
	"context"
	"io"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/processor"
)

// Registry holds the running chain of one sidecar: the steps that its program gives, and after them
// those of the stored version. Its zero value has none.
type Registry processor.Registry

// Swap replaces the program's steps, all at once. A batch that has started finishes with the chain
// that it read. After an error the running chain stays. The processors remain the program's to close.
func (r *Registry) Swap(steps ...Step) error {
	given := make([]processor.Step, len(steps))
	for i, s := range steps {
		given[i] = processor.Step{Name: s.Name, Processor: adapt(s.Processor), Subjects: s.Subjects, OnError: processor.OnError(s.OnError), Timeout: s.Timeout}
	}
	return (*processor.Registry)(r).Swap(given...)
}

// Register lets a file name a kind of the program's own. Register it on every instance, before Run.
func (r *Registry) Register(kind string, factory Factory) error {
	var adapted processor.Factory
	if factory != nil {
		adapted = func(settings conf.Value) (processor.Processor, error) {
			p, err := factory(Settings{settings})
			return adapt(p), err
		}
	}
	return (*processor.Registry)(r).Register(kind, adapted)
}

// adapt keeps nil as nil, for the registry to refuse, and a Closer as one.
func adapt(p Processor) processor.Processor {
	if p == nil {
		return nil
	}
	adapted := processor.Func(func(ctx context.Context, msg *processor.Message) (bool, error) {
		return p.Process(ctx, (*Message)(msg))
	})
	if closer, closes := p.(io.Closer); closes {
		return struct {
			processor.Func
			io.Closer
		}{adapted, closer}
	}
	return adapted
}
