package layout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// sourceFile is a parsed Go file.
type sourceFile struct {
	positions *token.FileSet
	syntax    *ast.File
}

// parseFile parses the given source, or the file at the path if the source is nil.
func parseFile(t *testing.T, path string, source []byte) sourceFile {
	t.Helper()
	var input any // the parser reads the file only for an untyped nil
	if source != nil {
		input = source
	}
	positions := token.NewFileSet()
	syntax, err := parser.ParseFile(positions, path, input, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	return sourceFile{positions: positions, syntax: syntax}
}

// uses returns the places where the file uses one of some qualified names, such as "time.Now".
func (f sourceFile) uses(names []string) []token.Position {
	var found []token.Position
	for node := range ast.Preorder(f.syntax) {
		if selector, ok := node.(*ast.SelectorExpr); ok && slices.Contains(names, types.ExprString(selector)) {
			found = append(found, f.positions.Position(node.Pos()))
		}
	}
	return found
}

// fieldAssignmentsInHeaders returns the places where the header of an if or a switch assigns to a field.
func (f sourceFile) fieldAssignmentsInHeaders() []token.Position {
	var found []token.Position
	for node := range ast.Preorder(f.syntax) {
		var header ast.Stmt
		switch node := node.(type) {
		case *ast.IfStmt:
			header = node.Init
		case *ast.SwitchStmt:
			header = node.Init
		case *ast.TypeSwitchStmt:
			header = node.Init
		}
		var assigned []ast.Expr
		switch header := header.(type) {
		case *ast.AssignStmt:
			assigned = header.Lhs
		case *ast.IncDecStmt:
			assigned = []ast.Expr{header.X}
		}
		if slices.ContainsFunc(assigned, isField) {
			found = append(found, f.positions.Position(node.Pos()))
		}
	}
	return found
}

// isField reports whether an expression is a field, an element of a field, or what a field points to.
func isField(e ast.Expr) bool {
	switch e := ast.Unparen(e).(type) {
	case *ast.SelectorExpr:
		return true
	case *ast.IndexExpr:
		return isField(e.X)
	case *ast.StarExpr:
		return isField(e.X)
	}
	return false
}

func TestNoIfOrSwitchHeaderAssignsToAField(t *testing.T) {
	files := 0
	err := filepath.WalkDir(checkout, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if slices.Contains([]string{".git", "node_modules", "testdata"}, entry.Name()) && entry.IsDir() {
			return filepath.SkipDir
		}
		if strings.HasSuffix(path, ".go") {
			files++
			for _, position := range parseFile(t, path, nil).fieldAssignmentsInHeaders() {
				t.Errorf("%s: assign to the field in a statement of its own", position)
			}
		}
		return nil
	})
	if err != nil || files == 0 {
		t.Fatalf("read %d Go files: %v", files, err)
	}
}

func TestTheSyntaxChecksFindWhatTheyLookFor(t *testing.T) {
	for statement, want := range map[string]int{
		"if p.done = true; p.idle {}":     1,
		"if p.count++; p.idle {}":         1,
		"if err, p.m[k] = f(); true {}":   1,
		"switch p.state = next; {}":       1,
		"if done := p.done; done {}":      0,
		"if p.done { p.idle = true }":     0,
		"deadline = time.Now().Add(wait)": 1,
	} {
		file := parseFile(t, "example.go", []byte("package p\nfunc f() { "+statement+" }"))
		if got := len(file.fieldAssignmentsInHeaders()) + len(file.uses(impureNames)); got != want {
			t.Errorf("%s: found %d, want %d", statement, got, want)
		}
	}
}
