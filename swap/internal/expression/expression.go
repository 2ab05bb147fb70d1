// Package expression compiles and evaluates the expressions of the built-in processors.
//
// The language is Expr (expr-lang.org), with these differences:
//
//   - Only some of Expr's functions are available (functions.go).
//   - An evaluation is limited in memory and in time (limits.go).
//   - A missing field is an error, not nil (lookup.go).
//   - Comparing values of different types is an error, not false (compare.go).
//   - A whole number is exact at any size (number.go, arithmetic.go).
//   - An error never has a value in it, since that may come from a body (failure.go).
//
// For the limits, the lookups, the comparisons and the arithmetic, the syntax tree is rewritten before it is
// compiled, so that it calls the methods of an evaluation (rewrite.go, rewrite_numbers.go).
package expression

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/vm"

	"github.com/nats-delayer/delayer/internal/config/longliteral"
	"github.com/nats-delayer/delayer/internal/config/regexpcost"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/swap"
)

// Program is a compiled expression. Get it from Compile, and evaluate it with the method for its
// Kind. It is safe for concurrent use.
type Program struct {
	compiled *vm.Program
	source   string
}

// Kind says what an expression must return, and which names it may use.
type Kind uint8

const (
	// Bool is an expression that returns true or false.
	Bool Kind = iota
	// Text is an expression that returns text, or a value that can be written as text.
	Text
	// BoolWithKV is like Bool, but the expression may also use the names exists and value.
	BoolWithKV
	// Value is an expression that returns any value that JSON can hold.
	Value
)

// KVResult is what the kv processor found under a key.
type KVResult struct {
	Exists bool
	Value  string
}

// variables are the names that an expression can use. The names body and headers are not among
// them, because they are rewritten into calls.
type variables struct {
	Subject string    `expr:"subject"`
	ID      string    `expr:"id"`
	Tags    []string  `expr:"tags"`
	Due     time.Time `expr:"due"`
	Now     time.Time `expr:"now"`
	Exists  bool      `expr:"exists"`
	Value   string    `expr:"value"`
	// Evaluation is the first argument of each call that the rewriter adds.
	Evaluation *evaluation `expr:"$evaluation"`
}

// Compile compiles an expression, and reports every mistake that can be found without a message.
func Compile(source string, kind Kind) (*Program, error) {
	if len(source) > regexpcost.MaxSourceBytes {
		return nil, fmt.Errorf("it has %d bytes; use at most %d", len(source), regexpcost.MaxSourceBytes)
	}
	// This check must come before expr.Compile, which compiles every pattern that it finds.
	if regexpcost.Parts(source) > regexpcost.MaxParts {
		return nil, fmt.Errorf("with their repeats written out, its patterns have over %d parts; %s",
			regexpcost.MaxParts, regexpcost.Advice)
	}

	// Expr cannot check the types in our arithmetic. So the mistakes are found with its own, first.
	checked, err := compile(source, kind)
	if err != nil {
		return nil, err
	}
	if err := checkResultType(checked, kind); err != nil {
		return nil, err
	}
	compiled, err := compile(source, kind, expr.Patch(arithmeticRewriter{}))
	if err != nil {
		return nil, err
	}
	return &Program{compiled: compiled, source: source}, nil
}

// compile rewrites an expression and has Expr compile it.
func compile(source string, kind Kind, more ...expr.Option) (*vm.Program, error) {
	paths := fieldPaths{}
	rewriter := &rewriter{paths: paths, allowKV: kind == BoolWithKV}
	options := append(functionOptions(),
		expr.Env(&variables{}),
		expr.MaxNodes(maxNodes),
		expr.Patch(fieldMarker{paths: paths}),
		expr.Patch(rewriter),
		expr.Patch(literalReader{source: []rune(source)}),
	)
	compiled, err := expr.Compile(longliteral.Mask(source), append(options, more...)...)
	// The rewriter's error comes first, because it often explains the cause of Expr's error.
	if err := rewriter.result(); err != nil {
		return nil, err
	}
	if err != nil {
		return nil, explainCompileError(err, source)
	}
	return compiled, nil
}

// checkResultType refuses a program whose result is known to have the wrong type.
func checkResultType(compiled *vm.Program, kind Kind) error {
	if kind == Value {
		return nil
	}
	t := compiled.Node().Type()
	if t == nil || t.Name() == "" {
		return nil // The type depends on the message, and is checked at each evaluation.
	}
	isBool := t.Name() == "bool"
	switch {
	case kind == Text && isBool:
		return fmt.Errorf("it gives a %s; write an expression that gives text", t)
	case kind != Text && !isBool:
		return fmt.Errorf("it gives a %s; write an expression that gives true or false", t)
	}
	return nil
}

// explainCompileError returns an error from Expr as one line with a likely fix.
func explainCompileError(err error, source string) error {
	located, ok := errors.AsType[*file.Error](err)
	if !ok {
		return err
	}
	text := problem.Line(located.Message, 200)
	if name, isUnknown := strings.CutPrefix(text, "unknown name "); isUnknown {
		return explainUnknownName(name, isCalled(source, located.To))
	}
	return fmt.Errorf(`%s, at column %d; write one like body.env != "test"`, text, located.Column+1)
}

// isCalled reports whether the name that ends at a position of the source is followed by arguments.
func isCalled(source string, end int) bool {
	runes := []rune(source)
	rest := string(runes[min(end, len(runes)):])
	return strings.HasPrefix(strings.TrimSpace(rest), "(")
}

// explainUnknownName returns the error for a name that is neither a variable nor a function.
func explainUnknownName(name string, isFunction bool) error {
	if isFunction {
		functions := functionNames()
		return fmt.Errorf("unknown name %s%s; the functions are %s",
			name, problem.Suggest(name, functions), strings.Join(functions, ", "))
	}
	if slices.Contains([]string{"null", "none", "undefined", "nil"}, strings.ToLower(name)) {
		return fmt.Errorf("unknown name %s; write nil", name)
	}
	return fmt.Errorf(`unknown name %s%s; a field is body.%[1]s, a header is headers["X-Id"], and text needs quotes`,
		name, problem.Suggest(name, valueNames))
}

// Bool evaluates a program of kind Bool.
func (p *Program) Bool(msg *swap.Message) (bool, error) {
	return p.BoolWithKV(msg, KVResult{})
}

// BoolWithKV evaluates a program of kind BoolWithKV.
func (p *Program) BoolWithKV(msg *swap.Message, kv KVResult) (bool, error) {
	value, err := p.evaluate(msg, kv)
	if err != nil {
		return false, err
	}
	result, ok := value.(bool)
	if !ok {
		return false, fmt.Errorf("the expression gave %s, not true or false", describe(value))
	}
	return result, nil
}

// Text evaluates a program of kind Text.
func (p *Program) Text(msg *swap.Message) (string, error) {
	value, err := p.evaluate(msg, KVResult{})
	if err != nil {
		return "", err
	}
	return toText(value)
}

// Setting evaluates a program of kind Text whose result is a setting that a message may lack. Null
// becomes "", and the items of a list are joined with commas.
func (p *Program) Setting(msg *swap.Message) (string, error) {
	value, err := p.evaluate(msg, KVResult{})
	if err != nil {
		return "", err
	}
	switch value.(type) {
	case nil:
		return "", nil
	case []any, []string:
		value, err = join(value, ",")
		if err != nil {
			return "", err
		}
	}
	return toText(value)
}

// evaluation is the state of one evaluation of a program. It belongs to the calling goroutine until
// evaluate returns it to the pool.
type evaluation struct {
	machine   vm.VM
	variables variables
	msg       *swap.Message

	// body is the message's body as JSON. It is decoded when the expression first uses it.
	body        any
	bodyDecoded bool

	// bytesMade is the size of all the text and lists that the expression has made so far.
	bytesMade int
	// deadline is zero until the first call of checkTime.
	deadline time.Time
}

var evaluations = sync.Pool{New: func() any { return &evaluation{} }}

func (p *Program) evaluate(msg *swap.Message, kv KVResult) (any, error) {
	e, _ := evaluations.Get().(*evaluation)
	defer func() {
		*e = evaluation{machine: e.machine} // Only the machine's buffers are reused.
		evaluations.Put(e)
	}()
	e.msg = msg
	e.variables = variables{
		Subject:    msg.Subject,
		ID:         msg.ID,
		Tags:       msg.Tags,
		Due:        msg.Due,
		Now:        msg.Now,
		Exists:     kv.Exists,
		Value:      kv.Value,
		Evaluation: e,
	}

	value, err := e.machine.Run(p.compiled, &e.variables)
	if located, ok := errors.AsType[*file.Error](err); ok {
		return nil, p.explainRunError(located, msg.DryRun)
	}
	return value, err
}

// toText returns a value as text, if it has one obvious spelling.
func toText(value any) (string, error) {
	switch v := value.(type) {
	case string:
		return v, nil
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64), nil
	case longNumber:
		return v.decimal()
	case time.Time:
		return v.Format(time.RFC3339Nano), nil
	case int, int64, bool, time.Duration:
		return fmt.Sprint(v), nil
	}
	return "", failuref("%s is not text", describe(value))
}
