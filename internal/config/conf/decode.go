package conf

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Decode stores the value in a Go value, as the yaml package would. It refuses a key for which a
// struct has no field, at any depth. Only the kinds that a program registers use it.
func (v Value) Decode(into any) error {
	v, err := v.withKeysOf(reflect.TypeOf(into))
	if err != nil || !v.Given() {
		return err
	}

	// The yaml package can refuse unknown keys only when it decodes text, and not when it decodes a
	// Node. So the value is written out as text first.
	text, err := yaml.Marshal(v.toNode())
	if err != nil {
		return err
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	err = decoder.Decode(into)
	if typeErr, ok := errors.AsType[*yaml.TypeError](err); ok {
		// Drop the "line N: " in front, which is a line of that text and not of the file.
		_, cause, _ := strings.Cut(typeErr.Errors[0], ": ")
		return v.Errorf("%s", cause)
	}
	return err
}

// withKeysOf returns a mapping with its top-level keys spelled as the struct that t points to spells
// them, so that they are as forgiving as the file's other keys. It refuses a key that the struct
// lacks. For any other value or type, it returns v unchanged.
func (v Value) withKeysOf(t reflect.Type) (Value, error) {
	pointsToStruct := t != nil && t.Kind() == reflect.Pointer && t.Elem().Kind() == reflect.Struct
	if !pointsToStruct || v.shape != mapping {
		return v, nil
	}

	var known []string
	spellings := map[string]string{}
	for field := range t.Elem().Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		if strings.Contains(options, "inline") {
			return v, nil // The struct accepts more keys than it has fields.
		}
		if name == "" {
			name = strings.ToLower(field.Name)
		}
		if field.IsExported() && name != "-" {
			known = append(known, Normal(name))
			spellings[Normal(name)] = name
		}
	}
	if _, err := v.Fields(known...); err != nil {
		return v, err
	}

	v.items = slices.Clone(v.items)
	for i, item := range v.items {
		v.items[i].Key = spellings[Normal(item.Key)]
	}
	return v, nil
}

func (v Value) toNode() *yaml.Node {
	switch v.shape {
	case scalar:
		node := &yaml.Node{Kind: yaml.ScalarNode, Value: v.text}
		if v.quoted {
			node.Style = yaml.DoubleQuotedStyle
		}
		return node
	case list:
		node := &yaml.Node{Kind: yaml.SequenceNode}
		for _, item := range v.items {
			node.Content = append(node.Content, item.toNode())
		}
		return node
	case mapping:
		node := &yaml.Node{Kind: yaml.MappingNode}
		for _, item := range v.items {
			key := &yaml.Node{Kind: yaml.ScalarNode, Value: item.Key}
			node.Content = append(node.Content, key, item.toNode())
		}
		return node
	default:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: "null"}
	}
}
