package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const noticesName = "THIRD-PARTY-LICENSES.txt"

var legalFile = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|patents)([-_.][\w.-]+)?$`)

// collectNotices returns one text with the licences and notices of Go itself and of every package
// that is linked into the binary.
func (b *build) collectNotices(ctx context.Context) ([]byte, error) {
	goRoot, err := b.runGo(ctx, "env", "GOROOT")
	if err != nil {
		return nil, err
	}
	// Each line has a module's name and version, the module's directory and a package's directory.
	const format = "{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}}\t{{.Dir}}\t{{$.Dir}}{{end}}{{end}}"
	packages, err := b.runGo(ctx, "list", "-deps", "-f", format, mainPackage)
	if err != nil {
		return nil, err
	}
	paths := map[string]string{} // by the title under which the file is printed
	for line := range strings.SplitSeq("Go\t"+goRoot+"\t"+goRoot+"\n"+packages, "\n") {
		fields := strings.Split(line, "\t")
		if len(fields) != 3 {
			continue
		}
		module, root, dir := fields[0], fields[1], fields[2]
		found, err := legalFiles(root, dir)
		if err != nil {
			return nil, err
		}
		if len(found) == 0 {
			return nil, fmt.Errorf("%s has no licence file in %s, so it cannot be shipped", module, root)
		}
		for _, path := range found {
			paths[module+": "+filepath.ToSlash(path[len(root)+1:])] = path
		}
	}
	notices := []byte("delayer contains the software that is named below, under these terms.\n")
	for _, title := range slices.Sorted(maps.Keys(paths)) {
		text, err := os.ReadFile(paths[title])
		if err != nil {
			return nil, err
		}
		notices = fmt.Appendf(notices, "\n\n======== %s\n\n%s", title, text)
	}
	return notices, nil
}

// legalFiles finds the licence files in a package's directory and in each directory above it, up to
// the module's root. A part of a module can have terms of its own.
func legalFiles(root, dir string) (found []string, err error) {
	for ; len(dir) >= len(root); dir = filepath.Dir(dir) {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			name := entry.Name()
			if !entry.IsDir() && legalFile.MatchString(name) && filepath.Ext(name) != ".go" {
				found = append(found, filepath.Join(dir, name))
			}
		}
	}
	return found, nil
}
