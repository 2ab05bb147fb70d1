// Package regexpcost says what the regular expressions in a processor's expression would cost to compile.
// It compiles none: Go writes each repeat out, so 4 KiB of them could take 350 MiB.
package regexpcost

import (
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser"
)

const (
	// MaxSourceBytes is for one expression.
	MaxSourceBytes = 4 << 10
	// MaxParts is for all of its patterns.
	MaxParts = 5000
	// Advice goes with a refusal.
	Advice = `use * or + for a long {n}, and narrower classes`

	// A class such as \pL has hundreds of ranges, which each repeat may copy.
	rangesInAPart, namedClassParts = 16, 40
	// To ignore case, Go goes through each character of a range, up to the last that has a case.
	foldsInAPart, lastFolded = 64, 0x1E943
)

var (
	ignoresCase = regexp.MustCompile(`\(\?[a-zA-Z-]*i`)
	rangeEnd    = regexp.MustCompile(`-(?:\\x\{([[:xdigit:]]+)\}|([^\x00-\x7f]))`)
)

// Parts stops counting past MaxParts. It is zero for what is too long or is no expression.
func Parts(source string) int {
	if len(source) > MaxSourceBytes || !strings.Contains(source, "matches") {
		return 0
	}
	var m meter
	if tree, err := parser.Parse(source); err == nil {
		ast.Walk(&tree.Node, &m)
	}
	return min(m.parts, MaxParts+1)
}

type meter struct{ parts int }

func (m *meter) Visit(node *ast.Node) {
	n, isBinary := (*node).(*ast.BinaryNode)
	if !isBinary || n.Operator != "matches" {
		return
	}
	text, isText := n.Right.(*ast.StringNode)
	if !isText {
		return
	}
	parts := toParse(text.Value)
	if m.parts+parts <= MaxParts {
		// Expr reports what cannot be parsed.
		if tree, err := syntax.Parse(text.Value, syntax.Perl); err == nil {
			parts = max(parts, writtenOut(tree))
		}
	}
	m.parts += parts
}

// toParse is what parsing alone costs, though the ranges of a class may then merge into few.
func toParse(pattern string) int {
	parts := len(pattern) + namedClassParts*strings.Count(strings.ToLower(pattern), `\p`)
	if !ignoresCase.MatchString(pattern) {
		return parts
	}
	for _, end := range rangeEnd.FindAllStringSubmatch(pattern, -1) {
		last, _ := strconv.ParseInt(end[1], 16, 32)
		for _, r := range end[2] {
			last = int64(r)
		}
		parts += int(min(last, lastFolded)) / foldsInAPart
	}
	return parts
}

func writtenOut(tree *syntax.Regexp) (parts int) {
	if tree.Op == syntax.OpLiteral {
		return len(tree.Rune)
	}
	for _, sub := range tree.Sub {
		parts += writtenOut(sub)
	}
	if tree.Op == syntax.OpRepeat {
		return parts * max(tree.Min, tree.Max, 1)
	}
	return parts + 1 + len(tree.Rune)/2/rangesInAPart
}
