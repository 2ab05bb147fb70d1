package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/tools/go/packages"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

// internalSource is the package internal/model, which every source in these tests can use.
const internalSource = `package model
type Key struct{}
type Row struct{ ID string }
type Entry struct{ Seq int }`

// compile type-checks internal/model, and a package at a path whose declarations are given.
func compile(t *testing.T, path, declarations string) code {
	t.Helper()
	name := path[strings.LastIndex(path, "/")+1:]
	header := "package " + name + "\nimport \"" + module + "/internal/model\"\nvar _ model.Key\n"
	var compiled code
	for _, source := range [][2]string{{"internal/model", internalSource}, {path, header + declarations}} {
		p := &packages.Package{Fset: token.NewFileSet(), TypesInfo: &types.Info{
			Types: map[ast.Expr]types.TypeAndValue{},
			Defs:  map[*ast.Ident]types.Object{},
			Uses:  map[*ast.Ident]types.Object{},
		}}
		p.Syntax = []*ast.File{rig.Must(parser.ParseFile(p.Fset, "source.go", source[1], 0))(t)}
		config := types.Config{Importer: firstPackage(compiled)}
		p.Types = rig.Must(config.Check(module+"/"+source[0], p.Fset, p.Syntax, p.TypesInfo))(t)
		p.Name = p.Types.Name()
		compiled = append(compiled, p)
	}
	return compiled
}

// firstPackage is an importer that answers every import with the first package that was compiled.
type firstPackage code

func (c firstPackage) Import(string) (*types.Package, error) { return c[0].Types, nil }

func apiOf(t *testing.T, path, declarations string) publicAPI {
	t.Helper()
	return describeAPI(compile(t, path, declarations).importable())
}

// keeps reports whether all the old entries are among the new ones.
func keeps(old, current []string) bool {
	return !slices.ContainsFunc(old, func(entry string) bool { return !slices.Contains(current, entry) })
}

func TestSealedNamesAreLeftOutAndAllOthersAreListed(t *testing.T) {
	for _, c := range []struct{ declarations, public string }{
		{`func F(model.Key) {}; func G(*model.Row) {}`, ""},
		{`type T struct{}; func New(model.Key) *T { return nil }; func (*T) M() model.Row { panic(0) }`, ""},
		{`type T struct{}; type U struct{}; func New(model.Key) T { panic(0) }; func (T) M() map[int]U { return nil }`, ""},
		{`type Hook interface{ M() }; func New(model.Key, Hook) {}`, ""},
		{`type T struct{}; func (T) Sealed(model.Key) {}; func (*T) Open() {}`, "p.T p.T.Open"},
		{`type T struct{ Field int }; func New(model.Key) T { panic(0) }`, "p.T p.T.Field"},
		{`type T struct{}; func New(model.Key) T { panic(0) }; func Open() T { panic(0) }`, "p.Open p.T"},
		{`type T int; const C T = 1; func F(model.Key, T) {}`, "p.C p.T"},
		{`type Row = model.Row; func F(model.Row) {}`, "p.F p.Row p.Row.ID"},
		{`var V error`, "p.V"},
	} {
		api := apiOf(t, "p", c.declarations)
		var names []string
		for _, entry := range api.entries {
			names = append(names, strings.Fields(entry)[0])
		}
		slices.Sort(names)
		rig.Equal(t, c.declarations, strings.Join(slices.Compact(names), " "), c.public)
		rig.Equal(t, "the mistakes in "+c.declarations, len(api.mistakes), 0)
	}
}

func TestANameThatMustNotBePublicIsAMistake(t *testing.T) {
	for _, c := range []struct{ path, declarations, want string }{
		{"p", `func F() []model.Row { return nil }`, "p.F is public and uses the internal type internal/model.Row"},
		{"p", `type T struct{ Row *model.Row }`, "p.T.Row is public and uses the internal type"},
		{"p", `func F(func(model.Row)) {}`, "p.F is public and uses the internal type"},
		{"assign/fleet", `const Limit = 1`, "assign/fleet.Limit is public"},
		{"swap/builtin", `func All() {}`, "swap/builtin.All is public"},
	} {
		mistakes := apiOf(t, c.path, c.declarations).mistakes
		rig.Equal(t, "the number of mistakes in "+c.declarations, len(mistakes), 1)
		rig.Contains(t, mistakes[0].Error(), c.want)
	}
}

func TestAnEntryIsLostExactlyWhenAGoProgramCouldBreak(t *testing.T) {
	for _, c := range []struct {
		before, after string
		compatible    bool
	}{
		{`func F(a int) {}`, `func F(b int) {}; func G() {}`, true},
		{`type T struct{ A int }`, `type T struct{ A, B int; c bool }`, true},
		{`type T struct{}; func (*T) M() {}`, `type T struct{}; func (T) M() {}`, true},
		{`type Row struct{ ID string }`, `type Row = model.Row`, true},
		{`type Option func(*a); type a struct{}`, `type Option func(*b); type b struct{}`, true},
		{`type I interface{ m() }`, `type I interface{ m(); N() }`, true},
		{`func F() {}`, ``, false},
		{`func F() {}`, `func F(...int) {}`, false},
		{`func F() {}`, `func F(model.Key) {}`, false},
		{`const C = 1`, `const C = 2`, false},
		{`type T struct{ A int }`, `type T struct{ A int64 }`, false},
		{`type T struct{ A int }`, `type T struct{ A int; b []int }`, false},
		{`type T struct{}; func (T) M() {}`, `type T struct{}; func (*T) M() {}`, false},
		{`type I interface{ M() }`, `type I interface{ M(); N() }`, false},
		{`type I interface{ M() }`, `type I interface{ M(); n() }`, false},
		{`type Row = model.Row`, `type Row = model.Entry`, false},
	} {
		got := keeps(apiOf(t, "p", c.before).entries, apiOf(t, "p", c.after).entries)
		rig.Equal(t, "whether {"+c.after+"} keeps {"+c.before+"}", got, c.compatible)
	}
}

func TestTheFirstReleaseIsReadAndCompared(t *testing.T) {
	released := rig.Must(readFirstRelease("baseline/released"))(t)
	entries := releasedEntries(released)
	rig.Contains(t, strings.Join(entries, "\n"), "client.Client.Cancel func(", "sidecar.Run func(", "swap.Message.Body field")
	emptied := compile(t, "client", "").importable()
	rig.Contains(t, strings.Join(incompatibleChanges(released, emptied), "\n"), "Client: removed", "swap: removed")
}

func TestAnEntryIsLostExactlyWhenTheJSONChanges(t *testing.T) {
	entriesOf := func(fields string) []string {
		return compile(t, "p", "type T struct{"+strings.ReplaceAll(fields, "'", "`")+"}").jsonEntries()
	}
	before := entriesOf(`N int 'json:"n"'; Seq int`)
	for after, compatible := range map[string]bool{
		`Number uint64 'json:"n"'; model.Entry; More bool`: true,
		`N int 'json:"number"'; Seq int`:                   false,
		`N string 'json:"n"'; Seq int`:                     false,
		`N int 'json:"n,omitempty"'; Seq int`:              false,
		`N int 'json:"n"'; Sequence int`:                   false,
	} {
		rig.Equal(t, after, keeps(before, entriesOf(after)), compatible)
	}
}

func TestWrappedAndGroupedHelpIsRead(t *testing.T) {
	const help = `Does things.

Aliases:
  x, y

Message Commands:
  pub         Schedule a message, with a description
              that is wrapped

Additional Commands:
  help        Help about any command

Flags:
  -h, --help        help for x
  -m, --mode word   how to do it: fast,
                    slow [$X_MODE] (default
                    fast)
      --quiet       say nothing (default: no)
`
	entries, subcommands := parseHelp("x", help)
	rig.Equal(t, "the subcommands", strings.Join(subcommands, " "), "pub")
	rig.Equal(t, "the entries", strings.Join(entries, "; "), "x; x is called x; x is called y; "+
		"x --mode VALUE $X_MODE = fast; x --mode is also -m; x --mode takes fast; x --mode takes slow; x --quiet")
}

func TestAChangedFixtureOrAFormatWithNoFixtureIsNoticed(t *testing.T) {
	checkout := func(sample string) fstest.MapFS {
		files := fstest.MapFS{fixtureDirs[0] + "/record-1.bin": {Data: []byte(sample)}}
		for _, dir := range fixtureDirs {
			files[dir+"/notes.txt"] = &fstest.MapFile{}
		}
		return files
	}
	before := rig.Must(fixtureEntries(checkout("DLYR\x01a"), map[string]int{"DLYR": 1}))(t)
	after := rig.Must(fixtureEntries(checkout("DLYR\x01b"), map[string]int{"DLYR": 1}))(t)
	rig.Equal(t, "whether a changed fixture keeps its entry", keeps(before, after), false)
	_, err := fixtureEntries(checkout("DLYR\x01a"), map[string]int{"DLYR": 2})
	rig.Equal(t, "whether a version with no fixture is an error", err != nil, true)
}
