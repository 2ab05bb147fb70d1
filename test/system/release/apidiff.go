package main

import (
	"bytes"
	"fmt"
	"go/token"
	"go/types"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/gcexportdata"

	"github.com/nats-delayer/delayer/test/system/internal/baseline"
)

// firstReleasePackages are the importable packages of the first release. Its baseline has their API
// as the compiler's export data, in released/<name>.api. Everything since is in go.txt.
var firstReleasePackages = []string{"assign", "client", "sidecar", "swap", "test/delayertest"}

// goAPIList returns the baseline's list for the Go API.
func goAPIList(current []*types.Package, api publicAPI) (baseline.List, error) {
	released, err := readFirstRelease(filepath.Join(baselineDir, "released"))
	if err != nil {
		return baseline.List{}, err
	}
	return baseline.List{
		Name:    "go",
		Why:     "users' programs would not compile, or would mean something else",
		Entries: api.entries,
		// apidiff does not look inside a type that has moved behind an alias, so the first release is
		// also compared entry by entry.
		OtherReleased: releasedEntries(released),
		OtherBroken:   incompatibleChanges(released, current),
	}, nil
}

func readFirstRelease(dir string) ([]*types.Package, error) {
	var released []*types.Package
	for _, name := range firstReleasePackages {
		file := filepath.Join(dir, path.Base(name)+".api")
		data, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		// Each file has its own, possibly older, copy of the types that it imports. So the files must
		// not share a map of imports.
		imports := map[string]*types.Package{}
		p, err := gcexportdata.Read(bytes.NewReader(data), token.NewFileSet(), imports, module+"/"+name)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		released = append(released, p)
	}
	return released, nil
}

// releasedEntries describes each released package from its own file.
func releasedEntries(released []*types.Package) []string {
	var entries []string
	for _, p := range released {
		for _, entry := range describeAPI([]*types.Package{p}).entries {
			if strings.HasPrefix(entry, pathInModule(p)+".") {
				entries = append(entries, entry)
			}
		}
	}
	return entries
}

// incompatibleChanges returns what apidiff finds between the released packages and the current ones.
func incompatibleChanges(released, current []*types.Package) []string {
	report := apidiff.ModuleChanges(
		&apidiff.Module{Path: module, Packages: released},
		&apidiff.Module{Path: module, Packages: current},
	)
	var messages []string
	for _, change := range report.Changes {
		if !change.Compatible {
			messages = append(messages, "apidiff: "+change.Message)
		}
	}
	return messages
}
