package expression

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

func (r *run) decodedBody([]any) (_ any, err error) {
	if !r.decoded {
		r.body, err = decodeJSON(r.msg.Body, "the body")
		r.decoded = true
	}
	return r.body, err
}

func decodeJSON(data []byte, what string) (value any, _ error) {
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\uFEFF")))
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if decoder.Decode(&value) != nil || decoder.InputOffset() != int64(len(data)) {
		return nil, fmt.Errorf("%s is not JSON: %s", what, problem.Quote(string(data[:min(len(data), 40)])))
	}
	return withNumbers(value), nil
}

// withNumbers keeps whole numbers whole, so that a long ID loses no digit.
func withNumbers(value any) any {
	switch v := value.(type) {
	case json.Number:
		if whole, err := strconv.Atoi(string(v)); err == nil {
			return whole
		}
		fraction, _ := v.Float64() // infinite, if it is out of range
		return fraction
	case map[string]any:
		for key, item := range v {
			if _, isText := item.(string); !isText {
				v[key] = withNumbers(item)
			}
		}
	case []any:
		for i := range v {
			v[i] = withNumbers(v[i])
		}
	}
	return value
}

// field takes what to look in, the key or the index, whether it may be missing, and the text of the first.
func (r *run) field(arguments []any) (any, error) {
	key, _ := arguments[1].(string)
	index, isIndex := arguments[1].(int)
	within := func(length int) bool {
		if index < 0 {
			index += length
		}
		return isIndex && index >= 0 && index < length
	}
	switch from := arguments[0].(type) {
	case map[string]any:
		if value, found := from[key]; found && !isIndex {
			return value, nil
		}
	case []any:
		if within(len(from)) {
			return from[index], nil
		}
	case []string:
		if within(len(from)) {
			return from[index], nil
		}
	}
	if arguments[2] == true {
		return nil, nil
	}
	name, _ := textOf(arguments[1])
	return nil, fmt.Errorf("%s has no %s; if it may be missing, add ?? and a default after it", arguments[3], problem.Quote(name))
}

// header gives "" for one that is missing, unless a default follows.
func (r *run) header(arguments []any) (any, error) {
	value, found, err := r.findHeader(arguments[0])
	if !found && arguments[1] == true {
		return nil, err
	}
	return value, err
}

func (r *run) hasHeader(arguments []any) (any, error) {
	_, found, err := r.findHeader(arguments[0])
	return found, err
}

func (r *run) findHeader(key any) (value string, found bool, _ error) {
	name, err := textOf(key)
	if values := r.msg.Header[name]; len(values) > 0 {
		return values[0], true, err
	}
	spelling := ""
	for other, values := range r.msg.Header {
		// The least, so that the order of a map decides nothing.
		if strings.EqualFold(other, name) && len(values) > 0 && (!found || other < spelling) {
			spelling, value, found = other, values[0], true
		}
	}
	return value, found, err
}
