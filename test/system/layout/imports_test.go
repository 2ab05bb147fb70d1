// Package layout keeps the rules of the source tree: which packages may import which, what go.mod may
// require, and one rule of style. CONTRIBUTING.md gives the reasons for them.
package layout

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const (
	checkout = "../../.."
	module   = "github.com/nats-delayer/delayer/"
)

// corePackages are the five top-level packages that are each useful alone.
var corePackages = []string{"tracker", "jetstream", "cancel", "swap", "assign"}

// goPackage is a package of the main module, without its tests. The paths of the module's own
// packages are relative to the module.
type goPackage struct {
	ImportPath string
	Dir        string
	GoFiles    []string
	Imports    []string
	// Deps has the direct and the indirect imports.
	Deps []string
}

// packagesIn lists the packages in and below a directory of the main module. There must be some.
func packagesIn(t *testing.T, dir string) []goPackage {
	t.Helper()
	output := runGo(t, "list", "-C", checkout, "-json=ImportPath,Dir,GoFiles,Imports,Deps", "./"+dir+"/...")
	output = bytes.ReplaceAll(output, []byte(`"`+module), []byte(`"`))
	var found []goPackage
	for decoder := json.NewDecoder(bytes.NewReader(output)); decoder.More(); {
		var p goPackage
		if err := decoder.Decode(&p); err != nil {
			t.Fatal(err)
		}
		found = append(found, p)
	}
	if len(found) == 0 {
		t.Fatalf("there is no package in %s", dir)
	}
	return found
}

func runGo(t *testing.T, args ...string) []byte {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return output
}

// isWithin reports whether a path is one of the trees, or is below one.
func isWithin(path string, trees ...string) bool {
	return slices.ContainsFunc(trees, func(tree string) bool { return path == tree || strings.HasPrefix(path, tree+"/") })
}

// forbidImports fails if a package in a directory imports from one of the trees, even indirectly.
func forbidImports(t *testing.T, dir string, trees ...string) {
	t.Helper()
	for _, p := range packagesIn(t, dir) {
		for _, dependency := range p.Deps {
			if isWithin(dependency, trees...) {
				t.Errorf("%s must not depend on %s; \"go list -deps ./%[1]s\" lists its dependencies", p.ImportPath, dependency)
			}
		}
	}
}

func TestNoCorePackageImportsAnotherOrTheSidecar(t *testing.T) {
	for _, core := range corePackages {
		others := slices.DeleteFunc(slices.Clone(corePackages), func(other string) bool { return other == core })
		forbidImports(t, core, append(others, "sidecar")...)
	}
}

func TestTheSharedDataTypesImportNoCorePackage(t *testing.T) {
	forbidImports(t, "internal/wire", append([]string{"sidecar"}, corePackages...)...)
}

func TestTheClientAddsLittleToAProgram(t *testing.T) {
	forbidImports(t, "client",
		"sidecar", "github.com/nats-io/nats-server",
		"cmd", "github.com/spf13/cobra", "github.com/spf13/pflag",
		"github.com/expr-lang/expr",
		"time/tzdata",
	)
}

// pureImports are all that the tracker may import. Before adding one, make sure that it does no I/O
// and reads no clock, or list the functions that do in impureNames.
var pureImports = []string{
	"bytes", "cmp", "encoding/binary", "errors", "fmt", "hash/maphash", "iter", "maps", "math", "math/bits",
	"container/list", "slices", "sort", "strconv", "strings", "time", "unicode/utf8",
	"github.com/google/btree",
	"internal/private",
	"internal/wire/cron", "internal/wire/header", "internal/wire/level", "internal/wire/model", "internal/wire/names",
	"internal/wire/problem", "internal/wire/reading",
}

// impureNames are the parts of pureImports that do I/O or read a clock. Loading a time zone reads a file.
var impureNames = []string{
	"fmt.Print", "fmt.Printf", "fmt.Println", "fmt.Scan", "fmt.Scanf", "fmt.Scanln",
	"time.Now", "time.Since", "time.Until", "time.Sleep", "time.After", "time.AfterFunc", "time.Tick",
	"time.NewTicker", "time.NewTimer", "time.Local", "time.LoadLocation",
	"header.LoadZone", "header.Parse",
}

func TestTheTrackerDoesNoIOAndReadsNoClock(t *testing.T) {
	for _, p := range packagesIn(t, "tracker") {
		for _, imported := range p.Imports {
			if !isWithin(imported, "tracker") && !slices.Contains(pureImports, imported) {
				t.Errorf("%s imports %s, which is not known to be free of I/O and clocks", p.ImportPath, imported)
			}
		}
		for _, name := range p.GoFiles {
			for _, position := range parseFile(t, p.Dir+"/"+name, nil).uses(impureNames) {
				t.Errorf("%s: the tracker must be given the time and time zones, and must do no I/O", position)
			}
		}
	}
}
