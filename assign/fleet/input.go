package fleet

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// ParseIndexes reads a number, or a list such as 0,2 or 0-3, into ascending order.
func ParseIndexes(text string) ([]int, error) {
	var indexes []int
	for _, word := range strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(",[]\uFEFF", r) }) {
		from, to, isRange := strings.Cut(word, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(to)
		if firstErr != nil || lastErr != nil || last < first || last >= MaxPartitions {
			indexes = nil
			break
		}
		for index := first; index <= last; index++ {
			indexes = append(indexes, index)
		}
		indexes = slices.Compact(slices.Sorted(slices.Values(indexes)))
	}
	if indexes == nil {
		return nil, problem.New(codeOutOfRange, "index %s: use a number from 0 to %d, or a list such as 0,2", problem.Quote(text), MaxPartitions-1)
	}
	return indexes, nil
}

// Ordinal is the number that ends the name of a StatefulSet's pod, as in delayer-2.
func Ordinal(hostname string) (int, error) {
	pod, _, _ := strings.Cut(strings.TrimSpace(hostname), ".")
	dash := strings.LastIndexByte(pod, '-')
	ordinal, err := strconv.Atoi(pod[dash+1:])
	if dash < 0 || err != nil {
		return 0, fmt.Errorf("the host name %s does not end in a dash and a number, as a StatefulSet's delayer-2 does; give the index as a number", problem.Quote(hostname))
	}
	return ordinal, nil
}

// CheckWish returns the indexes in order, or why an instance cannot have them or seed the count.
func CheckWish(indexes []int, count, partitions int) ([]int, error) {
	if count < 0 || count > partitions {
		return nil, fmt.Errorf("instance-count is %d, but there are only %d partitions to share; use 1 to %[2]d", count, partitions)
	}
	for _, index := range indexes {
		if index < 0 || index >= partitions {
			return nil, fmt.Errorf("instance-index is %d, but there are only %d partitions to share; use 0 to %d", index, partitions, partitions-1)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(indexes))), nil
}

// Ranges writes ascending numbers as 0-3,8.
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
		parts, numbers = append(parts, part), numbers[last+1:]
	}
	return strings.Join(parts, ",")
}

var validGroup = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,63}$`)

// ParseGroup takes the name of a consumer group in any letter case.
func ParseGroup(text string) (string, error) {
	name := strings.ToLower(strings.TrimSpace(text))
	if !validGroup.MatchString(name) {
		return "", fmt.Errorf("group %s: use 1 to 64 letters, digits, - and _, starting with a letter or digit", problem.Quote(text))
	}
	return name, nil
}
