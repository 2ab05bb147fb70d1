// Package expression compiles and runs the expressions of processors. They are expr-lang's, with a
// part of its functions, bounds on size, memory and time, and no silence about a missing field.
package expression

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/vm"

	"github.com/nats-delayer/delayer/internal/config/regexpcost"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/swap"
)

const (
	maxNodes = 500
	// maxBytes is for all the text and lists that one run makes.
	maxBytes = 8 << 20
	maxTime  = time.Second
)

// Program is safe for concurrent use.
type Program struct{ compiled *vm.Program }

// Entry is a key of a bucket, for an expression that sees one.
type Entry struct {
	Exists bool
	Value  string
}

// scope is what an expression can name, besides body and headers, which are rewritten into calls.
type scope struct {
	Subject string    `expr:"subject"`
	ID      string    `expr:"id"`
	Tags    []string  `expr:"tags"`
	Due     time.Time `expr:"due"`
	Now     time.Time `expr:"now"`
	Exists  bool      `expr:"exists"`
	Value   string    `expr:"value"`
	Run     *run      `expr:"$run"`
}

// Result is what an expression must give.
type Result uint8

// The results.
const (
	Truth Result = iota
	Text
	// TruthOfEntry may also name exists and value.
	TruthOfEntry
)

// Compile checks all that can be known without a message.
func Compile(source string, result Result) (*Program, error) {
	if len(source) > regexpcost.MaxSourceBytes {
		return nil, fmt.Errorf("it has %d bytes; use at most %d", len(source), regexpcost.MaxSourceBytes)
	}
	// Before Expr, which compiles each pattern that it meets.
	if regexpcost.Parts(source) > regexpcost.MaxParts {
		return nil, fmt.Errorf("with their repeats written out, its patterns have over %d parts; %s", regexpcost.MaxParts, regexpcost.Advice)
	}
	rewriter := newRewriter(result == TruthOfEntry)
	options := append(functions(), expr.Env(&scope{}), expr.MaxNodes(maxNodes), expr.Patch(lenience{rewriter}), expr.Patch(rewriter))
	compiled, err := expr.Compile(source, options...)
	if refusal := rewriter.refusal(); refusal != nil {
		return nil, refusal
	}
	if err != nil {
		return nil, explain(err)
	}
	if t := compiled.Node().Type(); t != nil && t.Name() != "" && (t.Name() == "bool") == (result == Text) {
		return nil, fmt.Errorf("it gives a %s; write one that gives %s", t, [...]string{Truth: "true or false", Text: "text", TruthOfEntry: "true or false"}[result])
	}
	return &Program{compiled}, nil
}

func explain(err error) error {
	var located *file.Error
	if !errors.As(err, &located) {
		return err
	}
	text := problem.Line(located.Message, 200)
	if name, isUnknown := strings.CutPrefix(text, "unknown name "); isUnknown {
		return fmt.Errorf(`%s; the nearest is %s, a field is body.%s, a header is headers["X-Id"], and text needs quotes`, text, problem.Nearest(strings.ToLower(name), knownNames()), name)
	}
	return fmt.Errorf(`%s, at column %d; write one like body.env != "test"`, text, located.Column+1)
}

// run is one evaluation.
type run struct {
	machine vm.VM
	scope   scope
	msg     *swap.Message

	body     any
	decoded  bool
	bytes    int
	deadline time.Time
}

var runs = sync.Pool{New: func() any { return &run{} }}

func (p *Program) run(msg *swap.Message, entry Entry) (any, error) {
	r, _ := runs.Get().(*run)
	defer func() {
		*r = run{machine: r.machine}
		runs.Put(r)
	}()
	r.msg, r.scope = msg, scope{msg.Subject, msg.ID, msg.Tags, msg.Due, msg.Now, entry.Exists, entry.Value, r}
	value, err := r.machine.Run(p.compiled, &r.scope)
	if located := (*file.Error)(nil); errors.As(err, &located) {
		err = errors.New(located.Message)
	}
	return value, err
}

// Truth runs a program that must give true or false.
func (p *Program) Truth(msg *swap.Message, entry Entry) (bool, error) {
	value, err := p.run(msg, entry)
	truth, isTruth := value.(bool)
	if err == nil && !isTruth {
		err = fmt.Errorf("the expression gave %s, not true or false", describe(value))
	}
	return truth, err
}

// Text runs a program that must give text, or something that has one plain spelling.
func (p *Program) Text(msg *swap.Message) (string, error) {
	value, err := p.run(msg, Entry{})
	if err != nil {
		return "", err
	}
	return textOf(value)
}

func textOf(value any) (string, error) {
	switch v := value.(type) {
	case string:
		return v, nil
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64), nil
	case time.Time:
		return v.Format(time.RFC3339Nano), nil
	case int, int64, bool, time.Duration:
		return fmt.Sprint(v), nil
	}
	return "", fmt.Errorf("%s is not text", describe(value))
}

func describe(value any) string {
	switch v := value.(type) {
	case nil:
		return "null"
	case string:
		return "the text " + problem.Quote(v)
	case map[string]any:
		return "an object"
	case []any, []string:
		return "a list"
	case int, float64, bool:
		return fmt.Sprint(v)
	}
	return fmt.Sprintf("a %T", value)
}
