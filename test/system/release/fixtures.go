package main

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"go/ast"
	"go/constant"
	"io/fs"
	"regexp"
	"slices"
)

// fixtureDirs hold samples of stored data, which tests open.
var fixtureDirs = []string{"internal/wire/codec/testdata", "sidecar/internal/sourcing/testdata", "test/system/e2e/testdata"}

// fixturePath matches a file whose name, or whose directory's name, ends in its format's version.
var fixturePath = regexp.MustCompile(`^[\w/]+/testdata/[\w-]+-\d+[./]`)

// fixtureEntries returns each fixture's digest, so that nobody can rewrite a fixture to make a test
// pass. It also lists each version of each binary format, and fails if one has no fixture.
func fixtureEntries(checkout fs.FS, frameVersions map[string]int) ([]string, error) {
	var entries []string
	var contents [][]byte
	for _, dir := range fixtureDirs {
		err := fs.WalkDir(checkout, dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || !fixturePath.MatchString(path) {
				return err
			}
			data, err := fs.ReadFile(checkout, path)
			digest := sha256.Sum256(data)
			entries = append(entries, fmt.Sprintf("%s %x", path, digest[:8]))
			contents = append(contents, data)
			return err
		})
		if err != nil {
			return nil, err
		}
	}

	var missing []error
	for magic, newest := range frameVersions {
		for version := 1; version <= newest; version++ {
			entries = append(entries, fmt.Sprintf("frame %s %d", magic, version))
			start := append([]byte(magic), byte(version))
			if !slices.ContainsFunc(contents, func(data []byte) bool { return bytes.HasPrefix(data, start) }) {
				missing = append(missing, fmt.Errorf(
					"version %d of %s has no sample in %s; add one, so that tests show that later versions open it",
					version, magic, fixtureDirs[0]))
			}
		}
	}
	return entries, errors.Join(missing...)
}

// frameVersions returns the newest version of each of the codec's formats, by its four letters.
func (c code) frameVersions() map[string]int {
	versions := map[string]int{}
	for p, literal := range nodes[*ast.CompositeLit](c) {
		if shortName(p.TypesInfo.TypeOf(literal)) != "codec.format" {
			continue
		}
		fields := literalFields(p, literal)
		magic, hasMagic := constantString(p, fields["magic"])
		version := p.TypesInfo.Types[fields["version"]].Value
		if hasMagic && version != nil {
			number, _ := constant.Int64Val(version)
			versions[magic] = int(number)
		}
	}
	return versions
}
