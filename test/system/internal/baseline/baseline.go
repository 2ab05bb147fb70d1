// Package baseline compares what delayer promises now with what was recorded, and decides what may
// be recorded. It does not know how the promises are found.
//
// A baseline is a directory. Each kind of promise is a list with one entry on each line:
//
//	released/<list>.txt   entries that users rely on; this package only ever adds to them
//	added/<list>.txt      entries since the last release, which may still change or go
//	renames.txt           the present names of Go types and folders that released entries name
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

// Action is what to do after comparing the code with the baseline. Every action fails, and writes
// nothing, if a released entry is gone or changed.
type Action string

// The actions.
const (
	// Check fails unless the recorded additions are exactly those of the code.
	Check Action = "check"
	// Record replaces the recorded additions with those of the code.
	Record Action = "record"
	// Release checks, and then marks the additions as released.
	Release Action = "release"
)

var (
	errBroken = errors.New("the entries marked ! are released, and the code has removed or changed them; " +
		"put them back, and add the new thing beside them (see docs/reference/compatibility.md)")
	errUnrecorded = errors.New(`the additions marked + and - differ from the recorded ones; ` +
		`if that is intended, run "make baseline" and commit the result`)
)

// List is one kind of promise, as the code has it now.
type List struct {
	// Name is the name of the list's files, without .txt.
	Name string
	// Why says who would be hurt if a released entry changed.
	Why     string
	Entries []string
	// UsesRenames is set if the entries name Go types or folders that are not promised themselves.
	UsesRenames bool

	// OtherReleased has released entries that are stored in another form than the list's file, and
	// OtherBroken has breaks that another tool has found.
	OtherReleased []string
	OtherBroken   []string
}

// Baseline is the directory of a baseline.
type Baseline string

func (b Baseline) releasedPath(list string) string {
	return filepath.Join(string(b), "released", list+".txt")
}

func (b Baseline) addedPath(list string) string {
	return filepath.Join(string(b), "added", list+".txt")
}

// Recorded returns a list's entries as they are stored, both released and added.
func (b Baseline) Recorded(list string) ([]string, error) {
	released, releasedErr := readEntries(b.releasedPath(list))
	added, addedErr := readEntries(b.addedPath(list))
	return append(released, added...), errors.Join(releasedErr, addedErr)
}

// difference is how one list of the code differs from the baseline.
type difference struct {
	list List
	// broken are released entries that the code no longer has.
	broken []string
	// additions are all entries of the code that are not released.
	additions []string
	// unrecorded are the additions that are not recorded, and dropped the recorded ones that are gone.
	unrecorded []string
	dropped    []string
	// renameHints are lines for renames.txt that would explain broken entries.
	renameHints []string
}

// Apply compares the lists with the baseline, prints every difference, and carries out the action.
func (b Baseline) Apply(action Action, lists []List, out io.Writer) error {
	differences, err := b.compare(lists)
	if err != nil {
		return err
	}
	var broken, outOfDate bool
	for _, d := range differences {
		if _, err := io.WriteString(out, d.report()); err != nil {
			return err
		}
		broken = broken || len(d.broken) > 0
		outOfDate = outOfDate || len(d.unrecorded)+len(d.dropped) > 0
	}
	if broken {
		return errBroken
	}
	if outOfDate && action != Record {
		return errUnrecorded
	}
	for _, d := range differences {
		switch action {
		case Check:
		case Record:
			err = writeEntries(b.addedPath(d.list.Name), d.additions)
		case Release:
			err = b.release(d.list.Name, d.additions)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b Baseline) compare(lists []List) ([]difference, error) {
	if err := b.requireEveryFileIsCompared(lists); err != nil {
		return nil, err
	}
	renames, err := b.readRenames(lists)
	if err != nil {
		return nil, err
	}
	var differences []difference
	for _, list := range lists {
		released, releasedErr := readEntries(b.releasedPath(list.Name))
		added, addedErr := readEntries(b.addedPath(list.Name))
		if err := errors.Join(releasedErr, addedErr); err != nil {
			return nil, err
		}
		if list.UsesRenames {
			released = renames.apply(released)
		}
		released = append(released, list.OtherReleased...)

		d := difference{list: list}
		d.broken = append(without(released, list.Entries), list.OtherBroken...)
		d.additions = without(list.Entries, released)
		d.unrecorded = without(d.additions, added)
		d.dropped = without(added, d.additions)
		if list.UsesRenames {
			d.renameHints = suggestRenames(released, list.Entries)
		}
		differences = append(differences, d)
	}
	return differences, nil
}

// requireEveryFileIsCompared fails if the baseline has no released list, or has one that nothing
// would be compared with. Either would let the guard pass without checking.
func (b Baseline) requireEveryFileIsCompared(lists []List) error {
	paths, err := filepath.Glob(b.releasedPath("*"))
	if err != nil {
		return err
	}
	if len(paths) == 0 {
		return fmt.Errorf("%s has no released entries", b)
	}
	for _, path := range paths {
		if !slices.ContainsFunc(lists, func(list List) bool { return b.releasedPath(list.Name) == path }) {
			return fmt.Errorf("%s is released, but the guard no longer compares it with the code", path)
		}
	}
	return nil
}

// release moves a list's additions to its released entries.
func (b Baseline) release(list string, additions []string) error {
	if len(additions) == 0 {
		return nil
	}
	released, err := readEntries(b.releasedPath(list))
	if err != nil {
		return err
	}
	if err := writeEntries(b.releasedPath(list), append(released, additions...)); err != nil {
		return err
	}
	return writeEntries(b.addedPath(list), nil)
}

func (d difference) report() string {
	var text strings.Builder
	section := func(title, mark string, entries []string) {
		if len(entries) > 0 {
			fmt.Fprintf(&text, "%s: %s\n", d.list.Name, title)
		}
		for _, entry := range entries {
			fmt.Fprintf(&text, "  %s%s\n", mark, entry)
		}
	}
	section("these cannot be removed or changed, because "+d.list.Why, "! ", d.broken)
	section("if a type or folder was only renamed, add its line to renames.txt", "", d.renameHints)
	section("new additions", "+ ", d.unrecorded)
	section("additions that are gone", "- ", d.dropped)
	return text.String()
}

// without returns the entries that are not among the others, sorted and with no repeats.
func without(entries, others []string) []string {
	entries = slices.Compact(slices.Sorted(slices.Values(entries)))
	return slices.DeleteFunc(entries, func(entry string) bool { return slices.Contains(others, entry) })
}

// readEntries returns a file's lines, without empty lines and # comments. A missing file has none.
func readEntries(path string) ([]string, error) {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var entries []string
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\uFEFF")) {
		line = strings.TrimSpace(line)
		if line != "" && !strings.HasPrefix(line, "#") {
			entries = append(entries, line)
		}
	}
	return entries, nil
}

// writeEntries writes entries in sorted order. If there are none, it removes the file.
func writeEntries(path string, entries []string) error {
	if len(entries) == 0 {
		return os.RemoveAll(path)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	text := strings.Join(slices.Sorted(slices.Values(entries)), "\n") + "\n"
	return os.WriteFile(path, []byte(text), 0o644)
}
