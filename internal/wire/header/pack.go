package header

import (
	"iter"
	"strings"
)

// Pack writes headers as "name:value" lines, which take a fraction of the memory of a map. A name
// must not contain a colon, and a value must not contain a line feed. That is true of all headers that
// were received from the server.
func Pack(h map[string][]string) string {
	size := 0
	for name, values := range h {
		for _, value := range values {
			size += len(name) + len(":") + len(value) + len("\n")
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
