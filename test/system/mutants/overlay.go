package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// writeOverlay puts the patched files in a directory, and returns the file for go's -overlay.
func (m mutant) writeOverlay(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	copies := map[string]string{}
	for _, p := range m.patches {
		original, err := filepath.Abs(p.file)
		if err != nil {
			return "", err
		}
		from, patched := copies[original]
		if !patched {
			// Not named .go, or a directory inside the module would become a package.
			from = original
			copies[original] = filepath.Join(dir, m.name+"-"+strings.ReplaceAll(p.file, "/", "-")+".patched")
		}
		text, err := os.ReadFile(from)
		if err != nil {
			return "", fmt.Errorf("%w; run this with \"go run -C test/system ./mutants\"", err)
		}
		if count := strings.Count(string(text), p.old); count != 1 {
			return "", fmt.Errorf("its patch no longer applies: %s has %q %d times, not once; bring test/system/mutants/table.go up to date", p.file, p.old, count)
		}
		if err := os.WriteFile(copies[original], []byte(strings.Replace(string(text), p.old, p.new, 1)), 0o644); err != nil {
			return "", err
		}
	}
	overlay, err := json.Marshal(struct{ Replace map[string]string }{copies})
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, m.name+".json")
	return path, os.WriteFile(path, overlay, 0o644)
}
