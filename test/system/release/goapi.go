package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/gcexportdata"
	"golang.org/x/tools/go/packages"

	"github.com/nats-delayer/delayer/test/system/internal/baseline"
)

var guarded = []string{"assign", "client", "sidecar", "swap", "test/delayertest"}

// requireGuarded fails if a program could import something that no baseline has.
func requireGuarded(ctx context.Context) error {
	all, err := packages.Load(&packages.Config{Context: ctx, Mode: packages.NeedName | packages.NeedTypes}, "./...")
	for _, p := range all {
		name := strings.TrimPrefix(p.PkgPath, module)
		hidden := p.Name == "main" || slices.Contains(strings.Split(name, "/"), "internal")
		if !hidden && !slices.Contains(guarded, name) && slices.ContainsFunc(p.Types.Scope().Names(), token.IsExported) {
			return fmt.Errorf("users can import %s, and it has no baseline; move it under internal/, or add it to guarded in test/system/release/goapi.go", name)
		}
	}
	return err
}

// apiChanges has apidiff compare each guarded package with its stored export data.
func (c code) apiChanges() (changes []baseline.Change, _ error) {
	for _, name := range guarded {
		now := c.at(name)
		change := baseline.Change{Path: filepath.Join(baselineDir, path.Base(name)+".api"), Why: "users' programs would not compile, or would mean something else"}
		before, err := readAPI(change.Path, now)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", change.Path, err)
		}
		for _, difference := range apidiff.Changes(before, now).Changes {
			if difference.Compatible {
				change.Added = append(change.Added, difference.Message)
			} else {
				change.Broken = append(change.Broken, difference.Message)
			}
		}
		// With no set of files, it has no positions, and so no paths of this machine.
		var data bytes.Buffer
		if err := gcexportdata.Write(&data, token.NewFileSet(), now); err != nil {
			return nil, err
		}
		change.Content = data.Bytes()
		changes = append(changes, change)
	}
	return changes, nil
}

func readAPI(file string, like *types.Package) (*types.Package, error) {
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return types.NewPackage(like.Path(), like.Name()), nil
	}
	if err != nil {
		return nil, err
	}
	return gcexportdata.Read(bytes.NewReader(data), token.NewFileSet(), map[string]*types.Package{}, like.Path())
}

// reachedLines lists the fields and methods of other packages' types that a guarded one hands out, as
// by an alias. apidiff knows those by their names alone.
func (c code) reachedLines() []string {
	r := reach{seen: map[*types.TypeName]bool{}}
	for _, name := range guarded {
		scope := c.at(name).Scope()
		for _, name := range scope.Names() {
			if token.IsExported(name) {
				r.visit(scope.Lookup(name).Type())
			}
		}
	}
	return r.lines
}

type reach struct {
	seen  map[*types.TypeName]bool
	lines []string
}

func (r *reach) visit(t types.Type) {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		r.visitNamed(t)
	case *types.Map:
		r.visit(t.Key())
		r.visit(t.Elem())
	case interface{ Elem() types.Type }:
		r.visit(t.Elem())
	case *types.Signature:
		for _, v := range slices.AppendSeq(slices.Collect(t.Params().Variables()), t.Results().Variables()) {
			r.visit(v.Type())
		}
	}
}

func (r *reach) visitNamed(t *types.Named) {
	for argument := range t.TypeArgs().Types() {
		r.visit(argument)
	}
	if !isOurs(t.Obj().Pkg()) || r.seen[t.Obj()] {
		return
	}
	r.seen[t.Obj()] = true
	var members []types.Object
	if fields, is := t.Underlying().(*types.Struct); is {
		for field := range fields.Fields() {
			members = append(members, field)
		}
	}
	var receiver types.Type = t
	if !types.IsInterface(t) {
		receiver = types.NewPointer(t)
	}
	for method := range types.NewMethodSet(receiver).Methods() {
		members = append(members, method.Obj())
	}
	r.visit(t.Underlying())
	listed := !slices.Contains(guarded, strings.TrimPrefix(t.Obj().Pkg().Path(), module))
	for _, member := range members {
		if !member.Exported() {
			continue
		}
		if r.visit(member.Type()); listed {
			r.lines = append(r.lines, short(t)+"."+member.Name()+" "+short(unnamed(member.Type())))
		}
	}
}

// unnamed drops the names of a function's parameters, which are no promise.
func unnamed(t types.Type) types.Type {
	signature, is := t.(*types.Signature)
	if !is {
		return t
	}
	strip := func(tuple *types.Tuple) *types.Tuple {
		var vars []*types.Var
		for v := range tuple.Variables() {
			vars = append(vars, types.NewParam(token.NoPos, nil, "", v.Type()))
		}
		return types.NewTuple(vars...)
	}
	return types.NewSignatureType(nil, nil, nil, strip(signature.Params()), strip(signature.Results()), signature.Variadic())
}
