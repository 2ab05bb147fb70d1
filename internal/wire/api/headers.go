package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Headers are a message's headers in a request. In JSON, each is a string or a list of strings.
type Headers map[string][]string

// UnmarshalJSON reads an object whose values have either form.
func (h *Headers) UnmarshalJSON(data []byte) error {
	var encoded map[string]json.RawMessage
	if json.Unmarshal(data, &encoded) != nil {
		return errors.New(`"headers" must be an object, as in {"Env":"prod"}`)
	}
	*h = make(Headers, len(encoded))
	for name, value := range encoded {
		values := make([]string, 1)
		var err error
		if value[0] == '"' {
			err = json.Unmarshal(value, &values[0])
		} else {
			err = json.Unmarshal(value, &values)
		}
		if err != nil {
			return fmt.Errorf(`%s in "headers" must be a string or a list of strings`, problem.Quote(name))
		}
		(*h)[name] = values
	}
	return nil
}

// UnmarshalJSON reads a request, and refuses a field that it does not know. It puts each header that
// has one value in Headers, and the others in HeaderLists.
func (r *ScheduleRequest) UnmarshalJSON(data []byte) error {
	type scheduleFields ScheduleRequest // This type lacks the method, which would call itself.
	decoded := struct {
		*scheduleFields
		Headers Headers `json:"headers"`
	}{scheduleFields: (*scheduleFields)(r)}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&decoded); err != nil {
		return err
	}
	r.Headers = map[string]string{}
	r.HeaderLists = decoded.Headers
	for name, values := range decoded.Headers {
		if len(values) == 1 {
			r.Headers[name] = values[0]
			delete(r.HeaderLists, name)
		}
	}
	return nil
}
