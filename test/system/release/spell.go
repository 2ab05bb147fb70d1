package main

import (
	"fmt"
	"go/types"
	"strings"
)

// spellType writes a type much as Go does, and calls nameOf for the name of each named type in it. It
// leaves out what is no promise: the names of parameters, aliases, and unexported fields.
func spellType(t types.Type, nameOf func(*types.Named) string) string {
	spell := func(t types.Type) string { return spellType(t, nameOf) }
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		var arguments []string
		for argument := range t.TypeArgs().Types() {
			arguments = append(arguments, spell(argument))
		}
		return nameOf(t) + bracketed(arguments)
	case *types.TypeParam:
		return fmt.Sprintf("T%d", t.Index())
	case *types.Basic:
		return types.Typ[t.Kind()].Name() // the same for byte and uint8
	case *types.Pointer:
		return "*" + spell(t.Elem())
	case *types.Slice:
		return "[]" + spell(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), spell(t.Elem()))
	case *types.Map:
		return "map[" + spell(t.Key()) + "]" + spell(t.Elem())
	case *types.Chan:
		keyword := map[types.ChanDir]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}
		return keyword[t.Dir()] + spell(t.Elem())
	case *types.Signature:
		return spellSignature(t, spell)
	case *types.Struct:
		var fields []string
		for _, field := range exportedFields(t) {
			fields = append(fields, field.Name()+" "+spell(field.Type()))
		}
		return "struct{" + strings.Join(fields, "; ") + "}"
	case *types.Interface:
		if !t.IsMethodSet() {
			return t.String() // a constraint
		}
		var methods []string
		for _, method := range exportedMethods(t) {
			methods = append(methods, method.Name()+" "+spell(method.Type()))
		}
		return "interface{" + strings.Join(methods, "; ") + "}"
	default:
		return t.String()
	}
}

func spellSignature(signature *types.Signature, spell func(types.Type) string) string {
	var constraints, parameters, results []string
	for parameter := range signature.TypeParams().TypeParams() {
		constraints = append(constraints, spell(parameter.Constraint()))
	}
	for parameter := range signature.Params().Variables() {
		parameters = append(parameters, spell(parameter.Type()))
	}
	if signature.Variadic() {
		last := len(parameters) - 1
		parameters[last] = "..." + strings.TrimPrefix(parameters[last], "[]")
	}
	for result := range signature.Results().Variables() {
		results = append(results, spell(result.Type()))
	}
	text := "func" + bracketed(constraints) + "(" + strings.Join(parameters, ", ") + ")"
	if len(results) > 0 {
		text += " (" + strings.Join(results, ", ") + ")"
	}
	return text
}

func bracketed(items []string) string {
	if len(items) == 0 {
		return ""
	}
	return "[" + strings.Join(items, ", ") + "]"
}
