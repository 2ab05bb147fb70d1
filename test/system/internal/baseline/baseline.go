// Package baseline compares what delayer promises now with what was recorded, and decides what may be
// recorded. It does not know how the promises are found.
package baseline

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Change is how one file of the baseline differs from the code.
type Change struct {
	Path string
	// Why says who would be hurt by what is Broken.
	Why           string
	Broken, Added []string
	// Content is the file as it would be recorded.
	Content []byte
}

// OfLines compares a list of promises with a file that has one on each line. A missing file has none.
func OfLines(path, why string, lines []string) (Change, error) {
	stored, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Change{}, err
	}
	var recorded []string
	for line := range strings.Lines(string(stored)) {
		if line = strings.TrimSpace(strings.TrimPrefix(line, "\uFEFF")); line != "" {
			recorded = append(recorded, line)
		}
	}
	lines = slices.Compact(slices.Sorted(slices.Values(lines)))
	return Change{
		Path: path, Why: why, Broken: without(recorded, lines), Added: without(lines, recorded),
		Content: []byte(strings.Join(lines, "\n") + "\n"),
	}, nil
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

// Mode is what to do about changes.
type Mode int

// Each mode admits more than the one before.
const (
	Check  Mode = iota // any change fails
	Record             // additions are written
	Reset              // so is all else
)

// What Apply fails with.
var (
	errBroken     = errors.New(`what is marked - was promised, and is gone or changed; put it back, and add the new thing beside it (see docs/reference/compatibility.md)`)
	errUnrecorded = errors.New(`what is marked + is new; if it is to be kept for ever, run "make baseline" and commit the result`)
)

// Apply prints every difference. It writes nothing unless the mode admits them all.
func Apply(changes []Change, mode Mode, out io.Writer) error {
	changes = slices.DeleteFunc(slices.Clone(changes), func(c Change) bool { return len(c.Broken)+len(c.Added) == 0 })
	var report strings.Builder
	broken := false
	for _, c := range changes {
		fmt.Fprintln(&report, c.Path)
		if len(c.Broken) > 0 {
			broken = true
			fmt.Fprintf(&report, "  These may only be added to, because %s.\n  - %s\n", c.Why, strings.Join(c.Broken, "\n  - "))
		}
		if len(c.Added) > 0 {
			fmt.Fprintf(&report, "  + %s\n", strings.Join(c.Added, "\n  + "))
		}
	}
	switch _, err := io.WriteString(out, report.String()); {
	case err != nil:
		return err
	case broken && mode < Reset:
		return errBroken
	case len(changes) > 0 && mode < Record:
		return errUnrecorded
	}
	for _, c := range changes {
		if err := errors.Join(os.MkdirAll(filepath.Dir(c.Path), 0o755), os.WriteFile(c.Path, c.Content, 0o644)); err != nil {
			return err
		}
	}
	return nil
}
