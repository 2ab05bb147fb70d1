package builtin

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/expression"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/swap"
)

type headers struct {
	// replaced are all the names that it removes, sets or computes.
	replaced []string
	writes   []headerWrite
	// named has them in lower case.
	named map[string]bool
}

type headerWrite struct {
	name, value string
	compute     *expression.Program
}

func newHeaders(v conf.Value) (swap.Processor, error) {
	fields, err := v.Fields("set", "remove", "compute")
	if err != nil {
		return nil, err
	}
	remove, removeErr := fields["remove"].Words()
	set, setErr := fields["set"].Pairs()
	compute, computeErr := fields["compute"].Pairs()
	if err := cmp.Or(removeErr, setErr, computeErr); err != nil {
		return nil, err
	}
	h := &headers{named: map[string]bool{}}
	for _, name := range remove {
		err = cmp.Or(err, h.replace(name.String(), name))
	}
	for _, pair := range set {
		write := headerWrite{name: header.Trim(pair.Key)}
		if write.value, setErr = pair.Text(); setErr == nil && checkHeaderValue(write.name, write.value) != nil {
			setErr = pair.Errorf("a header has one line")
		}
		h.writes, err = append(h.writes, write), cmp.Or(err, h.replace(write.name, pair), setErr)
	}
	for _, pair := range compute {
		write := headerWrite{name: header.Trim(pair.Key)}
		write.compute, computeErr = compile(pair, expression.Text)
		h.writes, err = append(h.writes, write), cmp.Or(err, h.replace(write.name, pair), computeErr)
	}
	if len(remove)+len(h.writes) == 0 {
		return nil, v.Errorf("give set, remove or compute, as in set: {Region: eu}")
	}
	return h, err
}

func (h *headers) replace(name string, at conf.Value) error {
	if err := checkHeaderName(name); err != nil {
		return &conf.Error{Line: at.Line, Text: err.Error()}
	}
	if h.named[strings.ToLower(name)] {
		return &conf.Error{Line: at.Line, Text: fmt.Sprintf("header %s is named twice; keep one", problem.Clip(name, 80))}
	}
	h.replaced, h.named[strings.ToLower(name)] = append(h.replaced, name), true
	return nil
}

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
		return fmt.Errorf("the value %s for header %s has a line break", problem.Quote(value), name)
	}
	return nil
}

// Process computes every value from the message as it came.
func (h *headers) Process(_ context.Context, msg *swap.Message) (_ bool, err error) {
	values := make([]string, len(h.writes))
	for i, write := range h.writes {
		if values[i] = write.value; write.compute == nil {
			continue
		}
		if values[i], err = write.compute.Text(msg); err != nil {
			return false, fmt.Errorf("header %s: %w", write.name, err)
		}
		if err := checkHeaderValue(write.name, values[i]); err != nil {
			return false, err
		}
	}
	header.Remove(msg.Header, h.replaced...)
	for i, write := range h.writes {
		msg.Header[write.name] = values[i : i+1 : i+1]
	}
	return true, nil
}
