package main

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"go/ast"
	"go/constant"
	"go/types"
	"io/fs"
	"os"
	"regexp"
	"slices"
)

// A fixture's name, or its directory's, ends in the version of its format.
var fixturePath = regexp.MustCompile(`^[\w/]+/testdata/[\w-]+-\d+[./]`)

// fixtureLines has each fixture's digest, so that none is written anew to make a test pass. It fails for a frame that has no fixture.
func (c code) fixtureLines() (lines []string, err error) {
	var contents [][]byte
	for _, dir := range []string{"internal/wire/codec/testdata", "test/system/e2e/testdata"} {
		err = errors.Join(err, fs.WalkDir(os.DirFS("."), dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || !fixturePath.MatchString(path) {
				return err
			}
			data, err := os.ReadFile(path)
			digest := sha256.Sum256(data)
			lines, contents = append(lines, fmt.Sprintf("%s %x", path, digest[:8])), append(contents, data)
			return err
		}))
	}
	for magic, newest := range c.frames() {
		for version := range newest {
			head := append([]byte(magic), byte(version+1))
			if !slices.ContainsFunc(contents, func(data []byte) bool { return bytes.HasPrefix(data, head) }) {
				err = errors.Join(err, fmt.Errorf("version %d of %s has no sample in internal/wire/codec/testdata, so nothing shows that later versions open it; add one", version+1, magic))
			}
			lines = append(lines, fmt.Sprintf("frame %s %d", magic, version+1))
		}
	}
	return lines, err
}

// frames has the version of each of the codec's formats, by its four letters.
func (c code) frames() map[string]int64 {
	frames := map[string]int64{}
	for p, literal := range each[*ast.CompositeLit](c) {
		if short(p.TypesInfo.TypeOf(literal)) != "codec.format" {
			continue
		}
		fields := map[string]constant.Value{}
		for _, element := range literal.Elts {
			if field, is := element.(*ast.KeyValueExpr); is {
				fields[types.ExprString(field.Key)] = p.TypesInfo.Types[field.Value].Value
			}
		}
		if magic, version := fields["magic"], fields["version"]; magic != nil && version != nil {
			frames[constant.StringVal(magic)], _ = constant.Int64Val(version)
		}
	}
	return frames
}
