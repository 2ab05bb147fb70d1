package reading

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/big"
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// maxExponentBytes bounds the work of writing a number out. It allows as much as e+999.
const maxExponentBytes = 4

// fieldID returns the ID at a dotted path in a JSON body, or the reason that there is none. The reason
// has no argument from the body, whose text must not reach the logs or the history.
func fieldID(body []byte, path string) (id string, _ problem.Reason, found bool) {
	value := json.RawMessage(bytes.TrimPrefix(body, []byte("\uFEFF")))
	for key := range strings.SplitSeq(path, ".") {
		var err error
		value, err = member(value, key)
		var notJSON *json.SyntaxError
		if errors.As(err, &notJSON) {
			return "", problem.BodyNotJSON, false
		}
		if value == nil {
			return "", problem.FieldMissing, false
		}
	}

	if json.Unmarshal(value, &id) != nil {
		id = wholeNumber(string(value))
	}
	id = cleanID(id)
	if !isID(id) {
		return "", problem.FieldNotID, false
	}
	return id, 0, true
}

// member returns a field of an object or an element of an array, or nil if there is none.
func member(value json.RawMessage, key string) (json.RawMessage, error) {
	if !bytes.HasPrefix(bytes.TrimSpace(value), []byte("[")) {
		var fields map[string]json.RawMessage
		err := json.Unmarshal(value, &fields)
		return fields[key], err
	}
	var elements []json.RawMessage
	if err := json.Unmarshal(value, &elements); err != nil {
		return nil, err
	}
	position, err := strconv.Atoi(key)
	if err != nil || position < 0 || position >= len(elements) {
		return nil, err
	}
	return elements[position], nil
}

// wholeNumber returns the exact digits of a JSON value that is a whole number, and "" for any other value.
// So 42, 42.0 and 4.2e1 are one ID.
func wholeNumber(value string) string {
	_, exponent, _ := strings.Cut(strings.ToLower(value), "e")
	if len(value) > header.MaxNameBytes || len(exponent) > maxExponentBytes {
		return ""
	}
	number, isNumber := new(big.Rat).SetString(value)
	if !isNumber || !number.IsInt() {
		return ""
	}
	return number.Num().String()
}
