package conf

import (
	"bytes"
	"errors"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Decode fills a Go value as the yaml package would, and refuses a key that it has no field for.
func (v Value) Decode(into any) error {
	v, err := v.withFieldsOf(reflect.TypeOf(into))
	if err != nil || !v.Given() {
		return err
	}
	text, err := yaml.Marshal(v.node())
	if err == nil {
		decoder := yaml.NewDecoder(bytes.NewReader(text))
		decoder.KnownFields(true)
		err = decoder.Decode(into)
	}
	if mistyped := (*yaml.TypeError)(nil); errors.As(err, &mistyped) {
		_, cause, _ := strings.Cut(mistyped.Errors[0], ": ") // its line is not the file's
		return v.Errorf("%s", cause)
	}
	return err
}

// withFieldsOf spells the keys as a struct does.
func (v Value) withFieldsOf(t reflect.Type) (Value, error) {
	if t == nil || t.Kind() != reflect.Pointer || t.Elem().Kind() != reflect.Struct || v.shape != mapping {
		return v, nil
	}
	var known []string
	spelling := map[string]string{}
	for field := range t.Elem().Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		if strings.Contains(options, "inline") {
			return v, nil
		}
		if name == "" {
			name = strings.ToLower(field.Name)
		}
		if field.IsExported() && name != "-" {
			known, spelling[Normal(name)] = append(known, Normal(name)), name
		}
	}
	if _, err := v.Fields(known...); err != nil {
		return v, err
	}
	v.items = append([]Value(nil), v.items...)
	for i := range v.items {
		v.items[i].Key = spelling[Normal(v.items[i].Key)]
	}
	return v, nil
}

func (v Value) node() *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Value: v.text}
	switch v.shape {
	case absent:
		node.Value = "null"
	case scalar:
		if v.quoted {
			node.Style = yaml.DoubleQuotedStyle
		}
	case list:
		node.Kind = yaml.SequenceNode
	case mapping:
		node.Kind = yaml.MappingNode
	}
	for _, item := range v.items {
		if v.shape == mapping {
			node.Content = append(node.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: item.Key})
		}
		node.Content = append(node.Content, item.node())
	}
	return node
}
