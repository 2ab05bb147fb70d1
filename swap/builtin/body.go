package builtin

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/swap/internal/expression"
)

const (
	// maxBodyFields limits the fields that one processor names. Each costs a pass over the body.
	maxBodyFields = 64
	// maxBodyBytes stands in for the server's max_payload when there is no server. No server allows more.
	maxBodyBytes = 64 << 20
)

// bodyProcessor removes, sets and computes fields of a JSON body. It leaves every other byte as it is.
type bodyProcessor struct {
	env   processing.Env
	edits []bodyEdit
}

// bodyEdit is a change to one field. If it has neither value nor compute, it removes the field.
type bodyEdit struct {
	path fieldPath
	// value is JSON.
	value   []byte
	compute *expression.Program
}

func newBody(env processing.Env, settings conf.Value) (swap.Processor, error) {
	edits, err := readEdits(settings)
	if err != nil {
		return nil, err
	}
	count := edits.count()
	if count == 0 {
		return nil, settings.Errorf("give set, remove or compute, as in set: {region: eu}")
	}
	if count > maxBodyFields {
		return nil, settings.Errorf("it names %d fields; use at most %d in one processor", count, maxBodyFields)
	}

	p := &bodyProcessor{env: env}
	for _, word := range edits.remove {
		if err := p.add(word.String(), word.Line, bodyEdit{}); err != nil {
			return nil, err
		}
	}
	if _, err := edits.wholeSet.JSON(); err != nil {
		return nil, err // This also checks the keys.
	}
	for _, pair := range edits.set {
		value, err := pair.JSON()
		if err != nil {
			return nil, err
		}
		if err := p.add(pair.Key, pair.Line, bodyEdit{value: value}); err != nil {
			return nil, err
		}
	}
	for _, pair := range edits.compute {
		program, err := compile(pair, expression.Value)
		if err != nil {
			return nil, err
		}
		if err := p.add(pair.Key, pair.Line, bodyEdit{compute: program}); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// add adds an edit of the field that the given line of the file names. It refuses a field that overlaps
// with an earlier one, so that the order of the edits cannot matter.
func (p *bodyProcessor) add(field string, line int, edit bodyEdit) error {
	path, err := parseFieldPath(field)
	if err != nil {
		return &conf.Error{Line: line, Text: err.Error()}
	}
	for _, earlier := range p.edits {
		if earlier.path.overlaps(path) {
			text := fmt.Sprintf("field %s is changed twice, also as %s; keep one, or use two processors", path, earlier.path)
			return &conf.Error{Line: line, Text: text}
		}
	}
	edit.path = path
	p.edits = append(p.edits, edit)
	return nil
}

// Process changes the message only at the end. So each expression sees the message as it arrived, and a
// failure changes nothing.
func (p *bodyProcessor) Process(_ context.Context, msg *swap.Message) (bool, error) {
	if err := expression.CheckBody(msg.Body); err != nil {
		return false, err
	}
	before, object, after := cutPadding(msg.Body)
	if !strings.HasPrefix(object, "{") {
		return false, fmt.Errorf("the body is %s, and not a JSON object", describeJSON(object))
	}

	limit := p.sizeLimit()
	for _, edit := range p.edits {
		var err error
		object, err = edit.apply(object, msg, limit)
		isTooLarge := errors.Is(err, expression.ErrOverLimit) || !edit.removes() && len(object) > limit
		if isTooLarge {
			return false, fmt.Errorf("field %s: with it the body has over %d bytes, which is more than the server's "+
				"max_payload; write less", edit.path, limit)
		}
		if err != nil {
			return false, fmt.Errorf("field %s: %w", edit.path, err)
		}
	}
	msg.Body = slices.Concat(before, []byte(object), after)
	return true, nil
}

func (p *bodyProcessor) sizeLimit() int {
	if p.env.JetStream == nil {
		return maxBodyBytes
	}
	return cmp.Or(int(p.env.JetStream.Conn().MaxPayload()), maxBodyBytes)
}

// cutPadding splits a body into its JSON value, and the space and byte order mark around that.
func cutPadding(body []byte) (before []byte, value string, after []byte) {
	isPadding := func(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' }
	start := len(body) - len(bytes.TrimLeftFunc(body, isPadding))
	end := len(bytes.TrimRightFunc(body, isPadding))
	return body[:start], string(body[start:end]), body[end:]
}

func (e bodyEdit) removes() bool { return e.value == nil && e.compute == nil }

// apply returns a JSON object with the edit made.
func (e bodyEdit) apply(object string, msg *swap.Message, limit int) (string, error) {
	if e.removes() {
		return e.path.remove(object)
	}
	if e.compute == nil {
		return e.path.set(object, e.value)
	}
	value, err := e.compute.JSON(msg, limit)
	if err != nil {
		return "", err
	}
	return e.path.set(object, value)
}
