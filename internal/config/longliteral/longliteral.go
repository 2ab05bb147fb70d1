// Package longliteral gets an integer that does not fit an int past the parser of expressions, which
// would refuse it.
package longliteral

import (
	"errors"
	"strconv"
	"strings"

	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser/lexer"
)

// Mask replaces each such integer in an expression with a fraction of the same length. Every position
// stays the same, so the caller can read the integer from the source at the fraction's position.
func Mask(source string) string {
	tokens, err := lexer.Lex(file.NewSource(source))
	if err != nil {
		return source // The parser reports the mistake.
	}
	masked := []rune(source)
	for _, token := range tokens {
		digits := strings.ReplaceAll(token.Value, "_", "")
		_, err := strconv.Atoi(digits)
		if token.Kind == lexer.Number && errors.Is(err, strconv.ErrRange) && strings.Trim(digits, "0123456789") == "" {
			copy(masked[token.From:token.To], []rune("0."+strings.Repeat("0", len(token.Value))))
		}
	}
	return string(masked)
}
