package main

import (
	"fmt"
	"go/ast"
	"go/constant"
	"go/types"
	"regexp"
	"strings"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/source"
)

// The functions in this file find promised words by their form in the source. If the source changes
// so that one of them finds less, the guard fails, because the released entries are then missing.

var headerName = regexp.MustCompile(`^Delayer-[A-Za-z-]+$`)

// headerEntries returns every constant string that spells a header, in any package.
func (c code) headerEntries() []string {
	var entries []string
	for p, e := range nodes[ast.Expr](c) {
		if name, _ := constantString(p, e); headerName.MatchString(name) {
			entries = append(entries, name)
		}
	}
	return entries
}

// errorCodeEntries returns the codes of errors, and the API's other words that programs match on.
func (c code) errorCodeEntries() []string {
	var entries []string
	for p, call := range c.calls("internal/wire/problem.New") {
		if code, isConstant := constantString(p, call.Args[0]); isConstant {
			entries = append(entries, "error "+code)
		}
	}
	for p, literal := range nodes[*ast.CompositeLit](c) {
		if code, isConstant := constantString(p, literalFields(p, literal)["Code"]); isConstant {
			entries = append(entries, "error "+code)
		}
	}
	for kind, path := range map[string]string{"error": "internal/wire/problem", "word": "internal/wire/api"} {
		for _, word := range c.constants(path) {
			if word.Exported() && word.Val().Kind() == constant.String {
				entries = append(entries, kind+" "+constant.StringVal(word.Val()))
			}
		}
	}
	return entries
}

func stateEntries() []string {
	var entries []string
	for state := model.Pending; state <= model.Dead; state++ {
		entries = append(entries, "state "+state.String())
	}
	return entries
}

// exitStatusEntries returns the command's integer constants whose names begin with "exit".
func (c code) exitStatusEntries() []string {
	var entries []string
	for _, status := range c.constants("cmd/delayer") {
		meaning, isStatus := strings.CutPrefix(status.Name(), "exit")
		if isStatus && status.Val().Kind() == constant.Int {
			entries = append(entries, fmt.Sprintf("exit status %s: %s", status.Val(), meaning))
		}
	}
	return entries
}

func configFileEntries() []string {
	var entries []string
	for _, key := range conf.SettingKeys {
		entries = append(entries, "config file: "+key)
	}
	for _, key := range source.Options {
		entries = append(entries, "config file: sources."+key)
	}
	return entries
}

// routeEntries returns the HTTP routes, without those that only the dashboard's own page uses.
func (c code) routeEntries() []string {
	var entries []string
	for p, call := range c.calls("net/http.ServeMux).Handle", "net/http.ServeMux).HandleFunc") {
		route, _ := constantString(p, call.Args[0])
		// A pattern with no method only leads to another mux, or belongs to Go's profiler.
		hasMethod := strings.Contains(route, " /")
		if hasMethod && !strings.Contains(route, " /ui/") {
			entries = append(entries, route)
		}
	}
	return entries
}

// requestTypeEntries says which JSON types each request takes and gives. It reads the service's
// table of endpoints, in which a handler with JSON bodies is written as request.Typed(function).
func (c code) requestTypeEntries() []string {
	deployment, _ := names.New("", "") // the defaults are valid
	var entries []string
	for p, literal := range nodes[*ast.CompositeLit](c) {
		fields := literalFields(p, literal)
		verb, hasVerb := constantString(p, fields["verb"])
		typed, isCall := fields["handle"].(*ast.CallExpr)
		if !hasVerb || !isCall || len(typed.Args) != 1 {
			continue
		}
		// The function has the form func(ctx, target, Request) (Reply, error).
		function, isFunction := p.TypesInfo.TypeOf(typed.Args[0]).(*types.Signature)
		if !isFunction || function.Params().Len() != 3 {
			continue
		}
		target, _ := constantString(p, fields["target"])
		request := "request " + deployment.API(verb, target)
		entries = append(entries,
			request+" takes "+shortName(types.Unalias(function.Params().At(2).Type())),
			request+" gives "+shortName(types.Unalias(function.Results().At(0).Type())),
		)
	}
	return entries
}

// namingEntries returns one example each of how a subject's partition is chosen, and of how an ID is
// escaped in a bucket's key.
func namingEntries() ([]string, error) {
	deployment, err := names.New("", "")
	if err != nil {
		return nil, err
	}
	return []string{
		fmt.Sprint("of 1000 partitions, orders.timeout is in ", deployment.Partition("orders.timeout", 1000)),
		"in a key, #é.a_b-c is " + names.EscapeToken("#é.a_b-c"),
	}, nil
}
