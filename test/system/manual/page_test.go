package manual

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

const checkout = "../../.."

// page is a parsed Markdown file.
type page struct {
	path   string
	source []byte
	root   ast.Node
}

func parsePage(path string, source []byte) page {
	parser := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser()
	return page{path: path, source: source, root: parser.Parse(text.NewReader(source))}
}

func readPage(t *testing.T, path string) page { return parsePage(path, rig.Must(os.ReadFile(path))(t)) }

// eachPage runs a test on every page, in parallel.
func eachPage(t *testing.T, test func(*testing.T, page)) {
	t.Parallel()
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md", "examples/README.md"} {
		paths := rig.Must(filepath.Glob(filepath.Join(checkout, pattern)))(t)
		rig.Equal(t, "there is a "+pattern, len(paths) > 0, true)
		for _, path := range paths {
			t.Run(strings.TrimPrefix(path, checkout+"/"), func(t *testing.T) {
				t.Parallel()
				test(t, readPage(t, path))
			})
		}
	}
}

// nodes returns every node below root, in document order.
func nodes(root ast.Node) (all []ast.Node) {
	for child := root.FirstChild(); child != nil; child = child.NextSibling() {
		all = append(append(all, child), nodes(child)...)
	}
	return all
}

// plain returns a node's text without its markup.
func (p page) plain(node ast.Node) string {
	var all []byte
	for _, inner := range nodes(node) {
		if piece, ok := inner.(*ast.Text); ok {
			all = append(all, piece.Segment.Value(p.source)...)
		}
	}
	return string(all)
}

// marker is a parsed comment of the form <!-- test: verb "text" argument -->. doc.go lists the verbs.
type marker struct {
	verb, text, argument string
}

var (
	markerStart = regexp.MustCompile(`(?i)^\s*<!--\s*test\b`)
	markerForm  = regexp.MustCompile(`(?s)^\s*<!-- test: ` +
		`(run|until|fresh|no-sidecar|skip|exit|background|file|output|sample)(?: "([^"]+)")?(?: (.+?))? -->\s*$`)

	verbsWithoutArgument = []string{"fresh", "no-sidecar", "output", "sample"}
	shellLanguages       = []string{"", "sh", "bash", "shell", "console"}
)

func parseMarker(comment string) (marker, error) {
	parts := markerForm.FindStringSubmatch(comment)
	if parts == nil || (parts[3] == "") != slices.Contains(verbsWithoutArgument, parts[1]) {
		return marker{}, fmt.Errorf("%q is not a marker; test/system/manual/doc.go lists them", strings.TrimSpace(comment))
	}
	return marker{verb: parts[1], text: parts[2], argument: parts[3]}, nil
}

// steps turns the page's code blocks and markers into steps, in order.
func (p page) steps() (steps []step, err error) {
	var markers []marker // those that wait for the next code block
	for _, node := range nodes(p.root) {
		if node.Type() != ast.TypeBlock || node.Lines().Len() == 0 {
			continue
		}
		content := string(node.Lines().Value(p.source))
		line := 1 + strings.Count(string(p.source[:node.Lines().At(0).Start]), "\n")
		var more []step
		switch node := node.(type) {
		case *ast.HTMLBlock:
			if node.HasClosure() {
				content += string(node.ClosureLine.Value(p.source))
			}
			more, markers, err = stepsOfComment(content, line, markers)
		case *ast.CodeBlock:
			more, err = stepsOfBlock(content, line, true, markers)
			markers = nil
		case *ast.FencedCodeBlock:
			isShell := slices.Contains(shellLanguages, strings.ToLower(string(node.Language(p.source))))
			more, err = stepsOfBlock(content, line, isShell, markers)
			markers = nil
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
		steps = append(steps, more...)
	}
	if len(markers) > 0 {
		return nil, fmt.Errorf("no block follows the marker %s", markers[0].verb)
	}
	return steps, nil
}
