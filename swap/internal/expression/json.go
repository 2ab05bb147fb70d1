package expression

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/swap"
)

// ErrOverLimit means that a result takes more room than the caller has.
var ErrOverLimit = errors.New("the result is too large")

// CheckBody returns the error that an expression gets for a body that is not JSON, or nil.
func CheckBody(body []byte) error {
	if json.Valid(body) {
		return nil
	}
	_, err := decodeJSON(body, "the body")
	return err
}

// JSON evaluates a program of kind Value. A time or a duration becomes text, and the keys of an object are
// sorted. It returns ErrOverLimit if the result has more bytes than the limit.
func (p *Program) JSON(msg *swap.Message, limit int) ([]byte, error) {
	value, err := p.evaluate(msg, KVResult{})
	if err != nil {
		return nil, err
	}
	w := jsonWriter{limit: limit}
	err = w.write(value)
	return w.data, err
}

// jsonWriter writes one value. Unlike json.Marshal it stops at a limit, because a list can hold the same
// large value any number of times.
type jsonWriter struct {
	data  []byte
	limit int
}

func (w *jsonWriter) write(value any) error {
	var err error
	switch v := value.(type) {
	case nil:
		w.data = append(w.data, "null"...)
	case []any:
		err = writeList(w, v)
	case []string:
		err = writeList(w, v)
	case map[string]any:
		err = w.writeObject(v)
	default:
		err = w.writeScalar(value)
	}
	if err == nil && len(w.data) > w.limit {
		return ErrOverLimit
	}
	return err
}

func (w *jsonWriter) writeScalar(value any) error {
	if typeOfValue(value) == typeNumber && !isFinite(value) {
		return failuref("JSON cannot hold a value that is infinite or not a number; look for a division by zero")
	}
	text, err := toText(value)
	if err != nil {
		return err
	}
	switch value.(type) {
	case string, time.Time, time.Duration:
		w.data = conf.AppendJSONText(w.data, text)
	default:
		w.data = append(w.data, text...)
	}
	return nil
}

func writeList[T any](w *jsonWriter, list []T) error {
	w.data = append(w.data, '[')
	for i, item := range list {
		if i > 0 {
			w.data = append(w.data, ',')
		}
		if err := w.write(item); err != nil {
			return err
		}
	}
	w.data = append(w.data, ']')
	return nil
}

func (w *jsonWriter) writeObject(object map[string]any) error {
	w.data = append(w.data, '{')
	for i, key := range slices.Sorted(maps.Keys(object)) {
		if i > 0 {
			w.data = append(w.data, ',')
		}
		w.data = append(conf.AppendJSONText(w.data, key), ':')
		if err := w.write(object[key]); err != nil {
			return err
		}
	}
	w.data = append(w.data, '}')
	return nil
}
