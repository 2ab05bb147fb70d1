package expression

import (
	"fmt"
	"slices"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/vm/runtime"
)

// To Expr, "42" == 42 is just false. In a filter that would drop messages without a word.

const (
	sortText   = "text"
	sortNumber = "a number"
	sortTruth  = "true or false"

	convertHint = "convert one side, as with int() or string()"
)

// sortOf is "" for what may be compared with anything.
func sortOf(value any) string {
	switch value.(type) {
	case string:
		return sortText
	case int, int64, float64:
		return sortNumber
	case bool:
		return sortTruth
	}
	return ""
}

// sortOfNode is what can be told without a message.
func sortOfNode(node ast.Node) string {
	switch n := node.(type) {
	case *ast.StringNode:
		return sortText
	case *ast.IntegerNode, *ast.FloatNode:
		return sortNumber
	case *ast.BoolNode:
		return sortTruth
	case *ast.IdentifierNode:
		return map[string]string{"subject": sortText, "id": sortText, "value": sortText, "exists": sortTruth}[n.Value]
	case *ast.CallNode:
		if callee, isName := n.Callee.(*ast.IdentifierNode); isName && callee.Value == "$header" {
			return sortText
		}
	}
	return ""
}

func differ(a, b string) bool { return a != b && a != "" && b != "" }

func (w *rewriter) visitComparison(node *ast.Node, n *ast.BinaryNode) {
	if left, right := sortOfNode(n.Left), sortOfNode(n.Right); differ(left, right) {
		w.refuse("it compares %s with %s; %s", left, right, convertHint)
	}
	switch n.Operator {
	case "==", "!=":
		call(node, "$equal", n.Left, n.Right, &ast.BoolNode{Value: n.Operator == "=="})
	case "in":
		call(node, "$in", n.Left, n.Right)
	}
}

func (r *run) equal(arguments []any) (any, error) {
	a, b := arguments[0], arguments[1]
	if differ(sortOf(a), sortOf(b)) {
		return nil, fmt.Errorf("it compares %s with %s; %s", describe(a), describe(b), convertHint)
	}
	return runtime.Equal(a, b) == arguments[2], nil
}

func (r *run) in(arguments []any) (any, error) {
	sort := sortOf(arguments[0])
	mismatched := differ(sort, sortText)
	if list, isList := arguments[1].([]any); isList {
		mismatched = len(list) > 0 && !slices.ContainsFunc(list, func(item any) bool { return !differ(sort, sortOf(item)) })
	}
	if mismatched {
		return nil, fmt.Errorf("it looks for %s among values of another type; %s", describe(arguments[0]), convertHint)
	}
	return runtime.In(arguments[0], arguments[1]), nil
}
