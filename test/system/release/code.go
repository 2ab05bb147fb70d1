package main

import (
	"context"
	"errors"
	"go/ast"
	"go/constant"
	"go/types"
	"iter"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"
	"golang.org/x/tools/go/types/typeutil"
)

const module = "github.com/nats-delayer/delayer"

// code is the packages of delayer's main module, with their syntax and types, and without their
// tests.
type code []*packages.Package

// loadCode loads every package that users can import or run. It leaves out the examples, the
// packaging tool and the helpers of delayer's own tests.
func loadCode(ctx context.Context) (code, error) {
	const mode = packages.NeedName | packages.NeedImports | packages.NeedTypes |
		packages.NeedSyntax | packages.NeedTypesInfo
	loaded, err := packages.Load(&packages.Config{Context: ctx, Mode: mode}, "./...")
	if err != nil {
		return nil, err
	}
	if packages.PrintErrors(loaded) > 0 {
		return nil, errors.New("the code does not compile")
	}
	return slices.DeleteFunc(loaded, func(p *packages.Package) bool {
		path := pathInModule(p.Types)
		isOtherProgram := p.Name == "main" && !strings.HasPrefix(path, "cmd/")
		return isOtherProgram || strings.HasPrefix(path, "test/internal/")
	}), nil
}

// importable returns the packages that a program outside the module can import.
func (c code) importable() []*types.Package {
	var found []*types.Package
	for _, p := range c {
		if p.Name != "main" && !isInternal(p.Types) {
			found = append(found, p.Types)
		}
	}
	return found
}

// constants returns the package-level constants of the package at a path within the module.
func (c code) constants(path string) []*types.Const {
	var found []*types.Const
	for _, p := range c {
		if pathInModule(p.Types) != path {
			continue
		}
		for _, name := range p.Types.Scope().Names() {
			if object, isConstant := p.Types.Scope().Lookup(name).(*types.Const); isConstant {
				found = append(found, object)
			}
		}
	}
	return found
}

// nodes visits every syntax node of one type.
func nodes[Node ast.Node](c code) iter.Seq2[*packages.Package, Node] {
	return func(yield func(*packages.Package, Node) bool) {
		for _, p := range c {
			for _, file := range p.Syntax {
				for node := range ast.Preorder(file) {
					if wanted, ok := node.(Node); ok && !yield(p, wanted) {
						return
					}
				}
			}
		}
	}
}

// calls visits every call of a function whose full name ends in one of the suffixes.
func (c code) calls(suffixes ...string) iter.Seq2[*packages.Package, *ast.CallExpr] {
	return func(yield func(*packages.Package, *ast.CallExpr) bool) {
		for p, call := range nodes[*ast.CallExpr](c) {
			callee := typeutil.StaticCallee(p.TypesInfo, call)
			if callee == nil {
				continue
			}
			matches := func(suffix string) bool { return strings.HasSuffix(callee.FullName(), suffix) }
			if slices.ContainsFunc(suffixes, matches) && !yield(p, call) {
				return
			}
		}
	}
}

// constantString returns the value of an expression, if it is a constant string.
func constantString(p *packages.Package, e ast.Expr) (string, bool) {
	value := p.TypesInfo.Types[e].Value
	if value == nil || value.Kind() != constant.String {
		return "", false
	}
	return constant.StringVal(value), true
}

// literalFields returns the fields that a struct literal sets, by name, whether or not it has keys.
// It returns nil for any other literal.
func literalFields(p *packages.Package, literal *ast.CompositeLit) map[string]ast.Expr {
	structType, isStruct := p.TypesInfo.TypeOf(literal).Underlying().(*types.Struct)
	if !isStruct {
		return nil
	}
	fields := map[string]ast.Expr{}
	for i, element := range literal.Elts {
		if keyed, hasKey := element.(*ast.KeyValueExpr); hasKey {
			fields[types.ExprString(keyed.Key)] = keyed.Value
		} else {
			fields[structType.Field(i).Name()] = element
		}
	}
	return fields
}

// shortName spells a type with the names of packages instead of their paths.
func shortName(t types.Type) string { return types.TypeString(t, (*types.Package).Name) }

func isInModule(p *types.Package) bool { return p != nil && strings.HasPrefix(p.Path(), module+"/") }

func pathInModule(p *types.Package) string { return strings.TrimPrefix(p.Path(), module+"/") }

// isInternal reports whether a package is under any of the module's internal directories.
func isInternal(p *types.Package) bool {
	return isInModule(p) && slices.Contains(strings.Split(p.Path(), "/"), "internal")
}
