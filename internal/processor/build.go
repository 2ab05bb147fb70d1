package processor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// Builtin is a kind that comes with the sidecar. Its processors change a message only when they succeed.
type Builtin struct {
	Build Factory
	// Waits is set if it asks over the network. It then heeds its context, and is retried by default.
	Waits bool
}

// checker is a processor that can tell beforehand that what it needs is not there.
type checker interface {
	Check(ctx context.Context) error
}

// build makes a chain of a file alone. It takes from the running one each step that has not changed.
func (m *Manager) build(file *conf.File, running *Chain) (*Chain, error) {
	var steps []*step
	for _, entry := range file.Entries {
		s, err := m.stepOf(entry, running)
		if err != nil {
			newChain(0, "", nil, steps).Release()
			if mistake := (*conf.Error)(nil); !errors.As(err, &mistake) {
				err = entry.Errorf("%v", err)
			}
			return nil, file.Locate(entry.Name, err)
		}
		steps = append(steps, s)
	}
	return newChain(0, file.Digest(), nil, steps), nil
}

func (m *Manager) stepOf(entry conf.Entry, running *Chain) (*step, error) {
	canonical := entry.Canonical()
	if running != nil {
		if i := slices.IndexFunc(running.steps, func(s *step) bool { return s.canonical == canonical }); i >= 0 {
			return running.steps[i], nil
		}
	}
	own := m.config.Registry.registered()
	kinds := slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(own)), maps.Keys(m.config.Builtins)))))
	fields, err := entry.Fields(slices.Concat(commonKeys, kinds)...)
	if err != nil {
		return nil, err
	}
	pairs, _ := entry.Pairs() // Fields has checked it
	pairs = slices.DeleteFunc(slices.Clone(pairs), func(v conf.Value) bool { return slices.Contains(commonKeys, conf.Normal(v.Key)) })
	switch {
	case entry.Name == "":
		return nil, entry.Errorf("a processor has no name; add one, as in name: paid")
	case len(pairs) == 0:
		return nil, entry.Errorf("it has no kind; add one of %s", strings.Join(kinds, ", "))
	case len(pairs) > 1:
		return nil, pairs[1].Errorf("it is a second kind, after %s; begin another processor for it, with - name:", pairs[0].Key)
	}
	spec, err := m.commonOf(entry.Name, fields)
	if err != nil {
		return nil, err
	}

	trust, builtin := foreign, m.config.Builtins[conf.Normal(pairs[0].Key)]
	switch factory := own[conf.Normal(pairs[0].Key)]; {
	case factory != nil:
		spec.Processor, err = callFactory(factory, pairs[0])
	case builtin.Waits:
		trust, spec.OnError = waiting, cmp.Or(spec.OnError, Retry)
		spec.Processor, err = builtin.Build(pairs[0])
	case spec.Timeout > 0:
		err = fields["timeout"].Errorf("a %s waits for nothing; leave it out", pairs[0].Key)
	default:
		trust = computing
		spec.Processor, err = builtin.Build(pairs[0])
	}
	if err != nil {
		return nil, err
	}
	s := newStep(spec, trust)
	s.canonical, s.closed = canonical, m.closerOf(s)
	return s, nil
}

func (m *Manager) commonOf(name string, fields map[string]conf.Value) (spec Step, _ error) {
	subjects, err := fields["subjects"].Words()
	if err == nil && fields["subjects"].Given() && len(subjects) == 0 {
		err = fields["subjects"].Errorf("the list is empty; leave it out to mean all subjects")
	}
	for _, subject := range subjects {
		if spec.Subjects = append(spec.Subjects, subject.String()); !names.IsPattern(subject.String()) {
			return spec, subject.Errorf("not a subject pattern; write one like orders.>")
		}
		if strings.HasPrefix(subject.String(), m.config.Prefix+".") {
			return spec, subject.Errorf("it would never match; leave out the prefix")
		}
	}
	onError, choiceErr := fields["on_error"].Choice(string(Retry), string(Dead), string(Pass))
	timeout, timeoutErr := fields["timeout"].Duration(maxTimeout)
	spec.Name, spec.OnError, spec.Timeout = name, OnError(onError), timeout
	return spec, cmp.Or(err, choiceErr, timeoutErr)
}

func callFactory(factory Factory, settings conf.Value) (p Processor, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("its factory panicked: %v", cause)
		}
	}()
	if p, err = factory(settings); p == nil && err == nil {
		err = errors.New("its factory gave no processor")
	}
	return p, err
}

// closerOf closes on a goroutine of its own, so that a slow Close holds up no batch and no swap.
func (m *Manager) closerOf(s *step) func() {
	closer, closes := s.Processor.(io.Closer)
	if !closes {
		return nil
	}
	m.open.Add(1)
	return func() {
		go func() {
			defer m.noteClosed()
			defer func() {
				if cause := recover(); cause != nil {
					m.config.Logger.Error("a processor panicked as it was closed", "processor", s.Name, "panic", cause)
				}
			}()
			if err := closer.Close(); err != nil {
				m.config.Logger.Warn("a processor did not close cleanly", "processor", s.Name, "error", err)
			}
		}()
	}
}

// Build makes a chain that shares nothing with the running one, for a dry run. Release it after.
func (m *Manager) Build(file *conf.File) (*Chain, error) { return m.build(file, nil) }

// Check builds what is new in a file, asks it whether it could work, and closes it again.
func (m *Manager) Check(ctx context.Context, file *conf.File) error {
	running := m.config.Registry.Acquire()
	defer running.Release()
	c, err := m.build(file, running)
	if err != nil {
		return err
	}
	defer c.Release()
	for i, s := range c.steps {
		if needy, checks := s.Processor.(checker); checks && s.trust != foreign && (running == nil || !slices.Contains(running.steps, s)) {
			if err := needy.Check(ctx); err != nil {
				return file.Locate(s.Name, file.Entries[i].Errorf("%v", err))
			}
		}
	}
	return nil
}
