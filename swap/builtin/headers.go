package builtin

import (
	"context"
	"fmt"
	"strings"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/swap/internal/expression"
)

// headersProcessor removes, sets and computes headers.
type headersProcessor struct {
	// removed has every name that the settings mention. A header that is set or computed is removed
	// first, because the message may have it in another letter case.
	removed []string
	writes  []headerWrite
}

// headerWrite is a header to add. Its value comes from compute if that is set.
type headerWrite struct {
	name    string
	value   string
	compute *expression.Program
}

func newHeaders(settings conf.Value) (swap.Processor, error) {
	edits, err := readEdits(settings)
	if err != nil {
		return nil, err
	}
	if edits.count() == 0 {
		return nil, settings.Errorf("give set, remove or compute, as in set: {Region: eu}")
	}

	mentioned := headerNames{seen: map[string]bool{}}
	var writes []headerWrite
	for _, word := range edits.remove {
		if err := mentioned.add(word.String(), word.Line); err != nil {
			return nil, err
		}
	}
	for _, pair := range edits.set {
		name := header.Trim(pair.Key)
		if err := mentioned.add(name, pair.Line); err != nil {
			return nil, err
		}
		value, err := pair.Text()
		if err != nil {
			return nil, err
		}
		if checkHeaderValue(name, value) != nil {
			return nil, pair.Errorf("a header cannot have a line break; write the value on one line")
		}
		writes = append(writes, headerWrite{name: name, value: value})
	}
	for _, pair := range edits.compute {
		name := header.Trim(pair.Key)
		if err := mentioned.add(name, pair.Line); err != nil {
			return nil, err
		}
		program, err := compile(pair, expression.Text)
		if err != nil {
			return nil, err
		}
		writes = append(writes, headerWrite{name: name, compute: program})
	}
	return &headersProcessor{removed: mentioned.names, writes: writes}, nil
}

// Process computes every value before it changes any header. So each expression sees the message as
// it arrived, and a failure changes nothing.
func (p *headersProcessor) Process(_ context.Context, msg *swap.Message) (bool, error) {
	values := make([]string, len(p.writes))
	for i, write := range p.writes {
		value, err := write.valueFor(msg)
		if err != nil {
			return false, err
		}
		values[i] = value
	}
	header.Remove(msg.Header, p.removed...)
	for i, write := range p.writes {
		// The headers share one array. The capacity keeps an append from overwriting the next value.
		msg.Header[write.name] = values[i : i+1 : i+1]
	}
	return true, nil
}

func (w headerWrite) valueFor(msg *swap.Message) (string, error) {
	if w.compute == nil {
		return w.value, nil
	}
	value, err := w.compute.Text(msg)
	if err != nil {
		return "", fmt.Errorf("header %s: %w", w.name, err)
	}
	return value, checkHeaderValue(w.name, value)
}

// headerNames collects the header names in one processor's settings.
type headerNames struct {
	names []string
	// seen has the names in lower case.
	seen map[string]bool
}

// add adds a name from the given line of the file. It refuses a name that a processor may not change,
// or that was added before in any letter case.
func (h *headerNames) add(name string, line int) error {
	if err := checkHeaderName(name); err != nil {
		return &conf.Error{Line: line, Text: err.Error()}
	}
	lower := strings.ToLower(name)
	if h.seen[lower] {
		return &conf.Error{Line: line, Text: fmt.Sprintf("header %s is named twice; keep one", problem.Clip(name, 80))}
	}
	h.seen[lower] = true
	h.names = append(h.names, name)
	return nil
}

// checkHeaderName returns an error unless a processor may change the header.
func checkHeaderName(name string) error {
	switch {
	case !header.IsPublishable(name) || strings.Contains(name, "*"):
		return fmt.Errorf("header %s: use letters, digits, - and _ in a name, and no pattern", problem.Quote(name))
	case !header.IsUsers(name):
		return fmt.Errorf("header %s is delayer's or the server's own; choose another name", problem.Quote(name))
	}
	return nil
}

func checkHeaderValue(name, value string) error {
	if strings.ContainsAny(value, "\r\n") {
		return fmt.Errorf("the value for header %s has a line break", name)
	}
	return nil
}
