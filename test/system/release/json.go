package main

import (
	"cmp"
	"go/ast"
	"go/types"
	"reflect"
	"slices"
	"strings"
)

// unpromisedJSON names the packages whose JSON is not a promise. The dashboard's page ships with its
// server, and package follow speaks nats-server's API.
var unpromisedJSON = []string{"dashboard", "follow"}

// jsonEntries lists the fields of every struct that has a JSON tag, and of everything that a command
// prints with --json.
func (c code) jsonEntries() []string {
	lister := jsonLister{listed: map[*types.TypeName]bool{}}
	for p, spec := range nodes[*ast.TypeSpec](c) {
		t := p.TypesInfo.TypeOf(spec.Name)
		fields, isStruct := t.Underlying().(*types.Struct)
		if isStruct && hasJSONTag(fields) && !slices.Contains(unpromisedJSON, p.Name) {
			lister.describe(t)
		}
	}
	for p, call := range c.calls("cmd/delayer.show") {
		for _, t := range withEmbedded(p.TypesInfo.TypeOf(call.Args[1])) {
			printed := lister.describe(t)
			lister.entries = append(lister.entries, "a command prints "+printed)
		}
	}
	return lister.entries
}

// withEmbedded returns a type, and the structs whose fields its JSON has as its own. So a command can add
// fields to what it prints by embedding the released type.
func withEmbedded(t types.Type) []types.Type {
	all := []types.Type{t}
	fields, isStruct := t.Underlying().(*types.Struct)
	if !isStruct {
		return all
	}
	for i := range fields.NumFields() {
		if field := fields.Field(i); field.Embedded() && fields.Tag(i) == "" {
			all = append(all, field.Type())
		}
	}
	return all
}

func hasJSONTag(fields *types.Struct) bool {
	for i := range fields.NumFields() {
		if _, has := reflect.StructTag(fields.Tag(i)).Lookup("json"); has {
			return true
		}
	}
	return false
}

// jsonLister collects an entry for each field of the named structs that it is asked to describe.
type jsonLister struct {
	listed  map[*types.TypeName]bool
	entries []string
}

// describe returns a type's name in JSON's terms, such as "list of integer". It also lists the
// fields of each named struct in the type.
func (l *jsonLister) describe(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		return l.describeNamed(t)
	case *types.Struct:
		return "{" + strings.Join(l.describeFields(t), "; ") + "}"
	case *types.Pointer:
		return l.describe(t.Elem())
	case *types.Map:
		return "map of " + l.describe(t.Elem())
	case *types.Basic:
		if t.Info()&types.IsInteger != 0 {
			return "integer"
		}
	case interface{ Elem() types.Type }: // a slice or an array
		if types.Identical(t.Elem(), types.Typ[types.Byte]) {
			return "base64"
		}
		return "list of " + l.describe(t.Elem())
	}
	return shortName(t)
}

func (l *jsonLister) describeNamed(t *types.Named) string {
	if !isInModule(t.Obj().Pkg()) || encodesItself(t) {
		return shortName(t)
	}
	fields, isStruct := t.Underlying().(*types.Struct)
	if !isStruct {
		return l.describe(t.Underlying())
	}
	if !l.listed[t.Obj()] {
		l.listed[t.Obj()] = true
		for _, field := range l.describeFields(fields) {
			l.entries = append(l.entries, shortName(t)+": "+field)
		}
	}
	return shortName(t)
}

func encodesItself(t *types.Named) bool {
	methods := types.NewMethodSet(types.NewPointer(t))
	return methods.Lookup(nil, "MarshalJSON") != nil || methods.Lookup(nil, "MarshalText") != nil
}

// describeFields returns the name, type and options of each field that encoding/json writes,
// including the fields of embedded structs.
func (l *jsonLister) describeFields(fields *types.Struct) []string {
	var described []string
	for i := range fields.NumFields() {
		field := fields.Field(i)
		name, options, _ := strings.Cut(reflect.StructTag(fields.Tag(i)).Get("json"), ",")
		embedded := embeddedStruct(field)
		switch {
		case embedded != nil && name == "":
			described = append(described, l.describeFields(embedded)...)
		case field.Exported() && name != "-":
			text := cmp.Or(name, field.Name()) + " " + l.describe(field.Type()) + " " + options
			described = append(described, strings.TrimSpace(text))
		}
	}
	return described
}

// embeddedStruct returns the struct that a field embeds, directly or by pointer, or else nil.
func embeddedStruct(field *types.Var) *types.Struct {
	if !field.Embedded() {
		return nil
	}
	fields, _ := withoutPointer(field.Type()).Underlying().(*types.Struct)
	return fields
}

// withoutPointer returns T for both T and *T, with aliases resolved.
func withoutPointer(t types.Type) types.Type {
	if pointer, isPointer := types.Unalias(t).(*types.Pointer); isPointer {
		t = pointer.Elem()
	}
	return types.Unalias(t)
}
