// Package problem has the error that explains a refused or dead-lettered message, and the functions
// that make a user's input safe to show in any error.
package problem

import (
	"fmt"
	"strconv"
	"strings"
)

// These are the values of the Delayer-Error-Code header. Programs match on them, so they never change.
const (
	NoSchedule      = "no_schedule"
	BadDuration     = "bad_duration"
	BadTime         = "bad_time"
	BadZone         = "bad_zone"
	BadCron         = "bad_cron"
	BadID           = "bad_id"
	BadTags         = "bad_tags"
	BadValue        = "bad_value"
	BadHeader       = "bad_header"
	BadTarget       = "bad_target"
	Conflict        = "conflict"
	UnknownHeader   = "unknown_header"
	TooLarge        = "too_large"
	Undeliverable   = "undeliverable"
	ProcessorFailed = "processor_failed"
	TooManyPending  = "too_many_pending"
	PageLost        = "page_lost"
	SourceLoop      = "source_loop"
	// ProcessorDropped is for a message that a processor with on_drop: dead did not keep.
	ProcessorDropped = "processor_dropped"

	AttemptsExhausted = "attempts_exhausted"
)

// Codes lists every value of the Delayer-Error-Code header.
var Codes = []string{
	NoSchedule, BadDuration, BadTime, BadZone, BadCron, BadID, BadTags, BadValue, BadHeader, BadTarget,
	Conflict, UnknownHeader, TooLarge, Undeliverable, ProcessorFailed, TooManyPending, PageLost, SourceLoop,
	ProcessorDropped,
	AttemptsExhausted,
}

// Error is an error with a code for programs and a text for people.
type Error struct {
	// Code never changes for a given cause.
	Code string
	// Text names the offending value and gives the fix.
	Text string

	// grounds is set by Refuse.
	grounds *grounds
}

func (e *Error) Error() string {
	return e.Text
}

// New returns an Error whose text is formatted as by fmt.Sprintf. An error that the tracker may store
// needs [Refuse] instead.
func New(code, format string, args ...any) *Error {
	return &Error{Code: code, Text: fmt.Sprintf(format, args...)}
}

// Quote returns a user's value in quotes, shortened and escaped so that it is safe in a header, a
// log or a terminal.
func Quote(value string) string {
	return strconv.Quote(Clip(value, maxValueBytes))
}

// Line returns text from elsewhere, such as another program's error, as one printable line of about
// limit bytes at most. Any stretch of white space becomes one space, and what cannot be printed
// becomes a question mark.
func Line(text string, limit int) string {
	text = strings.ToValidUTF8(Clip(text, limit), "?")
	text = strings.Join(strings.Fields(text), " ")
	return strings.Map(printable, text)
}

func printable(r rune) rune {
	if !strconv.IsGraphic(r) {
		return '?'
	}
	return r
}

// Clip shortens text that has more than limit bytes, and adds "..." to show that it did. What a
// refusal weighs depends on its result, so that must not change.
func Clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "..."
}
