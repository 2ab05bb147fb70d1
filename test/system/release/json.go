package main

import (
	"cmp"
	"go/ast"
	"go/types"
	"path/filepath"
	"reflect"
	"strings"
)

// jsonLines lists the fields of each struct that has a JSON tag, and of whatever a command prints.
func (c code) jsonLines() []string {
	s := shapes{seen: map[*types.TypeName]bool{}}
	for p, spec := range each[*ast.TypeSpec](c) {
		t := p.TypesInfo.TypeOf(spec.Name)
		if fields, is := t.Underlying().(*types.Struct); is && hasJSONTag(fields) && !isNoPromise(p.Fset.Position(spec.Pos()).Filename) {
			s.describe(t)
		}
	}
	for p, call := range c.calls("cmd/delayer.show") {
		printed := s.describe(p.TypesInfo.TypeOf(call.Args[1]))
		s.lines = append(s.lines, "a command prints "+printed)
	}
	return s.lines
}

// isNoPromise is true of what the dashboard's page, which ships with it, and nats-server are asked.
func isNoPromise(file string) bool {
	dir, name := filepath.Base(filepath.Dir(file)), filepath.Base(file)
	return dir == "dashboard" || dir == "service" && strings.HasPrefix(name, "page") || dir == "follow"
}

func hasJSONTag(fields *types.Struct) bool {
	for i := range fields.NumFields() {
		if _, has := reflect.StructTag(fields.Tag(i)).Lookup("json"); has {
			return true
		}
	}
	return false
}

type shapes struct {
	seen  map[*types.TypeName]bool
	lines []string
}

// describe names a type in JSON's terms, and lists the fields of each struct in it.
func (s *shapes) describe(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		fields, isStruct := t.Underlying().(*types.Struct)
		switch {
		case !isOurs(t.Obj().Pkg()), encodesItself(t):
			return short(t)
		case !isStruct:
			return s.describe(t.Underlying())
		case !s.seen[t.Obj()]:
			s.seen[t.Obj()] = true
			for _, field := range s.fields(fields) {
				s.lines = append(s.lines, short(t)+": "+field)
			}
		}
		return short(t)
	case *types.Struct:
		return "{" + strings.Join(s.fields(t), "; ") + "}"
	case *types.Pointer:
		return s.describe(t.Elem())
	case *types.Map:
		return "map of " + s.describe(t.Elem())
	case *types.Basic:
		if t.Info()&types.IsInteger != 0 {
			return "integer"
		}
	case interface{ Elem() types.Type }:
		if types.Identical(t.Elem(), types.Typ[types.Byte]) {
			return "base64"
		}
		return "list of " + s.describe(t.Elem())
	}
	return short(t)
}

func encodesItself(t *types.Named) bool {
	methods := types.NewMethodSet(types.NewPointer(t))
	return methods.Lookup(nil, "MarshalJSON") != nil || methods.Lookup(nil, "MarshalText") != nil
}

func (s *shapes) fields(of *types.Struct) (fields []string) {
	for i := range of.NumFields() {
		field := of.Field(i)
		name, options, _ := strings.Cut(reflect.StructTag(of.Tag(i)).Get("json"), ",")
		inner := field.Type().Underlying()
		if pointer, is := inner.(*types.Pointer); is {
			inner = pointer.Elem().Underlying()
		}
		if embedded, is := inner.(*types.Struct); is && field.Embedded() && name == "" {
			fields = append(fields, s.fields(embedded)...)
		} else if field.Exported() && name != "-" {
			fields = append(fields, strings.TrimSpace(cmp.Or(name, field.Name())+" "+s.describe(field.Type())+" "+options))
		}
	}
	return fields
}
