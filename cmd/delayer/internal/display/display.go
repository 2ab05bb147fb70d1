// Package display formats durations, times, counts and untrusted text for people to read.
package display

import (
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

const day = 24 * time.Hour

// Duration formats a duration in its two largest units, such as "1h30m" or "3d".
func Duration(d time.Duration) string {
	switch {
	case d > 2*day:
		return twoUnits(d, day, "d", time.Hour, "h")
	case d.Round(time.Second) >= time.Hour:
		return twoUnits(d, time.Hour, "h", time.Minute, "m")
	case d.Round(100*time.Millisecond) >= time.Minute:
		return twoUnits(d, time.Minute, "m", time.Second, "s")
	case d >= time.Second:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Millisecond).String()
}

// twoUnits rounds a duration to the small unit, and leaves that unit out if its count is zero.
func twoUnits(d, large time.Duration, largeName string, small time.Duration, smallName string) string {
	rounded := d.Round(small)
	text := strconv.Itoa(int(rounded/large)) + largeName
	if rest := rounded % large; rest > 0 {
		text += strconv.Itoa(int(rest/small)) + smallName
	}
	return text
}

// Time formats a time in the local zone, followed by its distance from now, such as "(in 15m)".
func Time(t time.Time) string {
	local := t.Local().Format(time.RFC3339)
	until := time.Until(t)
	if until < 0 {
		return local + " (" + Duration(-until) + " ago)"
	}
	return local + " (in " + Duration(until) + ")"
}

// Count formats a number with a noun in the singular or the plural: "1 message", "2 messages".
func Count(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(count) + " " + noun + "s"
}

// Escape replaces control characters and invalid UTF-8 with Go escapes. Publishers choose IDs, tags
// and bodies, and a terminal must not run the escape sequences that these may contain.
func Escape(text string) string {
	var escaped strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && r != utf8.RuneError {
			escaped.WriteRune(r)
		} else {
			quoted := strconv.Quote(text[:size])
			escaped.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return escaped.String()
}

// EscapeLines escapes a text of several lines. It keeps the line breaks, except those at the end,
// and replaces each tab with two spaces.
func EscapeLines(text string) string {
	lines := strings.Split(strings.ReplaceAll(text, "\t", "  "), "\n")
	for i, line := range lines {
		lines[i] = Escape(line)
	}
	return strings.TrimRight(strings.Join(lines, "\n"), "\n")
}
