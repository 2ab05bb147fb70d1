package fleet

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/url"
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const (
	swapOption   = "swap"
	dryRunOption = "dry_run"

	optionsAdvice = "the request takes only swap=true and dry_run=true, in its query, as a form or as a JSON object"
)

// moveOptions has the value of each option that a request to /reconfigure gave.
//
// Whatever is not understood is an error, so that a request for a dry run never makes a real move.
type moveOptions map[string]bool

// parseMoveOptions reads a request's query and body. The body is a JSON object or a form. Its
// Content-Type is ignored, because "curl -d" calls every body a form.
func parseMoveOptions(query string, body []byte) (moveOptions, error) {
	options := moveOptions{}
	if err := options.addForm(query); err != nil {
		return nil, err
	}
	text := header.Trim(string(body))
	if strings.HasPrefix(text, "{") {
		return options, options.addJSON(text)
	}
	return options, options.addForm(text)
}

func (o moveOptions) addForm(text string) error {
	form, err := url.ParseQuery(text)
	if err != nil {
		return badOptions(err)
	}
	for name, values := range form {
		for _, value := range values {
			if err := o.add(name, value); err != nil {
				return err
			}
		}
	}
	return nil
}

// addJSON reads an object field by field. Decoding it whole would hide a field that is given twice.
func (o moveOptions) addJSON(text string) error {
	if !json.Valid([]byte(text)) {
		return badOptions(errors.New("the body is not valid JSON"))
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	_, _ = decoder.Token() // This is the opening brace. Valid JSON gives no errors.
	for decoder.More() {
		token, _ := decoder.Token()
		name, _ := token.(string)
		var value json.RawMessage
		_ = decoder.Decode(&value)
		// An empty string keeps its quotes, or it would count as an option without a value.
		unquoted := bytes.Trim(value, `"`)
		if len(unquoted) > 0 {
			value = unquoted
		}
		if err := o.add(name, string(value)); err != nil {
			return err
		}
	}
	return nil
}

// add sets an option, whose name and value may be in any letter case. An option without a value is true.
func (o moveOptions) add(givenName, value string) error {
	name := strings.ReplaceAll(strings.ToLower(givenName), "-", "_")
	enabled := true
	var err error
	if value != "" {
		enabled, err = strconv.ParseBool(strings.ToLower(value))
	}
	if err != nil || name != swapOption && name != dryRunOption {
		return problem.New(problem.BadValue, "%s is not understood; %s", problem.Quote(givenName+"="+value), optionsAdvice)
	}
	if earlier, isRepeated := o[name]; isRepeated && earlier != enabled {
		return problem.New(problem.BadValue, "%s is given as both true and false; give it once", name)
	}
	o[name] = enabled
	return nil
}

func badOptions(cause error) error {
	return problem.New(problem.BadValue, "%v; %s", cause, optionsAdvice)
}
