package header

import (
	"iter"
	"strings"
)

// Pack writes headers as "name:value" lines, at a fraction of a map's memory. It suits headers
// that came off the wire, whose names hold no colon and whose values no line feed.
func Pack(h map[string][]string) string {
	size := 0
	for name, values := range h {
		for _, value := range values {
			size += len(name) + len(value) + 2
		}
	}
	var packed strings.Builder
	packed.Grow(size)
	for name, values := range h {
		for _, value := range values {
			packed.WriteString(name)
			packed.WriteByte(':')
			packed.WriteString(value)
			packed.WriteByte('\n')
		}
	}
	return packed.String()
}

// Unpack yields the names and values that Pack wrote.
func Unpack(packed string) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for line := range strings.Lines(packed) {
			name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
			if !yield(name, value) {
				return
			}
		}
	}
}
