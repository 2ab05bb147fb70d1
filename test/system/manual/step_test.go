package manual

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// step is one thing that a page asks for.
type step struct {
	line int
	// verb is run or until for a command. Otherwise it is fresh, no-sidecar, file or output.
	verb string
	// text is the command. For file it is the file's name, and for output it is the text that selects
	// the command whose output is checked.
	text string
	// content is the file's content, or the expected output.
	content string

	// calls has the words of each program that the command runs.
	calls [][]string
	skip  bool
	// lasting is set for an export or a cd, whose effect lasts for the rest of the page.
	lasting    bool
	background bool
	// ready is a pattern that a background command prints when it is ready.
	ready string
	// exit is the expected exit status.
	exit int
}

// stepsOfComment reads an HTML comment. A marker that acts at once becomes steps. Any other marker
// is added to the markers that wait for the next code block.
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

// stepsOfBlock turns a code block into steps, as the markers before it say.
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

// apply applies a skip, exit or background marker to the commands that contain its text.
func (m marker) apply(steps []step) error {
	fits := false
	for i := range steps {
		s := &steps[i]
		if !strings.Contains(s.text, m.text) {
			continue
		}
		fits = true
		switch m.verb {
		case "skip":
			s.skip = true
		case "exit":
			status, err := strconv.Atoi(m.argument)
			if err != nil {
				return err
			}
			s.exit = status
			s.background = false
		case "background":
			s.background = true
			s.ready = regexp.QuoteMeta(m.argument)
		}
	}
	if !fits {
		return fmt.Errorf("the marker %s %q fits no command of this block", m.verb, m.text)
	}
	return nil
}

// daemons maps a pattern for each command that keeps running to a pattern for what that command
// prints when it is ready.
var daemons = map[string]string{
	`^(bin/|\./)?delayer serve\b`:       `dispatching|standing by`,
	`^(bin/|\./)?delayer consume\b`:     `consuming|standing by`,
	`^(bin/|\./)?delayer demo.*--serve`: `http://127\.0\.0\.1:\d+`,
	`^nats sub`:                         `Subscribing`,
	`^nats reply`:                       `Listening`,
}

// parseCommands splits a shell script into one step for each command. line is the script's first
// line on the page.
func parseCommands(script string, line int) (steps []step, err error) {
	file, err := syntax.NewParser(syntax.KeepComments(true)).Parse(strings.NewReader(script), "")
	if err != nil {
		return nil, fmt.Errorf("%w; if this block is not commands, mark it as a sample", err)
	}
	for _, statement := range file.Stmts {
		s := step{line: line + int(statement.Pos().Line()) - 1, verb: "run", background: statement.Background}
		for _, comment := range statement.Comments {
			said := strings.TrimSpace(comment.Text)
			if strings.HasPrefix(said, "prints ") || strings.HasPrefix(said, "{") {
				s.content = strings.TrimPrefix(said, "prints ")
			}
		}
		statement.Background = false
		statement.Comments = nil
		s.text = source(statement)
		s.calls = callsOf(statement)
		s.lasting = strings.HasPrefix(s.text, "export ") || strings.HasPrefix(s.text, "cd ") && len(s.calls) == 1
		if ready, isDaemon := s.readyPattern(); isDaemon {
			s.background = true
			s.ready = ready
		}
		steps = append(steps, s)
	}
	return steps, nil
}

// readyPattern looks a command up in daemons.
func (s step) readyPattern() (ready string, isDaemon bool) {
	if len(s.calls) == 0 || strings.Contains(s.text, "--help") {
		return "", false
	}
	for command, ready := range daemons {
		if regexp.MustCompile(command).MatchString(strings.Join(s.calls[0], " ")) {
			return ready, true
		}
	}
	return "", false
}

// callsOf returns the words of each program that a statement runs.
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

// source prints a piece of shell syntax as text.
func source(node syntax.Node) string {
	var out strings.Builder
	_ = syntax.NewPrinter().Print(&out, node) // writing to a strings.Builder cannot fail
	return out.String()
}
