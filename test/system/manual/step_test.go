package manual

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// step is a command, or else what its verb says: fresh, no-sidecar, file or output.
type step struct {
	line int
	verb string
	// text is the command, the file's name, or what picks the command whose output is meant.
	text string
	// content is the file's, or the output.
	content string

	// calls are the words of each program that the command runs.
	calls                     [][]string
	skip, lasting, background bool
	ready                     string
	exit                      int
}

func stepsOfComment(comment string, line int, markers []marker) ([]step, []marker, error) {
	if !markerStart.MatchString(comment) {
		return nil, markers, nil
	}
	m, err := parseMarker(comment)
	switch m.verb {
	case "fresh", "no-sidecar":
		return []step{{line: line, verb: m.verb}}, markers, nil
	case "run", "until":
		steps, err := parseCommands(m.argument, line)
		for i := range steps {
			steps[i].verb = m.verb
		}
		return steps, markers, err
	}
	return nil, append(markers, m), err
}

func stepsOfBlock(content string, line int, isShell bool, markers []marker) ([]step, error) {
	for _, m := range markers {
		switch m.verb {
		case "sample":
			return nil, nil
		case "file":
			return []step{{line: line, verb: m.verb, text: m.argument, content: content}}, nil
		case "output":
			return []step{{line: line, verb: m.verb, text: m.text, content: content}}, nil
		}
	}
	if !isShell {
		content = ""
	}
	steps, err := parseCommands(content, line)
	for _, m := range markers {
		if err == nil {
			err = m.apply(steps)
		}
	}
	return steps, err
}

func (m marker) apply(steps []step) (err error) {
	err = fmt.Errorf("the marker %s %q fits no command of this block", m.verb, m.text)
	for i := range steps {
		if s := &steps[i]; strings.Contains(s.text, m.text) {
			switch err = nil; m.verb {
			case "skip":
				s.skip = true
			case "exit":
				s.exit, err = strconv.Atoi(m.argument)
				s.background = false
			case "background":
				s.background, s.ready = true, regexp.QuoteMeta(m.argument)
			}
		}
	}
	return err
}

// daemons are the commands that go on, each with a pattern of what it prints when it is ready.
var daemons = map[string]string{
	`^(bin/|\./)?delayer serve\b`:       `dispatching|standing by`,
	`^(bin/|\./)?delayer consume\b`:     `consuming|standing by`,
	`^(bin/|\./)?delayer demo.*--serve`: `http://127\.0\.0\.1:\d+`,
	`^nats sub`:                         `Subscribing`,
	`^nats reply`:                       `Listening`,
}

func parseCommands(script string, line int) (steps []step, err error) {
	file, err := syntax.NewParser(syntax.KeepComments(true)).Parse(strings.NewReader(script), "")
	if err != nil {
		return nil, fmt.Errorf("%w; if this block is not commands, mark it as a sample", err)
	}
	for _, statement := range file.Stmts {
		s := step{line: line + int(statement.Pos().Line()) - 1, verb: "run", background: statement.Background}
		for _, comment := range statement.Comments {
			if said := strings.TrimSpace(comment.Text); strings.HasPrefix(said, "prints ") || strings.HasPrefix(said, "{") {
				s.content = strings.TrimPrefix(said, "prints ")
			}
		}
		statement.Background, statement.Comments = false, nil
		s.text, s.calls = source(statement), callsOf(statement)
		s.lasting = strings.HasPrefix(s.text, "export ") || strings.HasPrefix(s.text, "cd ") && len(s.calls) == 1
		for command, ready := range daemons {
			if len(s.calls) > 0 && regexp.MustCompile(command).MatchString(strings.Join(s.calls[0], " ")) && !strings.Contains(s.text, "--help") {
				s.background, s.ready = true, ready
			}
		}
		steps = append(steps, s)
	}
	return steps, nil
}

func callsOf(statement *syntax.Stmt) (calls [][]string) {
	syntax.Walk(statement, func(node syntax.Node) bool {
		if call, ok := node.(*syntax.CallExpr); ok && len(call.Args) > 0 {
			words := make([]string, len(call.Args))
			for i, word := range call.Args {
				words[i] = source(word)
			}
			calls = append(calls, words)
		}
		return true
	})
	return calls
}

func source(node syntax.Node) string {
	var out strings.Builder
	_ = syntax.NewPrinter().Print(&out, node) // a builder takes every write
	return out.String()
}
