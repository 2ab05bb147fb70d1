package expression

import (
	"fmt"
	"regexp/syntax"
	"strings"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser"
)

// checkPatterns goes before Expr, which compiles each pattern that it meets. Go writes each repeat
// out, so 4 KiB could take 350 MiB.
func checkPatterns(source string) error {
	if !strings.Contains(source, "matches") {
		return nil
	}
	var meter patternMeter
	// Expr reports what cannot be parsed.
	if tree, err := parser.Parse(source); err == nil {
		ast.Walk(&tree.Node, &meter)
	}
	if meter.steps > maxPatternSteps {
		return fmt.Errorf("with their repeats written out, its patterns have over %d parts; use * or + for a long {n}", maxPatternSteps)
	}
	return nil
}

type patternMeter struct{ steps int }

func (m *patternMeter) Visit(node *ast.Node) {
	n, isBinary := (*node).(*ast.BinaryNode)
	if !isBinary || n.Operator != "matches" {
		return
	}
	if text, isText := n.Right.(*ast.StringNode); isText {
		if tree, err := syntax.Parse(text.Value, syntax.Perl); err == nil {
			m.steps += stepsOf(tree)
		}
	}
}

func stepsOf(tree *syntax.Regexp) (steps int) {
	if tree.Op == syntax.OpLiteral {
		return len(tree.Rune)
	}
	for _, part := range tree.Sub {
		steps += stepsOf(part)
	}
	if tree.Op == syntax.OpRepeat {
		return steps * max(tree.Min, tree.Max, 1)
	}
	return steps + 1
}
