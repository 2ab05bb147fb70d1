package main

import (
	"fmt"
	"go/ast"
	"go/constant"
	"go/types"
	"regexp"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/tracker"
)

var headerName = regexp.MustCompile(`^Delayer-[A-Za-z-]+$`)

// headerLines finds every constant that spells a header, in whichever package.
func (c code) headerLines() (lines []string) {
	for p, e := range each[ast.Expr](c) {
		if name, _ := text(p, e); headerName.MatchString(name) {
			lines = append(lines, name)
		}
	}
	return lines
}

// codeLines has the codes of errors, and the other words that programs match on.
func (c code) codeLines() (lines []string) {
	for p, call := range c.calls("internal/wire/problem.New") {
		if code, is := text(p, call.Args[0]); is {
			lines = append(lines, "error "+code)
		}
	}
	for p, field := range each[*ast.KeyValueExpr](c) {
		if code, is := text(p, field.Value); is && types.ExprString(field.Key) == "Code" {
			lines = append(lines, "error "+code)
		}
	}
	for kind, path := range map[string]string{"error": "internal/wire/problem", "word": "internal/wire/api"} {
		for _, word := range constants(c.at(path)) {
			if word.Exported() && word.Val().Kind() == constant.String {
				lines = append(lines, kind+" "+constant.StringVal(word.Val()))
			}
		}
	}
	for state := tracker.Pending; state <= tracker.Dead; state++ {
		lines = append(lines, "state "+state.String())
	}
	return lines
}

func (c code) exitLines() (lines []string) {
	for _, status := range constants(c.at("cmd/delayer")) {
		if meaning, is := strings.CutPrefix(status.Name(), "exit"); is && status.Val().Kind() == constant.Int {
			lines = append(lines, fmt.Sprintf("exit status %s: %s", status.Val(), meaning))
		}
	}
	return lines
}

// routeLines leaves out what only the dashboard's own page asks for.
func (c code) routeLines() (lines []string) {
	for p, call := range c.calls("net/http.ServeMux).Handle", "net/http.ServeMux).HandleFunc") {
		// A pattern with no method only leads to another mux, or is Go's profiler.
		if route, _ := text(p, call.Args[0]); strings.Contains(route, " /") && !strings.Contains(route, " /ui/") {
			lines = append(lines, route)
		}
	}
	return lines
}

// verbLines reads the service's table of endpoints, whose rows are a name, a verb, a target and a handler.
func (c code) verbLines() (lines []string) {
	deployment, _ := names.New("", "") // the defaults are valid
	for p, row := range each[*ast.CompositeLit](c) {
		fields, is := p.TypesInfo.TypeOf(row).(*types.Struct)
		if !is || fields.NumFields() != 4 || len(row.Elts) != 4 || short(fields.Field(3).Type()) != "service.handler" {
			continue
		}
		verb, _ := text(p, row.Elts[1])
		target, _ := text(p, row.Elts[2])
		line := "request " + deployment.API(verb, target)
		lines = append(lines, line)
		if typed, is := row.Elts[3].(*ast.CallExpr); is {
			if handle, is := p.TypesInfo.TypeOf(typed.Args[0]).(*types.Signature); is {
				lines = append(lines, line+" takes "+short(handle.Params().At(2).Type()), line+" gives "+short(handle.Results().At(0).Type()))
			}
		}
	}
	return lines
}

func subjectLines() ([]string, error) {
	d, err := names.New("", "")
	if err != nil {
		return nil, err
	}
	lines := []string{
		"bucket " + d.CancelBucket(), "bucket " + d.ControlBucket(), "bucket " + d.GroupsBucket(),
		fmt.Sprint("of 1000 partitions, orders.timeout is in ", d.Partition("orders.timeout", 1000)),
		"in a key, #é.a_b-c is " + names.EscapeToken("#é.a_b-c"),
	}
	for _, spec := range (jetstream.Layout{Names: d, Subjects: []string{">"}}).Specs(1 << 20) {
		stream := "stream " + spec.Config.Name
		for _, subject := range spec.Config.Subjects {
			lines = append(lines, stream+" captures "+subject)
		}
		for key := range spec.Config.Metadata {
			lines = append(lines, stream+" has the metadata "+key)
		}
		if transform := spec.Config.SubjectTransform; transform != nil {
			lines = append(lines, stream+" turns "+transform.Source+" into "+transform.Destination)
		}
	}
	return lines, nil
}
