package conf

import (
	"encoding/json"
	"fmt"
	"strings"
)

// parseJSON returns the value of a valid JSON text.
//
// JSON is nearly a subset of YAML, but the YAML parser lacks two escapes that JSON encoders write:
// \/ and surrogate pairs. It also refuses or changes some characters that a JSON string may hold.
func parseJSON(text string) (Value, error) {
	r := jsonReader{decoder: json.NewDecoder(strings.NewReader(text)), text: text, line: 1}
	r.decoder.UseNumber()
	return r.readValue("", 0)
}

// jsonReader builds Values from the tokens of one JSON text. Unlike json.Unmarshal, it keeps each
// value's line, the order of the keys, and any key that is given twice.
type jsonReader struct {
	decoder *json.Decoder
	text    string
	size    sizeCounter
	// offset is where the last token ended, and line is the line of that token.
	offset, line int
}

func (r *jsonReader) nextToken() (json.Token, error) {
	token, err := r.decoder.Token()
	end := int(r.decoder.InputOffset())
	r.line += strings.Count(r.text[r.offset:end], "\n")
	r.offset = end
	return token, err
}

func (r *jsonReader) readValue(key string, depth int) (Value, error) {
	token, err := r.nextToken()
	if err != nil {
		return Value{}, err
	}
	v := Value{Key: key, Line: r.line}
	switch token {
	case json.Delim('['):
		v.shape = list
	case json.Delim('{'):
		v.shape = mapping
	case nil:
		v.shape = absent
	default:
		v.shape = scalar
		v.text = fmt.Sprint(token)
		_, v.quoted = token.(string)
	}
	if err := r.size.add(key, v.text, v.Line, depth); err != nil {
		return Value{}, err
	}
	if !v.isCollection() {
		return v, nil
	}

	for r.decoder.More() {
		var item Value
		if v.shape == list {
			item, err = r.readValue(key, depth+1)
		} else {
			item, err = r.readPair(depth + 1)
		}
		if err != nil {
			return Value{}, err
		}
		v.items = append(v.items, item)
	}
	_, err = r.nextToken() // The closing bracket.
	return v, err
}

// readPair reads a key and its value. The value gets the line of the key.
func (r *jsonReader) readPair(depth int) (Value, error) {
	key, err := r.nextToken()
	if err != nil {
		return Value{}, err
	}
	keyLine := r.line
	v, err := r.readValue(fmt.Sprint(key), depth)
	v.Line = keyLine
	return v, err
}
