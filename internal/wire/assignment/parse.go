package assignment

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// The names of the mappings from partitions to indexes.
const (
	StickyMapping = "sticky"
	ModuloMapping = "modulo"
)

// ParseMapping reads the name of a mapping in any letter case. It returns "" for an empty text.
func ParseMapping(text string) (string, error) {
	name := strings.ToLower(strings.TrimSpace(text))
	if name != "" && name != StickyMapping && name != ModuloMapping {
		return "", fmt.Errorf("mapping is %s; use %s or %s", problem.Quote(text), StickyMapping, ModuloMapping)
	}
	return name, nil
}

var validGroup = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,63}$`)

// ParseGroup reads the name of a consumer group in any letter case, and returns it in lower case.
func ParseGroup(text string) (string, error) {
	name := strings.ToLower(strings.TrimSpace(text))
	if !validGroup.MatchString(name) {
		return "", fmt.Errorf("group %s: use 1 to 64 letters, digits, - and _, starting with a letter or digit",
			problem.Quote(text))
	}
	return name, nil
}

// ParseIndexes reads a number, or a list such as "0,2" or "0-3". It returns the indexes in
// ascending order, without duplicates.
func ParseIndexes(text string) ([]int, error) {
	var indexes []int
	for word := range strings.FieldsFuncSeq(text, isListSeparator) {
		first, last, ok := parseRange(word)
		if !ok {
			return nil, badIndexes(text)
		}
		for index := first; index <= last; index++ {
			indexes = append(indexes, index)
		}
		// Dropping duplicates after each word keeps the list short, however long the text is.
		indexes = sortedSet(indexes)
	}
	if len(indexes) == 0 {
		return nil, badIndexes(text)
	}
	return indexes, nil
}

// isListSeparator also accepts brackets and a byte order mark, which come with pasted text.
func isListSeparator(r rune) bool {
	return unicode.IsSpace(r) || strings.ContainsRune(",[]\uFEFF", r)
}

// parseRange reads one word of a list, such as "2" or "0-3".
func parseRange(word string) (first, last int, ok bool) {
	from, to, isRange := strings.Cut(word, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.Atoi(from)
	last, lastErr := strconv.Atoi(to)
	ok = firstErr == nil && lastErr == nil && first <= last && last < MaxPartitions
	return first, last, ok
}

func badIndexes(text string) error {
	return problem.New(CodeOutOfRange, "index %s: use a number from 0 to %d, or a list such as 0,2",
		problem.Quote(text), MaxPartitions-1)
}

// sortedSet returns a sorted copy of the numbers, without duplicates.
func sortedSet(numbers []int) []int {
	return slices.Compact(slices.Sorted(slices.Values(numbers)))
}

// Ranges formats ascending numbers in the form that ParseIndexes reads, such as "0-3,8".
func Ranges(numbers []int) string {
	var parts []string
	for len(numbers) > 0 {
		last := 0
		for last+1 < len(numbers) && numbers[last+1] == numbers[last]+1 {
			last++
		}
		part := strconv.Itoa(numbers[0])
		if last > 0 {
			part += "-" + strconv.Itoa(numbers[last])
		}
		parts = append(parts, part)
		numbers = numbers[last+1:]
	}
	return strings.Join(parts, ",")
}

// Ordinal returns the number at the end of a StatefulSet pod's host name, such as 2 for "delayer-2".
func Ordinal(hostname string) (int, error) {
	pod, _, _ := strings.Cut(strings.TrimSpace(hostname), ".")
	dash := strings.LastIndexByte(pod, '-')
	ordinal, err := strconv.Atoi(pod[dash+1:])
	if dash < 0 || err != nil {
		return 0, fmt.Errorf("the host name %s does not end in a dash and a number, such as a StatefulSet's "+
			"delayer-2; give the index as a number", problem.Quote(hostname))
	}
	return ordinal, nil
}

// CheckRequestedIndexes checks an instance's indexes and count against the number of partitions.
// It returns the indexes in ascending order, without duplicates.
func CheckRequestedIndexes(indexes []int, count, partitions int) ([]int, error) {
	if count < 0 || count > partitions {
		return nil, fmt.Errorf("instance-count is %d, but there are only %d partitions to share; use 1 to %[2]d",
			count, partitions)
	}
	for _, index := range indexes {
		if index < 0 || index >= partitions {
			return nil, fmt.Errorf("instance-index is %d, but there are only %d partitions to share; use 0 to %d",
				index, partitions, partitions-1)
		}
	}
	return sortedSet(indexes), nil
}
