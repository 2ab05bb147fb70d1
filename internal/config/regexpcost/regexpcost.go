// Package regexpcost estimates what the regular expressions in a processor's expression would cost
// to compile, without compiling them. Go expands every repeat, so a{1000} becomes a thousand
// instructions, and 4 KiB of such patterns could take 350 MiB.
//
// The cost is counted in parts. A part is about one instruction of the compiled pattern, or a
// similar amount of work for the parser.
package regexpcost

import (
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser"

	"github.com/nats-delayer/delayer/internal/config/longliteral"
)

const (
	// MaxSourceBytes is the size of the longest expression.
	MaxSourceBytes = 4 << 10
	// MaxParts limits all the patterns of one expression together.
	MaxParts = 5000
	// Advice is the fix to suggest when patterns have too many parts.
	Advice = `use * or + for a long {n}, and narrower classes`

	// A class such as \pL has hundreds of character ranges, and each repeat may copy them.
	rangesPerPart      = 16
	partsPerNamedClass = 40

	// To ignore case, Go's parser visits each character of a range, up to the last character in
	// Unicode that has a case.
	foldedCharsPerPart = 64
	lastCharWithCase   = 0x1E943
)

var (
	ignoreCaseFlag = regexp.MustCompile(`\(\?[a-zA-Z-]*i`)
	// rangeEnd matches the end of a range that may go beyond ASCII. The first group is a code point
	// in hexadecimal, and the second is a literal character.
	rangeEnd = regexp.MustCompile(`-(?:\\x\{([[:xdigit:]]+)\}|([^\x00-\x7f]))`)
)

// Parts returns the cost of all the patterns in an expression, or MaxParts+1 if it is more than
// MaxParts. It returns 0 if the source is too long or is not an expression.
func Parts(source string) int {
	if len(source) > MaxSourceBytes || !strings.Contains(source, "matches") {
		return 0
	}
	tree, err := parser.Parse(longliteral.Mask(source))
	if err != nil {
		return 0
	}
	var c counter
	ast.Walk(&tree.Node, &c)
	return min(c.parts, MaxParts+1)
}

// counter is an ast.Visitor that adds up the cost of the pattern after each "matches".
type counter struct {
	parts int
}

func (c *counter) Visit(node *ast.Node) {
	binary, ok := (*node).(*ast.BinaryNode)
	if !ok || binary.Operator != "matches" {
		return
	}
	pattern, ok := binary.Right.(*ast.StringNode)
	if !ok {
		return
	}

	// Parsing can be expensive too, so the pattern is parsed only if that stays within the limit.
	parts := parseCost(pattern.Value)
	if c.parts+parts <= MaxParts {
		// A pattern that does not parse is reported later, when the expression is compiled.
		if tree, err := syntax.Parse(pattern.Value, syntax.Perl); err == nil {
			parts = max(parts, expandedSize(tree))
		}
	}
	c.parts += parts
}

// parseCost estimates the cost of parsing a pattern. It can exceed the size of the result, because
// the many ranges of a class may merge into a few.
func parseCost(pattern string) int {
	namedClasses := strings.Count(strings.ToLower(pattern), `\p`)
	parts := len(pattern) + namedClasses*partsPerNamedClass
	if !ignoreCaseFlag.MatchString(pattern) {
		return parts
	}
	for _, match := range rangeEnd.FindAllStringSubmatch(pattern, -1) {
		hexadecimal, literal := match[1], match[2]
		last, _ := strconv.ParseInt(hexadecimal, 16, 32) // On overflow this is the largest value.
		if literal != "" {
			char, _ := utf8.DecodeRuneInString(literal)
			last = int64(char)
		}
		parts += int(min(last, lastCharWithCase)) / foldedCharsPerPart
	}
	return parts
}

// expandedSize returns the parts of a parsed pattern once its repeats are expanded.
func expandedSize(tree *syntax.Regexp) int {
	if tree.Op == syntax.OpLiteral {
		return len(tree.Rune)
	}
	parts := 0
	for _, sub := range tree.Sub {
		parts += expandedSize(sub)
	}
	if tree.Op == syntax.OpRepeat {
		return parts * max(tree.Min, tree.Max, 1)
	}
	ranges := len(tree.Rune) / 2
	return parts + 1 + ranges/rangesPerPart
}
