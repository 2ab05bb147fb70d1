package manual

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/yuin/goldmark/ast"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

var (
	notInAnchor   = regexp.MustCompile(`[^\pL\pN _-]`)
	htmlReference = regexp.MustCompile(`<\w+ [^>]*\b(?:src|srcset|href)="([^"]+)"`)
)

// anchors returns the anchors of the page's headings, named as GitHub names them.
func (p page) anchors() map[string]bool {
	anchors := map[string]bool{}
	for _, node := range nodes(p.root) {
		if node.Kind() == ast.KindHeading {
			name := notInAnchor.ReplaceAllString(strings.ToLower(p.plain(node)), "")
			name = strings.ReplaceAll(name, " ", "-")
			anchor := name
			for repeat := 1; anchors[anchor]; repeat++ {
				anchor = name + "-" + strconv.Itoa(repeat)
			}
			anchors[anchor] = true
		}
	}
	return anchors
}

// links returns the destinations of the page's links and images, including those in HTML.
func (p page) links() (links []string) {
	for _, node := range nodes(p.root) {
		switch node := node.(type) {
		case *ast.Link:
			links = append(links, string(node.Destination))
		case *ast.Image:
			links = append(links, string(node.Destination))
		case *ast.HTMLBlock:
			for _, reference := range htmlReference.FindAllSubmatch(node.Lines().Value(p.source), -1) {
				links = append(links, string(reference[1]))
			}
		}
	}
	return links
}

// checkLinks reports each relative link whose file or heading does not exist.
func checkLinks(t *testing.T, p page) (broken error) {
	for _, link := range p.links() {
		parsed := rig.Must(url.Parse(link))(t)
		if parsed.IsAbs() {
			continue
		}
		target := p
		if parsed.Path != "" {
			path := filepath.Join(filepath.Dir(p.path), parsed.Path)
			if _, err := os.Stat(path); err != nil {
				broken = errors.Join(broken, fmt.Errorf("%s: no such file", link))
				continue
			}
			if parsed.Fragment != "" {
				target = readPage(t, path)
			}
		}
		if parsed.Fragment != "" && !target.anchors()[parsed.Fragment] {
			broken = errors.Join(broken, fmt.Errorf("%s: no such heading", link))
		}
	}
	return broken
}

func TestEachRelativeLinkResolves(t *testing.T) {
	eachPage(t, func(t *testing.T, p page) {
		if err := checkLinks(t, p); err != nil {
			t.Fatal(err)
		}
	})
}

func TestTheTableOfContentsListsEachPage(t *testing.T) {
	t.Parallel()
	const docs = checkout + "/docs/"
	listed := readPage(t, docs+"README.md").links()
	for _, path := range rig.Must(filepath.Glob(docs + "*/*.md"))(t) {
		name := strings.TrimPrefix(filepath.ToSlash(path), docs)
		rig.Equal(t, "docs/README.md links to "+name, slices.Contains(listed, name), true)
	}
}

func TestABrokenLinkIsFound(t *testing.T) {
	t.Parallel()
	const text = "# The `a.b` flag\n\n[a](#the-ab-flag) [b](#other) ![c](gone.png)\n\n" +
		"| x |\n|---|\n| [d](README.md#gone) [e](LICENSE) |\n"
	rig.Equal(t, "the findings", fmt.Sprint(checkLinks(t, parsePage(checkout+"/page.md", []byte(text)))),
		"#other: no such heading\ngone.png: no such file\nREADME.md#gone: no such heading")
}
