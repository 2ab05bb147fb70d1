package service

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// handler turns a request's body into the reply's. target is what follows the verb in the subject.
type handler func(ctx context.Context, target string, body []byte) ([]byte, error)

func typed[Request, Reply any](handle func(context.Context, string, Request) (Reply, error)) handler {
	return func(ctx context.Context, target string, body []byte) ([]byte, error) {
		request, err := decode[Request](body)
		if err != nil {
			return nil, err
		}
		return encode(handle(ctx, target, request))
	}
}

// decode takes an empty body for an empty object, and refuses a field that it would ignore.
func decode[Request any](body []byte) (request Request, err error) {
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\uFEFF")))
	if len(body) == 0 {
		return request, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(&request); err == nil && decoder.InputOffset() == int64(len(body)) {
		return request, nil
	}
	cause := "more follows the object"
	var mistyped *json.UnmarshalTypeError
	switch {
	case errors.As(err, &mistyped) && mistyped.Field != "":
		field := mistyped.Field[strings.LastIndexByte(mistyped.Field, '.')+1:]
		cause = fmt.Sprintf("%s is a JSON %s and must be a %s", problem.Quote(field), problem.Clip(mistyped.Value, 40), mistyped.Type)
	case mistyped != nil:
		cause = "it is not an object"
	case err != nil:
		cause = problem.Clip(strings.TrimPrefix(err.Error(), "json: "), 120)
	}
	return request, badRequest("body %s: %s; send a JSON object with fields from %v", problem.Quote(string(body)), cause, fieldsOf[Request]())
}

func fieldsOf[Request any]() (fields []string) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Request]()) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			fields = append(fields, name)
		}
	}
	return fields
}

func encode[Reply any](reply Reply, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false) // subjects are full of >
	err = encoder.Encode(reply)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}

func badRequest(format string, args ...any) error {
	return problem.New("bad_request", format, args...)
}

func asError(err error) *api.Error {
	var known *api.Error
	var refusal *problem.Error
	switch {
	case errors.As(err, &known):
		return known
	case errors.As(err, &refusal):
		return &api.Error{Status: api.BadRequest, Code: refusal.Code, Text: refusal.Text}
	}
	return &api.Error{Status: api.Unavailable, Code: "unavailable", Text: err.Error()}
}
