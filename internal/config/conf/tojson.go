package conf

import (
	"bytes"
	"encoding/json"
	"strings"

	"go.yaml.in/yaml/v3"
)

// JSON returns the value as JSON, with the types that the file gives it. A number keeps its spelling, and a
// date is text.
func (v Value) JSON() ([]byte, error) {
	return v.appendJSON(nil)
}

func (v Value) appendJSON(data []byte) ([]byte, error) {
	switch v.shape {
	case scalar:
		return v.appendScalar(data)
	case list:
		return v.appendItems(data, '[', ']')
	case mapping:
		if err := v.checkKeysForJSON(); err != nil {
			return nil, err
		}
		return v.appendItems(data, '{', '}')
	default:
		return append(data, "null"...), nil
	}
}

func (v Value) appendItems(data []byte, opening, closing byte) ([]byte, error) {
	data = append(data, opening)
	for i, item := range v.items {
		if i > 0 {
			data = append(data, ',')
		}
		if v.shape == mapping {
			data = append(AppendJSONText(data, item.Key), ':')
		}
		var err error
		data, err = item.appendJSON(data)
		if err != nil {
			return nil, err
		}
	}
	return append(data, closing), nil
}

func (v Value) checkKeysForJSON() error {
	seen := map[string]bool{}
	for _, item := range v.items {
		if item.Key == "<<" {
			return item.Errorf("YAML's merge key is not supported; write the keys out")
		}
		if seen[item.Key] {
			return item.Errorf("the key is given twice; keep one")
		}
		seen[item.Key] = true
	}
	return nil
}

func (v Value) appendScalar(data []byte) ([]byte, error) {
	if v.quoted {
		return AppendJSONText(data, v.text), nil
	}
	if json.Valid([]byte(v.text)) {
		return append(data, v.text...), nil // It is a number, true or false.
	}
	node := yaml.Node{Kind: yaml.ScalarNode, Value: v.text}
	switch node.ShortTag() {
	case "!!bool":
		return append(data, strings.ToLower(v.text)...), nil
	case "!!int", "!!float":
		// As numbers, the postal code 01234 would become 668, and the phone number +4930123 would lose its +.
		return nil, v.Errorf("it could be text or a number; put quotes around it, or write it as JSON does, such as 12 or 0.5")
	}
	return AppendJSONText(data, v.text), nil
}

// AppendJSONText appends text as a JSON string. Unlike json.Marshal, it leaves <, > and & as they are.
func AppendJSONText(data []byte, text string) []byte {
	buffer := bytes.NewBuffer(data)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // Text can always be encoded.
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
}
