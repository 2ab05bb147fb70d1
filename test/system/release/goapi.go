package main

import (
	"fmt"
	"go/token"
	"go/types"
	"slices"
	"strings"
)

// An exported name of an importable package is either public or sealed. A public name is kept for
// good. A sealed name is exported only for the sidecar, and the baseline leaves it out:
//
//   - A function or method is sealed if a parameter's type is T or *T, where T is declared under the
//     root internal/ and no importable package has an alias for it. No outside program can name T.
//   - A type is sealed, with all its methods, if it has no exported field, and the only functions
//     that take or return it are sealed or are methods of sealed types.

// sealedPackages can be imported, but must have no public name.
var sealedPackages = []string{"assign/fleet", "swap/builtin"}

// publicAPI is the public part of the importable packages.
type publicAPI struct {
	// entries has a line for each public name, field and method.
	entries []string
	// mistakes are names that must not be public as they are.
	mistakes []error
}

// apiWalker finds the public names, by following types from the names that are public in any case.
type apiWalker struct {
	api publicAPI
	// aliases has the public name of each internal type that an alias re-exports.
	aliases map[*types.TypeName]string
	// usedBySealed has the types that sealed functions lead to.
	usedBySealed map[*types.TypeName]bool
	// listed has the types that have entries.
	listed map[*types.TypeName]bool
}

// describeAPI returns the public API of the importable packages.
func describeAPI(importable []*types.Package) publicAPI {
	w := apiWalker{
		aliases:      map[*types.TypeName]string{},
		usedBySealed: map[*types.TypeName]bool{},
		listed:       map[*types.TypeName]bool{},
	}
	var exported []types.Object
	for _, p := range importable {
		for _, name := range p.Scope().Names() {
			if token.IsExported(name) {
				exported = append(exported, p.Scope().Lookup(name))
			}
		}
	}
	// Each step needs the whole result of the step before it.
	for _, object := range exported {
		w.noteAlias(object)
	}
	for _, object := range exported {
		w.noteSealedUses(object)
	}
	for _, object := range exported {
		w.listObject(object)
	}
	return w.api
}

func (w *apiWalker) noteAlias(object types.Object) {
	name, isType := object.(*types.TypeName)
	if !isType || !name.IsAlias() {
		return
	}
	target, isNamed := types.Unalias(name.Type()).(*types.Named)
	if isNamed && isInternal(target.Obj().Pkg()) && w.aliases[target.Obj()] == "" {
		w.aliases[target.Obj()] = qualifiedName(name)
	}
}

// noteSealedUses marks the types that an object leads to if it is a sealed function, or that its
// sealed methods lead to if it is a type.
func (w *apiWalker) noteSealedUses(object types.Object) {
	var functions []*types.Func
	switch object := object.(type) {
	case *types.Func:
		functions = []*types.Func{object}
	case *types.TypeName:
		functions = exportedMethods(object.Type())
	}
	for _, function := range functions {
		if w.isSealed(function) {
			w.markUsedBySealed(function.Type())
		}
	}
}

func (w *apiWalker) markUsedBySealed(t types.Type) {
	spellType(t, func(named *types.Named) string {
		if isInModule(named.Obj().Pkg()) && !w.usedBySealed[named.Obj()] {
			w.usedBySealed[named.Obj()] = true
			w.markUsedBySealed(named.Underlying())
			for _, method := range exportedMethods(named) {
				w.markUsedBySealed(method.Type())
			}
		}
		return ""
	})
}

// isSealed reports whether a function has a parameter that no outside program can name.
func (w *apiWalker) isSealed(function *types.Func) bool {
	for parameter := range function.Signature().Params().Variables() {
		named, isNamed := withoutPointer(parameter.Type()).(*types.Named)
		if !isNamed || !isInModule(named.Obj().Pkg()) {
			continue
		}
		if strings.HasPrefix(pathInModule(named.Obj().Pkg()), "internal/") && w.aliases[named.Obj()] == "" {
			return true
		}
	}
	return false
}

// listObject adds the entries of a package-level name, unless the name is sealed. A type that looks
// sealed here is still listed if a public name turns out to lead to it.
func (w *apiWalker) listObject(object types.Object) {
	name := qualifiedName(object)
	switch object := object.(type) {
	case *types.Const:
		w.add(name, "const "+w.spell(name, object.Type())+" = "+object.Val().ExactString())
	case *types.Var:
		w.add(name, "var "+w.spell(name, object.Type()))
	case *types.Func:
		if !w.isSealed(object) {
			w.add(name, w.spell(name, object.Type()))
		}
	case *types.TypeName:
		if !object.IsAlias() && w.usedBySealed[object] && len(exportedFields(object.Type())) == 0 {
			return
		}
		if target := w.spell(name, object.Type()); target != name {
			w.add(name, "= "+target)
		}
	}
}

// spell returns the text of a type that a public name uses, and lists the module's types in it.
func (w *apiWalker) spell(user string, t types.Type) string {
	return spellType(t, func(named *types.Named) string {
		object := named.Obj()
		name := qualifiedName(object)
		switch {
		case !isInModule(object.Pkg()):
			return name
		case w.aliases[object] != "":
			name = w.aliases[object]
		case isInternal(object.Pkg()):
			w.mistake("%s is public and uses the internal type %s; seal it, or re-export the type with an alias", user, name)
			return name
		case !object.Exported():
			// Users can reach the type's members but not its name, which may therefore change.
			name = pathInModule(object.Pkg()) + ".<unexported>"
		}
		if !w.listed[object] {
			w.listed[object] = true
			w.listType(name, named.Origin())
		}
		return name
	})
}

// listType adds the entries of a public type, its fields and its methods.
func (w *apiWalker) listType(name string, t *types.Named) {
	methods := exportedMethods(t)
	for parameter := range t.TypeParams().TypeParams() {
		w.add(name, fmt.Sprintf("has the type parameter T%d %s", parameter.Index(), w.spell(name, parameter.Constraint())))
	}
	switch underlying := t.Underlying().(type) {
	case *types.Struct:
		w.add(name, "struct")
		if types.Comparable(t) {
			w.add(name, "is comparable")
		}
	case *types.Interface:
		// One entry names all methods, because a new method breaks users who implement the interface.
		// They cannot implement one that has an unexported method.
		if len(methods) == underlying.NumMethods() {
			w.add(name, "interface{"+strings.Join(namesOf(methods), "; ")+"}")
		} else {
			w.add(name, "interface with unexported methods")
		}
	default:
		w.add(name, w.spell(name, underlying))
	}

	for _, field := range exportedFields(t) {
		member := name + "." + field.Name()
		w.add(member, "field "+w.spell(member, field.Type()))
		if field.Embedded() {
			w.add(member, "is embedded")
		}
	}
	valueMethods := types.NewMethodSet(t)
	for _, method := range methods {
		if w.isSealed(method) {
			continue
		}
		member := name + "." + method.Name()
		w.add(member, w.spell(member, method.Type()))
		if !types.IsInterface(t) && valueMethods.Lookup(nil, method.Name()) != nil {
			w.add(member, "has a value receiver")
		}
	}
}

func (w *apiWalker) add(name, description string) {
	w.api.entries = append(w.api.entries, name+" "+description)
	packagePath, _, _ := strings.Cut(name, ".")
	isMember := strings.Count(name, ".") > 1
	if slices.Contains(sealedPackages, packagePath) && !isMember {
		w.mistake("%s is public, but %s must have only sealed names; seal it, or move it under internal/", name, packagePath)
	}
}

func (w *apiWalker) mistake(format string, args ...any) {
	mistake := fmt.Errorf(format, args...)
	if !slices.ContainsFunc(w.api.mistakes, func(known error) bool { return known.Error() == mistake.Error() }) {
		w.api.mistakes = append(w.api.mistakes, mistake)
	}
}

// qualifiedName returns a name with its package's path, which is relative if it is in the module.
func qualifiedName(object types.Object) string {
	if object.Pkg() == nil {
		return object.Name()
	}
	return pathInModule(object.Pkg()) + "." + object.Name()
}

// exportedMethods returns the exported methods of a type and of a pointer to it, sorted by name.
func exportedMethods(t types.Type) []*types.Func {
	if !types.IsInterface(t) {
		t = types.NewPointer(t)
	}
	var methods []*types.Func
	for selection := range types.NewMethodSet(t).Methods() {
		if method, ok := selection.Obj().(*types.Func); ok && method.Exported() {
			methods = append(methods, method)
		}
	}
	return methods
}

// exportedFields returns a struct's exported fields, including those that it gets from embedded
// structs with unexported names.
func exportedFields(t types.Type) []*types.Var {
	fields, isStruct := t.Underlying().(*types.Struct)
	if !isStruct {
		return nil
	}
	var exported []*types.Var
	for field := range fields.Fields() {
		if field.Exported() {
			exported = append(exported, field)
		} else if embedded := embeddedStruct(field); embedded != nil && embedded != fields {
			exported = append(exported, exportedFields(embedded)...)
		}
	}
	return exported
}

func namesOf(methods []*types.Func) []string {
	var names []string
	for _, method := range methods {
		names = append(names, method.Name())
	}
	return names
}
