package expression

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/expr-lang/expr/ast"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// lenience goes first. It marks the fields that may be missing: at or after a ?., or before a ??.
type lenience struct{ *rewriter }

func (l lenience) Visit(node *ast.Node) {
	switch n := (*node).(type) {
	case *ast.MemberNode:
		if inner, isMember := n.Node.(*ast.MemberNode); isMember && inner.Optional {
			n.Optional = true
		}
		l.paths[n] = n.Node.String()
	case *ast.BinaryNode:
		for left := n.Left; n.Operator == "??" && left != nil; {
			switch inner := left.(type) {
			case *ast.ChainNode:
				left = inner.Node
			case *ast.MemberNode:
				inner.Optional, left = true, inner.Node
			case *ast.BinaryNode:
				if left = nil; inner.Operator == "??" {
					left = inner.Right
				}
			default:
				left = nil
			}
		}
	}
}

// rewriter turns each lookup into a call that can explain itself, and puts a meter on all that can
// repeat or grow.
type rewriter struct {
	seesEntry bool
	// paths has the text of what each field is looked for in.
	paths       map[*ast.MemberNode]string
	bareHeaders int
	refused     error
}

func newRewriter(seesEntry bool) *rewriter {
	return &rewriter{seesEntry: seesEntry, paths: map[*ast.MemberNode]string{}}
}

func (w *rewriter) refusal() error {
	if w.refused == nil && w.bareHeaders > 0 {
		return errors.New(`headers needs a name, as in headers["Region"] or "Region" in headers`)
	}
	return w.refused
}

func (w *rewriter) refuse(format string, args ...any) {
	w.refused = cmp.Or(w.refused, fmt.Errorf(format, args...))
}

func call(node *ast.Node, function string, arguments ...ast.Node) {
	ast.Patch(node, &ast.CallNode{
		Callee: &ast.IdentifierNode{Value: function}, Arguments: append([]ast.Node{&ast.IdentifierNode{Value: "$run"}}, arguments...),
	})
}

func isHeaders(node ast.Node) bool {
	name, isName := node.(*ast.IdentifierNode)
	return isName && name.Value == "headers"
}

func (w *rewriter) Visit(node *ast.Node) {
	switch n := (*node).(type) {
	case *ast.IdentifierNode:
		w.visitName(node, n.Value)
	case *ast.MemberNode:
		switch optional := (&ast.BoolNode{Value: n.Optional}); {
		case n.Method:
			n.Optional = false
		case isHeaders(n.Node):
			w.bareHeaders--
			call(node, "$header", n.Property, optional)
		default:
			call(node, "$field", n.Node, n.Property, optional, &ast.StringNode{Value: w.paths[n]})
		}
	case *ast.ChainNode:
		*node = n.Node
	case *ast.SliceNode:
		n.Optional = false
	case *ast.BinaryNode:
		w.visitOperator(node, n)
	case *ast.BuiltinNode, *ast.CallNode:
		call(node, "$made", n)
	case *ast.PredicateNode:
		call(&n.Node, "$again", n.Node)
	case *ast.VariableDeclaratorNode:
		w.refuse("let is not offered; write the value out")
	}
}

func (w *rewriter) visitName(node *ast.Node, name string) {
	switch {
	case name == "body":
		call(node, "$body")
	case name == "headers":
		w.bareHeaders++
	case name[0] == '$':
		w.refuse("%s is not offered; use subject, id, tags, headers, body, due or now", problem.Line(name, 80))
	case (name == "exists" || name == "value") && !w.seesEntry:
		w.refuse("%s is only for a kv processor's keep; for a field of the body, write body.%[1]s", name)
	}
}

func (w *rewriter) visitOperator(node *ast.Node, n *ast.BinaryNode) {
	switch {
	case n.Operator == "+":
		call(node, "$made", n)
	case n.Operator == "..":
		w.refuse("ranges are not offered; compare with >= and <=")
	case n.Operator == "in" && isHeaders(n.Right):
		w.bareHeaders--
		call(node, "$hasHeader", n.Left)
	case slices.Contains([]string{"==", "!=", "<", "<=", ">", ">=", "in"}, n.Operator):
		w.visitComparison(node, n)
	case n.Operator == "matches":
		text, isText := n.Right.(*ast.StringNode)
		if !isText {
			w.refuse("matches needs its pattern written out in quotes")
			return
		}
		pattern, err := regexp.Compile(text.Value)
		if err != nil {
			w.refuse("%s; see Go's syntax for regular expressions", problem.Line(err.Error(), 200))
		}
		call(node, "$matches", n.Left, &ast.ConstantNode{Value: pattern})
	}
}
