package baseline

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	// definedName finds the name that an entry defines: the Go type in "api.Reply: result string",
	// or the folder in "internal/codec/testdata/record-1.bin 3d56f31d".
	definedName = regexp.MustCompile(`^(?:(\w+\.\w+): |([\w/]+/testdata)/)(.*)`)
	// anyName finds the places in an entry where such a name can stand.
	anyName = regexp.MustCompile(`^[\w/]+/testdata|[\w.-]+`)
)

// renames maps the name that a Go type or a fixture folder has in released entries to its name in
// the code. Users never see these names, so they may change, while all that is listed under them
// must stay.
type renames map[string]string

// readRenames reads renames.txt, whose lines have the form "old -> new". It checks each line, so
// that the table cannot excuse a change to anything but such a name.
func (b Baseline) readRenames(lists []List) (renames, error) {
	var released, current []string
	for _, list := range lists {
		if !list.UsesRenames {
			continue
		}
		entries, err := readEntries(b.releasedPath(list.Name))
		if err != nil {
			return nil, err
		}
		released = append(released, entries...)
		current = append(current, list.Entries...)
	}
	releasedNames := membersByName(released)
	currentNames := membersByName(current)

	path := filepath.Join(string(b), "renames.txt")
	lines, err := readEntries(path)
	if err != nil {
		return nil, err
	}
	table := renames{}
	var problems []error
	for _, line := range lines {
		from, to, _ := strings.Cut(line, " -> ")
		var problem string
		switch {
		case releasedNames[from] == nil:
			problem = `write "old -> new", where old is a type or folder of the released entries`
		case table[from] != "":
			problem = "it is the second line for " + from
		case currentNames[from] != nil:
			problem = "the code still has " + from + "; remove the line, or do not reuse the name"
		case currentNames[to] == nil:
			problem = "the code has no " + to
		default:
			table[from] = to
			continue
		}
		problems = append(problems, fmt.Errorf("%s: %q: %s", path, line, problem))
	}
	return table, errors.Join(problems...)
}

// apply returns the entries with each old name replaced by the new one.
func (r renames) apply(entries []string) []string {
	var renamed []string
	for _, entry := range entries {
		renamed = append(renamed, anyName.ReplaceAllStringFunc(entry, func(name string) string {
			if newName, isRenamed := r[name]; isRenamed {
				return newName
			}
			return name
		}))
	}
	return renamed
}

// suggestRenames pairs each released name that the code lacks with every new name that has the same
// fields or files.
func suggestRenames(released, current []string) []string {
	releasedNames := membersByName(released)
	currentNames := membersByName(current)
	var hints []string
	for _, from := range slices.Sorted(maps.Keys(releasedNames)) {
		if currentNames[from] != nil {
			continue
		}
		for _, to := range slices.Sorted(maps.Keys(currentNames)) {
			if releasedNames[to] == nil && slices.Equal(releasedNames[from], currentNames[to]) {
				hints = append(hints, from+" -> "+to)
			}
		}
	}
	return hints
}

// membersByName returns the sorted names of the fields of each Go type that the entries define, and
// of the files of each folder.
func membersByName(entries []string) map[string][]string {
	members := map[string][]string{}
	for _, entry := range entries {
		if match := definedName.FindStringSubmatch(entry); match != nil {
			name := match[1] + match[2] // only one of the two has matched
			member, _, _ := strings.Cut(match[3], " ")
			members[name] = append(members[name], member)
		}
	}
	for name := range members {
		members[name] = slices.Compact(slices.Sorted(slices.Values(members[name])))
	}
	return members
}
