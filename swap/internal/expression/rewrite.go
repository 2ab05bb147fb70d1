package expression

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/expr-lang/expr/ast"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// An expression's syntax tree is walked before it is compiled: by a fieldMarker, by a rewriter, and
// then for its numbers. Each walk visits the children of a node before the node. For example,
//
//	body.user.tz ?? "UTC"
//
// becomes this, where each call also takes $evaluation as its first argument:
//
//	$field($field($body(), "user", true, `body has no "user"`), "tz", true, `body.user has no "tz"`) ?? "UTC"

// fieldPaths has, for each field lookup, the words that say that the field is missing. They are
// made from the source, because a key that is computed may come from a body.
type fieldPaths map[*ast.MemberNode]string

// fieldMarker is the first walk. It marks as optional the fields that may be missing, which are
// those at or after a ?. and those before a ??. It also fills in the paths, while the tree still
// has the form that the user wrote.
type fieldMarker struct {
	paths fieldPaths
}

func (m fieldMarker) Visit(node *ast.Node) {
	switch n := (*node).(type) {
	case *ast.MemberNode:
		if inner, ok := n.Node.(*ast.MemberNode); ok && inner.Optional {
			n.Optional = true
		}
		m.paths[n] = n.Node.String() + " has no " + describeKey(n.Property)
	case *ast.BinaryNode:
		if n.Operator == "??" {
			markOptional(n.Left)
		}
	}
}

func describeKey(key ast.Node) string {
	switch k := key.(type) {
	case *ast.StringNode:
		return problem.Quote(k.Value)
	case *ast.IntegerNode, *ast.UnaryNode:
		return "item " + k.String()
	}
	return "field or item at " + key.String()
}

// markOptional marks every field of the lookup that stands just before a ??.
func markOptional(node ast.Node) {
	switch n := node.(type) {
	case *ast.ChainNode:
		markOptional(n.Node)
	case *ast.MemberNode:
		n.Optional = true
		markOptional(n.Node)
	case *ast.BinaryNode:
		// In a ?? b ?? c, the left side of the second ?? is (a ?? b), and b has not been marked yet.
		if n.Operator == "??" {
			markOptional(n.Right)
		}
	}
}

// rewriter is the second walk. It replaces each lookup and comparison with a call that can explain
// its failure, and wraps a meter around everything that can loop or grow. It also refuses the parts
// of the language that are not supported. Call result after the walk.
type rewriter struct {
	paths fieldPaths
	// allowKV allows the names exists and value.
	allowKV bool

	// bareHeaders counts the uses of "headers" that have not turned out to be part of a lookup.
	bareHeaders int
	// err is the first mistake that was found.
	err error
}

// result returns the first mistake in the expression, or nil.
func (r *rewriter) result() error {
	if r.err == nil && r.bareHeaders > 0 {
		return errors.New(`headers needs a name, as in headers["Region"] or "Region" in headers`)
	}
	return r.err
}

func (r *rewriter) refuse(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

func (r *rewriter) Visit(node *ast.Node) {
	switch n := (*node).(type) {
	case *ast.IdentifierNode:
		r.visitName(node, n.Value)
	case *ast.MemberNode:
		r.visitMember(node, n)
	case *ast.BinaryNode:
		r.visitOperator(node, n)

	// $field handles ?. itself, so Expr must not handle it too.
	case *ast.ChainNode:
		*node = n.Node
	case *ast.SliceNode:
		n.Optional = false

	case *ast.BuiltinNode, *ast.CallNode:
		replaceWithCall(node, "$meterResult", n)
	case *ast.PredicateNode:
		replaceWithCall(&n.Node, "$meterLoop", n.Node)
	case *ast.VariableDeclaratorNode:
		r.refuse("let is not supported; write the value out where it is used")
	}
}

func (r *rewriter) visitName(node *ast.Node, name string) {
	switch {
	case (*node).Location().To == 0:
		// The rewriter added this name. It meets it again because a < b < c has b in two places.
	case name == "body":
		replaceWithCall(node, "$body")
	case name == "headers":
		r.bareHeaders++
	case name[0] == '$':
		r.refuse("%s is not supported; use subject, id, tags, headers, body, due or now", problem.Line(name, 80))
	case (name == "exists" || name == "value") && !r.allowKV:
		r.refuse("%s is only for a kv processor's keep; for a field of the body, write body.%[1]s", name)
	}
}

func (r *rewriter) visitMember(node *ast.Node, n *ast.MemberNode) {
	optional := &ast.BoolNode{Value: n.Optional}
	switch {
	case n.Method:
		n.Optional = false
	case isName(n.Node, "headers"):
		r.bareHeaders--
		replaceWithCall(node, "$header", n.Property, optional)
	default:
		replaceWithCall(node, "$field", n.Node, n.Property, optional, &ast.StringNode{Value: r.paths[n]})
	}
}

func (r *rewriter) visitOperator(node *ast.Node, n *ast.BinaryNode) {
	switch n.Operator {
	case "+":
		replaceWithCall(node, "$meterResult", n)
	case "..":
		r.refuse("ranges are not supported; compare with >= and <=")
	case "<", "<=", ">", ">=":
		r.checkComparable(n)
	case "==", "!=":
		r.checkComparable(n)
		replaceWithCall(node, "$equal", n.Left, n.Right, &ast.BoolNode{Value: n.Operator == "=="})
	case "in":
		r.visitIn(node, n)
	case "matches":
		r.visitMatches(node, n)
	}
}

// checkComparable refuses a comparison whose sides are known to have different types.
func (r *rewriter) checkComparable(n *ast.BinaryNode) {
	left, right := typeOfNode(n.Left), typeOfNode(n.Right)
	if !canCompare(left, right) {
		r.refuse("it compares %s with %s; %s", left, right, convertAdvice)
	}
}

func (r *rewriter) visitIn(node *ast.Node, n *ast.BinaryNode) {
	if isName(n.Right, "headers") {
		r.bareHeaders--
		replaceWithCall(node, "$hasHeader", n.Left)
		return
	}
	r.checkComparable(n)
	replaceWithCall(node, "$in", n.Left, n.Right)
}

// visitMatches compiles the pattern. The pattern must be a literal, because its cost is checked
// before any message arrives.
func (r *rewriter) visitMatches(node *ast.Node, n *ast.BinaryNode) {
	literal, ok := n.Right.(*ast.StringNode)
	if !ok {
		r.refuse("matches needs its pattern written out in quotes")
		return
	}
	pattern, err := regexp.Compile(literal.Value)
	if err != nil {
		r.refuse("%s; see Go's syntax for regular expressions", problem.Line(err.Error(), 200))
	}
	replaceWithCall(node, "$matches", n.Left, &ast.ConstantNode{Value: pattern})
}

// replaceWithCall replaces a node with a call to one of the internalFunctions.
func replaceWithCall(node *ast.Node, function string, arguments ...ast.Node) {
	ast.Patch(node, &ast.CallNode{
		Callee:    &ast.IdentifierNode{Value: function},
		Arguments: append([]ast.Node{&ast.IdentifierNode{Value: "$evaluation"}}, arguments...),
	})
}

// isName reports whether a node is the identifier with the given name.
func isName(node ast.Node, name string) bool {
	identifier, ok := node.(*ast.IdentifierNode)
	return ok && identifier.Value == name
}
