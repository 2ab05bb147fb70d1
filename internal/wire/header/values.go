package header

import (
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/level"
)

// The functions in this file treat header names as Parse does: they ignore letter case, and white space
// around the name.

// Has reports whether h has the named header.
func Has(h map[string][]string, name string) bool {
	for spelling := range h {
		if strings.EqualFold(strings.TrimSpace(spelling), name) {
			return true
		}
	}
	return false
}

// Get returns the first value of the named header, or "". If h spells the name in several ways, Get
// always takes the same one, whatever the order of the map.
func Get(h map[string][]string, name string) string {
	var chosen, value string
	for spelling, values := range h {
		if spelling > chosen && len(values) > 0 && strings.EqualFold(strings.TrimSpace(spelling), name) {
			chosen = spelling
			value = values[0]
		}
	}
	return value
}

// Remove deletes the named headers.
func Remove(h map[string][]string, names ...string) {
	for spelling := range h {
		if indexFold(names, strings.TrimSpace(spelling)) >= 0 {
			delete(h, spelling)
		}
	}
}

// IsTimed reports whether h has a header that gives a due time.
func IsTimed(h map[string][]string) bool { return IsTimedAt(level.Current, h) }

// IsTimedAt is like IsTimed, but goes by the headers that the given format level knows.
func IsTimedAt(inForce level.Level, h map[string][]string) bool {
	return Has(h, In) || Has(h, At) || Has(h, Cron) || inForce.HasLaterHeaders() && Has(h, Retry)
}

// AddGiven adds a value to a header, unless the value is empty. A value that the header already has
// stays, so that Parse can report the conflict.
func AddGiven(h map[string][]string, name, value string) {
	if value != "" {
		h[name] = append(h[name], value)
	}
}

// Trim removes the white space around a value, and the byte order mark that a value read from a file
// may begin with.
func Trim(value string) string {
	for {
		rest, hasMark := strings.CutPrefix(strings.TrimSpace(value), "\uFEFF")
		if !hasMark {
			return rest
		}
		value = rest
	}
}

// collapseSpace trims a value, and replaces each stretch of white space inside it with one space.
func collapseSpace(value string) string {
	return strings.Join(strings.Fields(Trim(value)), " ")
}
