package conf

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// tagRule says what to do with a value that begins with !, which YAML takes for a tag.
type tagRule uint8

const (
	refuseTags tagRule = iota
	ignoreTags
)

// parseYAML returns the one document of a YAML text. Empty documents around it are ignored.
func parseYAML(text string, tags tagRule) (Value, error) {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	converter := yamlConverter{source: newYAMLSource(text), tags: tags}
	var root Value
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return root, nil
		}
		if err != nil {
			return Value{}, explainSyntaxError(err, text)
		}

		value, err := converter.convert(document.Content[0], "", 0)
		if err != nil {
			return Value{}, err
		}
		if !value.Given() {
			continue
		}
		if root.Given() {
			return Value{}, &Error{Line: value.Line, Text: "a second document begins; remove the --- line"}
		}
		root = value
	}
}

// yamlConverter converts the nodes of one YAML text to Values, and expands its aliases.
type yamlConverter struct {
	source yamlSource
	tags   tagRule
	size   sizeCounter
}

func (c *yamlConverter) convert(node *yaml.Node, key string, depth int) (Value, error) {
	if err := c.size.add(key, node.Value, node.Line, depth); err != nil {
		return Value{}, err
	}
	v := Value{Key: key, Line: node.Line}
	switch node.Kind {
	case yaml.AliasNode:
		return c.convert(node.Alias, key, depth+1)

	case yaml.SequenceNode:
		v.shape = list
		v.items = make([]Value, 0, len(node.Content))
		for _, itemNode := range node.Content {
			item, err := c.convert(itemNode, key, depth+1)
			if err != nil {
				return Value{}, err
			}
			v.items = append(v.items, item)
		}

	case yaml.MappingNode:
		v.shape = mapping
		v.items = make([]Value, 0, len(node.Content)/2)
		for pair := range slices.Chunk(node.Content, 2) {
			keyNode, valueNode := pair[0], pair[1]
			item, err := c.convert(valueNode, keyNode.Value, depth+1)
			if err != nil {
				return Value{}, err
			}
			item.Line = keyNode.Line
			v.items = append(v.items, item)
		}

	default:
		// YAML reads "! body.paid" as the tag "!" and the value "body.paid". Accepting that would
		// make a filter do the opposite of what was meant.
		if c.tags == refuseTags && c.source.hasTag(node) {
			return Value{}, v.Errorf(
				"YAML takes a leading ! for a tag; write not instead, or put 'single quotes' around the value")
		}
		if node.ShortTag() != "!!null" {
			v.shape = scalar
			v.text = node.Value
			v.quoted = node.Style != 0
		}
	}
	return v, nil
}

// yamlLineBreaks are the characters that end a line for the YAML parser. Parse has already replaced
// the carriage returns.
const yamlLineBreaks = "\n\u0085\u2028\u2029"

// yamlSource finds the text at a node's line and column. The parser leaves no trace of the tag "!"
// in a node, so the text is the only place where that tag can be seen.
type yamlSource struct {
	chars []rune
	// lineStarts has the offset in chars of each line.
	lineStarts []int
}

func newYAMLSource(text string) yamlSource {
	s := yamlSource{chars: []rune(strings.TrimPrefix(text, byteOrderMark)), lineStarts: []int{0}}
	for i, char := range s.chars {
		if strings.ContainsRune(yamlLineBreaks, char) {
			s.lineStarts = append(s.lineStarts, i+1)
		}
	}
	return s
}

// hasTag reports whether a node was written with a tag, that is, with a leading !.
func (s yamlSource) hasTag(node *yaml.Node) bool {
	if node.Line > len(s.lineStarts) {
		return false
	}
	start := s.lineStarts[node.Line-1] + node.Column - 1
	rest := s.chars[min(start, len(s.chars)):]
	if node.Anchor != "" && len(rest) > len(node.Anchor) && rest[0] == '&' {
		rest = skipSpaceAndComments(rest[len("&")+len(node.Anchor):])
	}
	return len(rest) > 0 && rest[0] == '!'
}

func skipSpaceAndComments(chars []rune) []rune {
	inComment := false
	for i, char := range chars {
		switch {
		case strings.ContainsRune(yamlLineBreaks, char):
			inComment = false
		case char == '#':
			inComment = true
		case !inComment && char != ' ' && char != '\t':
			return chars[i:]
		}
	}
	return nil
}

// syntaxErrorPrefix matches the start of the parser's errors, which give their line only as text.
var syntaxErrorPrefix = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// explainSyntaxError returns an error of the YAML parser as an Error with a line and a likely fix.
func explainSyntaxError(err error, text string) error {
	line := 0
	cause := err.Error()
	if match := syntaxErrorPrefix.FindStringSubmatch(cause); match != nil {
		line, _ = strconv.Atoi(match[1]) // It stays 0 if the error has no line.
		cause = strings.TrimPrefix(cause, match[0])
	}
	if strings.HasPrefix(cause, "exceeded max depth") {
		return errTooManyValues(line)
	}
	if err := findPastingMistake(text); err != nil {
		return err
	}
	const advice = `indent with spaces, and put 'single quotes' around an expression ` +
		`that begins with a quote or has ": " or " #" in it`
	return &Error{
		Line: line,
		Text: fmt.Sprintf("not YAML or JSON, at or just after this line (%s); %s", problem.Line(cause, 200), advice),
	}
}

// findPastingMistake looks for what often comes along when text is copied from a web page.
func findPastingMistake(text string) error {
	const noBreakSpace = "\u00a0"
	for i, line := range strings.Split(text, "\n") {
		if strings.HasPrefix(line, "```") {
			return &Error{Line: i + 1, Text: "this line is a Markdown code fence; remove it"}
		}
		afterColon := strings.Contains(line, ":"+noBreakSpace)
		inIndent := strings.HasPrefix(strings.TrimLeft(line, " -"), noBreakSpace)
		if afterColon || inIndent {
			return &Error{
				Line: i + 1,
				Text: "this line has a no-break space, as pasted text often does; use a plain space",
			}
		}
	}
	return nil
}
