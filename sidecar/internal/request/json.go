package request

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

// Handler turns a request's body into the reply's body. The target is the subject that the request
// is about, which follows the verb in the request's own subject. It is empty if there is none.
type Handler func(ctx context.Context, target string, body []byte) ([]byte, error)

// Typed makes a Handler of a function that takes and returns values, which travel as JSON.
func Typed[Request, Reply any](handle func(context.Context, string, Request) (Reply, error)) Handler {
	return func(ctx context.Context, target string, body []byte) ([]byte, error) {
		request, err := Decode[Request](body)
		if err != nil {
			return nil, err
		}
		reply, err := handle(ctx, target, request)
		if err != nil {
			return nil, err
		}
		return Encode(reply)
	}
}

// Decode reads a request's body, which must be one JSON object. An empty body counts as an empty
// object. An unknown field is an error, so that a misspelled field is not silently ignored.
func Decode[Request any](body []byte) (Request, error) {
	var request Request
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\uFEFF")))
	if len(body) == 0 {
		return request, nil
	}
	request, err := api.DecodeObject[Request](body)
	if err == nil {
		return request, nil
	}
	return request, Invalid("body %s: %s; send a JSON object with fields from %v",
		problem.Quote(string(body)), explainJSONError(err), fieldNames[Request]())
}

// explainJSONError shortens a decoder's error, and leaves the names of Go structs out of it.
func explainJSONError(err error) string {
	var wrongType *json.UnmarshalTypeError
	if !errors.As(err, &wrongType) {
		return problem.Clip(strings.TrimPrefix(err.Error(), "json: "), 120)
	}
	if wrongType.Field == "" {
		return "it is not an object"
	}
	field := wrongType.Field[strings.LastIndexByte(wrongType.Field, '.')+1:]
	return fmt.Sprintf("%s is a JSON %s and must be a %s",
		problem.Quote(field), problem.Clip(wrongType.Value, 40), wrongType.Type)
}

// fieldNames lists the JSON fields of a request, except those that people have no use for.
func fieldNames[Request any]() []string {
	var names []string
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Request]()) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name != "" && name != "-" && field.Tag.Get("suggest") != "no" {
			names = append(names, name)
		}
	}
	return names
}

// Encode writes a reply as JSON.
func Encode[Reply any](reply Reply) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false) // Subject patterns contain ">", which should stay readable.
	if err := encoder.Encode(reply); err != nil {
		return nil, err
	}
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), nil
}

// Invalid returns an error with the code bad_request.
func Invalid(format string, args ...any) error {
	return problem.New(api.Malformed, format, args...)
}

// NotFound returns an error with the status 404 and the code not_found.
func NotFound(format string, args ...any) *api.Error {
	return &api.Error{Status: api.Missing, Code: api.NotFound, Text: fmt.Sprintf(format, args...)}
}

// AsError converts a handler's error to the error that the caller gets. A [problem.Error] is the
// caller's mistake, and has the status 400. An error of an unknown type has the status 503.
func AsError(err error) *api.Error {
	var apiErr *api.Error
	if errors.As(err, &apiErr) {
		return apiErr
	}
	var refusal *problem.Error
	if errors.As(err, &refusal) {
		return &api.Error{Status: api.BadRequest, Code: refusal.Code, Text: refusal.Text}
	}
	return &api.Error{Status: api.Unavailable, Code: "unavailable", Text: err.Error()}
}
