package header

import (
	"strings"
)

// Remove deletes the named headers, in whatever letter case they were written.
func Remove(h map[string][]string, names ...string) {
	for name := range h {
		if indexFold(names, strings.TrimSpace(name)) >= 0 {
			delete(h, name)
		}
	}
}

// Has reports whether h has the header, in any letter case.
func Has(h map[string][]string, name string) bool {
	for other := range h {
		if strings.EqualFold(strings.TrimSpace(other), name) {
			return true
		}
	}
	return false
}

// Get returns a header's first value. Of several spellings it takes the same one each time.
func Get(h map[string][]string, name string) (value string) {
	found := ""
	for other, values := range h {
		if other > found && len(values) > 0 && strings.EqualFold(strings.TrimSpace(other), name) {
			found, value = other, values[0]
		}
	}
	return value
}

// IsTimed reports whether h has a header that gives a due time.
func IsTimed(h map[string][]string) bool { return Has(h, In) || Has(h, At) || Has(h, Cron) }

// AddGiven adds a value unless it is empty. One that is there stays, so that Parse sees a conflict.
func AddGiven(h map[string][]string, name, value string) {
	if value != "" {
		h[name] = append(h[name], value)
	}
}

// tidy turns each run of white space, of any kind, into one space.
func tidy(value string) string {
	return strings.Join(strings.Fields(Trim(value)), " ")
}

// Trim removes the white space around a value, and the byte order mark of one read from a file.
func Trim(value string) string {
	for marked := true; marked; {
		value, marked = strings.CutPrefix(strings.TrimSpace(value), "\uFEFF")
	}
	return value
}
