package conf

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Aliases count as often as they are used.
const (
	maxValues        = 50_000
	maxDepth         = 32
	maxExpandedBytes = 1 << 20
)

var (
	yamlError    = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
	anchoredBang = regexp.MustCompile(`^&[\w-]+\s+!`)
	jsonString   = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
)

func parseYAML(text string) (Value, error) {
	// The YAML parser lacks two of JSON's escapes: \/ and surrogate pairs.
	if json.Valid([]byte(text)) {
		text = jsonString.ReplaceAllStringFunc(strings.TrimLeft(text, " \t"), func(quoted string) (plain string) {
			_ = json.Unmarshal([]byte(quoted), &plain) // it is valid
			return strconv.Quote(plain)
		})
	}
	decoder := yaml.NewDecoder(strings.NewReader(text))
	converter := converter{bangs: findBangs(text)}
	var root Value
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			return root, explainYAML(err, strings.Split(text, "\n"))
		}
		next, err := converter.value(document.Content[0], "", 0)
		switch {
		case err != nil:
			return root, err
		case next.Given() && root.Given():
			return root, &Error{next.Line, "a second document begins; remove the --- line"}
		case next.Given():
			root = next
		}
	}
}

func explainYAML(err error, lines []string) error {
	mistake := &Error{Text: err.Error()}
	if match := yamlError.FindStringSubmatch(mistake.Text); match != nil {
		mistake.Line, _ = strconv.Atoi(match[1])
		mistake.Text = mistake.Text[len(match[0]):]
	}
	if strings.HasPrefix(mistake.Text, "exceeded max depth") {
		return tooMuch(mistake.Line)
	}
	for i, line := range lines {
		switch {
		case strings.HasPrefix(line, "```"):
			return &Error{i + 1, "it is a fence of Markdown; remove it"}
		case strings.Contains(line, ":\u00a0") || strings.HasPrefix(strings.TrimLeft(line, " -"), "\u00a0"):
			return &Error{i + 1, "it has a no-break space, as pasted text can; use a plain one"}
		}
	}
	mistake.Text = fmt.Sprintf(`not YAML or JSON, at or just after this line (%s); indent with spaces, and put 'single quotes' around an expression that begins with a quote or has ": " or " #" in it`, problem.Line(mistake.Text, 200))
	return mistake
}

func tooMuch(line int) error {
	return &Error{line, fmt.Sprintf("with its aliases written out, the file has over %d values, 1 MiB or %d levels; make it smaller", maxValues, maxDepth)}
}

type converter struct {
	bangs         map[place]bool
	values, bytes int
}

func (c *converter) value(node *yaml.Node, key string, depth int) (v Value, err error) {
	v = Value{Key: key, Line: node.Line}
	if c.values, c.bytes = c.values+1, c.bytes+len(key)+len(node.Value); c.values > maxValues || c.bytes > maxExpandedBytes || depth > maxDepth {
		return v, tooMuch(node.Line)
	}
	// YAML would drop it as a tag, and so turn an expression into its opposite.
	if node.Kind == yaml.ScalarNode && c.bangs[place{node.Line, node.Column}] {
		return v, v.Errorf("YAML takes a leading ! for a tag; write not instead, or put 'single quotes' around the value")
	}
	switch node.Kind {
	case yaml.AliasNode:
		return c.value(node.Alias, key, depth+1)
	case yaml.SequenceNode:
		v.shape, v.items = list, make([]Value, len(node.Content))
		for i := 0; i < len(v.items) && err == nil; i++ {
			v.items[i], err = c.value(node.Content[i], key, depth+1)
		}
	case yaml.MappingNode:
		v.shape, v.items = mapping, make([]Value, len(node.Content)/2)
		for i := 0; i < len(v.items) && err == nil; i++ {
			v.items[i], err = c.value(node.Content[2*i+1], node.Content[2*i].Value, depth+1)
			v.items[i].Line = node.Content[2*i].Line
		}
	default:
		if node.ShortTag() != "!!null" {
			v.shape, v.text, v.quoted = scalar, node.Value, node.Style != 0
		}
	}
	return v, err
}

type place struct{ line, column int }

// findBangs notes where a value would begin with !, after its anchor if it has one. It counts
// lines as the YAML parser does.
func findBangs(text string) map[place]bool {
	text = strings.TrimPrefix(text, "\uFEFF")
	bangs, at := map[place]bool{}, place{1, 1}
	for i, r := range text {
		if r == '!' || r == '&' && anchoredBang.MatchString(text[i:]) {
			bangs[at] = true
		}
		if at.column++; r == '\n' || r == '\u0085' || r == '\u2028' || r == '\u2029' {
			at = place{at.line + 1, 1}
		}
	}
	return bangs
}
