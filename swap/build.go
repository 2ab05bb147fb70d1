package swap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// commonKeys are the keys that a processor of any kind may have in a config file. The one other key
// that it has names its kind.
var commonKeys = []string{"name", "subjects", "on_error", "timeout"}

// rolloutKeys are like commonKeys, but a program may have registered a kind under one of their names.
var rolloutKeys = []string{"when", "mode", "on_drop"}

// droppingKinds are the built-in kinds that can drop a message.
var droppingKinds = []string{"filter", "kv", "request"}

// Build returns a chain of the file's processors that shares nothing with the running chain. The
// caller must Unref it.
func (m *Manager) Build(file *conf.File) (*Chain, error) {
	return m.builder.build(file, nil)
}

// Identity returns what tells files and processors apart, given the kinds that the program has registered.
func (m *Manager) Identity() conf.Identity { return m.builder.identity() }

// Check reports whether a file could be applied. It builds the processors that are not running
// already, asks each whether it has what it needs, and closes them again.
func (m *Manager) Check(ctx context.Context, file *conf.File) error {
	running := m.registry.Acquire(private.Key{})
	defer running.Unref()
	built, err := m.builder.build(file, running)
	if err != nil {
		return err
	}
	defer built.Unref()

	for i, s := range built.steps {
		processor, canCheck := s.processor.(checker)
		if !canCheck || s.origin == userCode || slices.Contains(running.fileSteps(), s) {
			continue
		}
		if err := processor.Check(ctx); err != nil {
			return file.Locate(s.name, file.Processors[i].Errorf("%v", err))
		}
	}
	return nil
}

// builder builds chains from config files. It is safe for concurrent use.
type builder struct {
	// registry has the kinds that the program has registered.
	registry *Registry
	builtins map[string]Builtin
	// prefix is what publishers put in front of a target subject.
	prefix string
	closer *closer
}

// build returns a chain of the file's processors, without the program's steps. It reuses each step
// of the running chain whose configuration has not changed. The running chain may be nil.
func (b *builder) build(file *conf.File, running *Chain) (*Chain, error) {
	identity := b.identity()
	var steps []*step
	for _, definition := range file.Processors {
		s, err := b.reuseOrBuildStep(definition, identity.Of(definition), running)
		if err != nil {
			// Close the processors that were built before the mistake.
			newChain(0, "", nil, steps).Unref()
			if _, hasLine := errors.AsType[*conf.Error](err); !hasLine {
				err = definition.Errorf("%v", err)
			}
			return nil, file.Locate(definition.Name, err)
		}
		steps = append(steps, s)
	}
	return newChain(0, identity.Digest(file), nil, steps), nil
}

func (b *builder) identity() conf.Identity {
	return conf.Identity{OwnBodyKind: b.registry.registeredKinds()["body"] != nil}
}

func (b *builder) reuseOrBuildStep(definition conf.Processor, config string, running *Chain) (*step, error) {
	for _, s := range running.fileSteps() {
		if s.config == config {
			return s, nil
		}
	}
	s, err := b.buildStep(definition)
	if err != nil {
		return nil, err
	}
	s.config = config
	b.closer.closeWhenUnused(s)
	return s, nil
}

func (b *builder) buildStep(definition conf.Processor) (*step, error) {
	factories := b.registry.registeredKinds()
	kinds := b.kindNames(factories)
	fields, err := definition.Fields(slices.Concat(commonKeys, rolloutKeys, kinds)...)
	if err != nil {
		return nil, err
	}
	if definition.Name == "" {
		return nil, definition.Errorf("a processor has no name; add one, as in name: paid")
	}
	settings, err := findKind(definition, kinds)
	if err != nil {
		return nil, err
	}
	spec, err := b.readCommonKeys(definition.Name, fields)
	if err != nil {
		return nil, err
	}

	if err := checkNoneIsEmpty(definition, settings); err != nil {
		return nil, err
	}
	kind := conf.Normal(settings.Key)
	delete(fields, kind) // It may be the name of one of the rolloutKeys.
	when, err := b.readRolloutKeys(fields, &spec)
	if err != nil {
		return nil, err
	}

	origin := userCode
	if factory := factories[kind]; factory != nil {
		spec.Processor, err = callFactory(factory, Settings{settings})
	} else {
		origin = b.builtins[kind].origin
		err = b.builtins[kind].complete(&spec, settings, fields)
	}
	if err != nil {
		return nil, err
	}
	s := newStep(spec, origin)
	s.when = when
	return s, nil
}

// complete gives a Step of a built-in kind its Processor, and refuses the keys that mean nothing for the kind.
func (b Builtin) complete(spec *Step, settings conf.Value, fields map[string]conf.Value) (err error) {
	if b.origin == networkBuiltin {
		spec.OnError = cmp.Or(spec.OnError, Retry)
	} else if spec.Timeout > 0 {
		return fields["timeout"].Errorf("a %s processor never waits, so it takes no timeout; leave it out", settings.Key)
	}
	if spec.DeadLetterDrops && !slices.Contains(droppingKinds, conf.Normal(settings.Key)) {
		return fields["on_drop"].Errorf("a %s processor never drops a message; leave it out", settings.Key)
	}
	spec.Processor, err = b.build(settings)
	return err
}

// checkNoneIsEmpty refuses one of the rolloutKeys that has no value, as a template leaves it when a variable is not
// set. Each default would apply the processor in full.
func checkNoneIsEmpty(definition conf.Processor, kind conf.Value) error {
	pairs, err := definition.Pairs()
	for _, pair := range pairs {
		if !pair.Given() && pair.Key != kind.Key && slices.Contains(rolloutKeys, conf.Normal(pair.Key)) {
			return pair.Errorf("it has no value; give one, or leave the key out")
		}
	}
	return err
}

// readRolloutKeys sets a Step's mode and what becomes of its drops. It returns its condition, or nil.
func (b *builder) readRolloutKeys(fields map[string]conf.Value, spec *Step) (when *step, _ error) {
	mode, err := fields["mode"].Choice("enforce", "shadow")
	if err != nil {
		return nil, err
	}
	spec.Shadow = mode == "shadow"
	onDrop, err := fields["on_drop"].Choice("discard", "dead")
	if err != nil {
		return nil, err
	}
	spec.DeadLetterDrops = onDrop == "dead"
	if !fields["when"].Given() {
		return nil, nil
	}
	// A filter is just a condition, and keeps the messages for which it is true.
	condition, err := b.builtins["filter"].build(fields["when"])
	if err != nil {
		return nil, err
	}
	return newStep(Step{Processor: condition}, localBuiltin), nil
}

// kindNames returns the names of the registered and the built-in kinds, sorted.
func (b *builder) kindNames(factories map[string]Factory) []string {
	kinds := slices.Collect(maps.Keys(factories))
	kinds = slices.AppendSeq(kinds, maps.Keys(b.builtins))
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

// findKind returns the settings of a processor's kind. Their Key is the name of the kind.
func findKind(definition conf.Processor, kinds []string) (conf.Value, error) {
	pairs, err := definition.Pairs()
	if err != nil {
		return conf.Value{}, err
	}
	var found []conf.Value
	for _, pair := range pairs {
		if slices.Contains(kinds, conf.Normal(pair.Key)) {
			found = append(found, pair)
		}
	}
	switch len(found) {
	case 0:
		return conf.Value{}, definition.Errorf("it has no kind; add one of %s", strings.Join(kinds, ", "))
	case 1:
		return found[0], nil
	default:
		return conf.Value{}, found[1].Errorf(
			"it is a second kind, after %s; begin another processor for it, with - name:", found[0].Key)
	}
}

// readCommonKeys returns a Step that has everything but its Processor.
func (b *builder) readCommonKeys(name string, fields map[string]conf.Value) (Step, error) {
	subjects, err := b.readSubjects(fields["subjects"])
	if err != nil {
		return Step{}, err
	}
	onError, err := fields["on_error"].Choice(string(Retry), string(Dead), string(Pass))
	if err != nil {
		return Step{}, err
	}
	timeout, err := fields["timeout"].Duration(maxTimeout)
	if err != nil {
		return Step{}, err
	}
	return Step{Name: name, Subjects: subjects, OnError: OnError(onError), Timeout: timeout}, nil
}

func (b *builder) readSubjects(list conf.Value) ([]string, error) {
	words, err := list.Words()
	if err != nil {
		return nil, err
	}
	if list.Given() && len(words) == 0 {
		return nil, list.Errorf("the list is empty; leave it out to mean all subjects")
	}
	var subjects []string
	for _, word := range words {
		subject := word.String()
		if !names.IsPattern(subject) {
			return nil, word.Errorf("not a subject pattern; write one like orders.>")
		}
		if strings.HasPrefix(subject, b.prefix+".") {
			return nil, word.Errorf("it would never match; leave out the prefix")
		}
		subjects = append(subjects, subject)
	}
	return subjects, nil
}

// callFactory calls a program's factory, and returns a panic or a nil processor as an error.
func callFactory(factory Factory, settings Settings) (processor Processor, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("its factory panicked: %v", cause)
		}
	}()
	processor, err = factory(settings)
	if processor == nil && err == nil {
		return nil, errors.New("its factory returned neither a processor nor an error")
	}
	return processor, err
}
