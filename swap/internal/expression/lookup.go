package expression

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"unicode"

	"github.com/nats-io/nats.go"
)

// decodedBody implements $body(), which returns the message's body as JSON.
func (e *evaluation) decodedBody([]any) (any, error) {
	if e.bodyDecoded {
		return e.body, nil
	}
	body, err := decodeJSON(e.msg.Body, "the body")
	if err != nil {
		return nil, err
	}
	e.body = body
	e.bodyDecoded = true
	return body, nil
}

// decodeJSON decodes data that holds exactly one JSON value. The error calls the data by the given
// name.
func decodeJSON(data []byte, name string) (any, error) {
	data = bytes.TrimRightFunc(data, unicode.IsSpace)
	size := len(data)
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\uFEFF")))
	skipped := int64(size - len(data))
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var value any
	err := decoder.Decode(&value)
	// The decoder's own errors quote a character.
	mistake, isMistake := errors.AsType[*json.SyntaxError](err)
	switch {
	case len(data) == 0:
		return nil, failuref("%s is not JSON: it is empty", name)
	case isMistake:
		return nil, failuref("%s is not JSON: it has a mistake at byte %d", name, skipped+mistake.Offset)
	case err != nil:
		return nil, failuref("%s is not JSON: it ends too early, at byte %d", name, size)
	case decoder.InputOffset() != int64(len(data)):
		return nil, failuref("%s is not JSON: it goes on after the value that ends at byte %d",
			name, skipped+decoder.InputOffset())
	}
	return convertNumbers(value), nil
}

// convertNumbers replaces each json.Number with its value.
func convertNumbers(value any) any {
	switch v := value.(type) {
	case json.Number:
		return parseNumber(string(v))
	case map[string]any:
		for key, item := range v {
			// Text stays as it is, so the write to the map can be saved.
			if _, isText := item.(string); !isText {
				v[key] = convertNumbers(item)
			}
		}
	case []any:
		for i := range v {
			v[i] = convertNumbers(v[i])
		}
	}
	return value
}

// field implements $field(container, key, optional, missing), which looks up a field of an object or an
// item of a list. A missing field is nil if it is optional, and otherwise an error. The last
// argument names the field for that error, as the expression wrote it.
func (e *evaluation) field(arguments []any) (any, error) {
	container, key, missing := arguments[0], arguments[1], arguments[3]
	optional, _ := arguments[2].(bool)
	if value, found := lookUp(container, key); found {
		return value, nil
	}
	if optional {
		return nil, nil
	}
	return nil, failuref("%s; if it may be missing, add ?? and a default after it", missing)
}

func lookUp(container, key any) (value any, found bool) {
	index, isIndex := key.(int)
	if !isIndex {
		object, _ := container.(map[string]any)
		name, _ := key.(string)
		value, found = object[name]
		return value, found
	}
	switch list := container.(type) {
	case []any:
		return itemAt(list, index)
	case []string:
		return itemAt(list, index)
	}
	return nil, false
}

// itemAt returns an item of a list. A negative index counts from the end.
func itemAt[T any](list []T, index int) (value any, found bool) {
	if index < 0 {
		index += len(list)
	}
	if index < 0 || index >= len(list) {
		return nil, false
	}
	return list[index], true
}

// header implements $header(name, optional). A missing header is "", unless it is optional. Then it
// is nil, so that the default after ?? is used.
func (e *evaluation) header(arguments []any) (any, error) {
	name, err := toText(arguments[0])
	if err != nil {
		return nil, err
	}
	optional, _ := arguments[1].(bool)
	value, found := findHeader(e.msg.Header, name)
	if !found && optional {
		return nil, nil
	}
	return value, nil
}

// hasHeader implements $hasHeader(name).
func (e *evaluation) hasHeader(arguments []any) (any, error) {
	name, err := toText(arguments[0])
	if err != nil {
		return nil, err
	}
	_, found := findHeader(e.msg.Header, name)
	return found, nil
}

// findHeader returns the first value of a header, whose name may be in any letter case. The exact
// spelling wins. Among other spellings, the first in sort order wins, so that the result does not
// depend on the order of the map.
func findHeader(headers nats.Header, name string) (value string, found bool) {
	if values := headers[name]; len(values) > 0 {
		return values[0], true
	}
	best := ""
	for spelling, values := range headers {
		if len(values) == 0 || !strings.EqualFold(spelling, name) {
			continue
		}
		if !found || spelling < best {
			best = spelling
			value = values[0]
			found = true
		}
	}
	return value, found
}
