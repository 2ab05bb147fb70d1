package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// ErrTextAfterObject is the error of DecodeObject for a text that goes on after its JSON value.
var ErrTextAfterObject = errors.New("more follows the object")

// timeFields are the fields that hold a time as text. A JSON number there is a Unix time.
var timeFields = []string{"at", "until", "from", "due_from", "due_before"}

// DecodeObject decodes one JSON object that a user wrote. An unknown field is an error, so that a misspelled
// field is not silently ignored. Whole numbers and times may be written as in the headers, such as 3.0.
func DecodeObject[Object any](data []byte) (Object, error) {
	object, err := decodeStrictly[Object](data)
	if err == nil || !mayBeSpelling(err) || !json.Valid(data) {
		return object, err
	}
	respelled, err := respell("", bytes.TrimSpace(data), reflect.TypeFor[Object]())
	if err != nil {
		return object, err
	}
	return decodeStrictly[Object](respelled)
}

// mayBeSpelling reports whether a decoder's error is about a value that respell might put right.
func mayBeSpelling(err error) bool {
	const longestNumber = 256
	if wrongType, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return len(wrongType.Value) <= longestNumber
	}
	// Package time has no error type for a time that is not a JSON string.
	return errors.As(err, new(*time.ParseError)) || strings.HasPrefix(err.Error(), "Time.UnmarshalJSON")
}

func decodeStrictly[Object any](data []byte) (Object, error) {
	var object Object
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&object); err != nil {
		return object, err
	}
	if len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0 {
		return object, ErrTextAfterObject
	}
	return object, nil
}

// respell rewrites the whole numbers and the times in a field's value as encoding/json needs them for a type.
// It leaves other mistakes for the decoder to report.
func respell(field string, value json.RawMessage, t reflect.Type) (json.RawMessage, error) {
	isNumber := value[0] >= '0' && value[0] <= '9'
	switch kind := t.Kind(); {
	case string(value) == "null":
	case kind == reflect.Pointer:
		return respell(field, value, t.Elem())
	case t == reflect.TypeFor[time.Time]():
		return respellTime(field, value)
	case kind == reflect.Struct:
		return respellFields(value, t)
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Struct:
		return respellItems(field, value, t.Elem())
	case kind == reflect.String && isNumber && slices.Contains(timeFields, field):
		return json.Marshal(string(value))
	case kind == reflect.Int, kind == reflect.Int64, kind == reflect.Uint64:
		if whole, err := header.ParseJSONWhole(value); err == nil {
			return strconv.AppendInt(nil, whole, 10), nil
		}
	}
	return value, nil
}

func respellTime(field string, value json.RawMessage) (json.RawMessage, error) {
	text := string(value)
	_ = json.Unmarshal(value, &text) // A number stays as it is written.
	parsed, err := header.ParseTime(text, nil)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", problem.Quote(field), err)
	}
	return parsed.UTC().MarshalJSON()
}

func respellFields(value json.RawMessage, t reflect.Type) (json.RawMessage, error) {
	var object map[string]json.RawMessage
	_ = json.Unmarshal(value, &object) // Anything but an object leaves it empty.
	if len(object) == 0 {
		return value, nil
	}
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		for key := range object {
			if name == "" || !strings.EqualFold(key, name) {
				continue
			}
			respelled, err := respell(name, object[key], field.Type)
			if err != nil {
				return nil, err
			}
			object[key] = respelled
		}
	}
	return json.Marshal(object)
}

func respellItems(field string, value json.RawMessage, item reflect.Type) (json.RawMessage, error) {
	var items []json.RawMessage
	_ = json.Unmarshal(value, &items) // Anything but a list leaves it empty.
	if len(items) == 0 {
		return value, nil
	}
	for i := range items {
		respelled, err := respell(field, items[i], item)
		if err != nil {
			return nil, err
		}
		items[i] = respelled
	}
	return json.Marshal(items)
}
