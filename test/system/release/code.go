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

const module = "github.com/nats-delayer/delayer/"

// code is the product's packages, with their types and without their tests.
type code []*packages.Package

func load(ctx context.Context) (code, error) {
	if err := requireGuarded(ctx); err != nil {
		return nil, err
	}
	patterns := []string{"./cmd/...", "./internal/..."}
	for _, path := range guarded {
		patterns = append(patterns, "./"+path)
	}
	const mode = packages.NeedName | packages.NeedImports | packages.NeedTypes | packages.NeedSyntax | packages.NeedTypesInfo
	loaded, err := packages.Load(&packages.Config{Context: ctx, Mode: mode}, patterns...)
	if err == nil && packages.PrintErrors(loaded) > 0 {
		err = errors.New("the code does not compile")
	}
	return loaded, err
}

// at returns the package at a path within the module.
func (c code) at(path string) *types.Package {
	if i := slices.IndexFunc(c, func(p *packages.Package) bool { return p.PkgPath == module+path }); i >= 0 {
		return c[i].Types
	}
	return types.NewPackage(module+path, "")
}

func isOurs(p *types.Package) bool { return p != nil && strings.HasPrefix(p.Path(), module) }

// each visits every node of one kind.
func each[Node ast.Node](c code) iter.Seq2[*packages.Package, Node] {
	return func(yield func(*packages.Package, Node) bool) {
		for _, p := range c {
			for _, file := range p.Syntax {
				for node := range ast.Preorder(file) {
					if wanted, is := node.(Node); is && !yield(p, wanted) {
						return
					}
				}
			}
		}
	}
}

// calls visits the calls of the functions whose full names end in one of these.
func (c code) calls(names ...string) iter.Seq2[*packages.Package, *ast.CallExpr] {
	return func(yield func(*packages.Package, *ast.CallExpr) bool) {
		for p, call := range each[*ast.CallExpr](c) {
			callee := typeutil.StaticCallee(p.TypesInfo, call)
			if callee != nil && slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(callee.FullName(), name) }) && !yield(p, call) {
				return
			}
		}
	}
}

// text is the value of an expression that is a constant string.
func text(p *packages.Package, e ast.Expr) (_ string, is bool) {
	if value := p.TypesInfo.Types[e].Value; value != nil && value.Kind() == constant.String {
		return constant.StringVal(value), true
	}
	return "", false
}

func constants(p *types.Package) (found []*types.Const) {
	for _, name := range p.Scope().Names() {
		if c, is := p.Scope().Lookup(name).(*types.Const); is {
			found = append(found, c)
		}
	}
	return found
}

// short spells a type without its packages' paths.
func short(t types.Type) string { return types.TypeString(t, (*types.Package).Name) }
