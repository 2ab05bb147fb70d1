package expression

import (
	"strings"

	"github.com/expr-lang/expr/ast"
)

// literalReader is the third walk. It reads each literal that a float64 could round again from the source, as
// a number in a body is read. Any other literal keeps the type that Expr gave it, since stored rules rely on
// that: a duration times 1.0 is a number.
type literalReader struct {
	source []rune
}

func (r literalReader) Visit(node *ast.Node) {
	literal, isFloat := (*node).(*ast.FloatNode)
	if !isFloat || literal.Location().From == literal.Location().To {
		return
	}
	text := string(r.source[literal.Location().From:literal.Location().To])
	if number := parseNumber(strings.ReplaceAll(text, "_", "")); isLarge(number) {
		// A call hides the type, which Expr would not take for a number.
		replaceWithCall(node, "$meterResult", &ast.ConstantNode{Value: number})
	}
}

// arithmeticRewriter is the last walk. It replaces Expr's operators and functions on numbers with those of
// arithmetic.go.
type arithmeticRewriter struct{}

func (arithmeticRewriter) Visit(node *ast.Node) {
	switch n := (*node).(type) {
	case *ast.UnaryNode:
		if n.Operator == "-" {
			rewriteFunction(node, "negate", []ast.Node{n.Node})
		}
	case *ast.BinaryNode:
		if o := operators[n.Operator]; o != nil {
			replaceWithCall(node, "$operate", &ast.ConstantNode{Value: o}, n.Left, n.Right)
		}
	case *ast.BuiltinNode:
		if numberFunctions[n.Name] != nil {
			rewriteFunction(node, n.Name, n.Arguments)
		}
	}
}

// rewriteFunction replaces a node with a call to one of the numberFunctions.
func rewriteFunction(node *ast.Node, name string, arguments []ast.Node) {
	// sum(list, term) is sum(map(list, term)).
	if name == "sum" && len(arguments) == 2 {
		mapped := &ast.BuiltinNode{Name: "map", Arguments: arguments}
		mapped.SetLocation((*node).Location())
		arguments = []ast.Node{mapped}
	}
	replaceWithCall(node, "$number", append([]ast.Node{&ast.StringNode{Value: name}}, arguments...)...)
}
