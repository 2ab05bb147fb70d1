// Package problem is the error that explains a refused or dead-lettered message.
package problem

import (
	"fmt"
	"strconv"
	"strings"
)

// Codes are the values of Delayer-Error-Code. Programs match on them, so they never change.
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
)

// Codes lists them.
var Codes = []string{
	NoSchedule, BadDuration, BadTime, BadZone, BadCron, BadID, BadTags, BadValue, BadHeader, BadTarget, Conflict, UnknownHeader,
	TooLarge, Undeliverable, ProcessorFailed, TooManyPending, PageLost,
}

// Error has a stable code and a text that names the value and the fix.
type Error struct {
	Code string
	Text string
}

func (e *Error) Error() string { return e.Text }

// New formats an Error.
func New(code, format string, args ...any) *Error {
	return &Error{Code: code, Text: fmt.Sprintf(format, args...)}
}

// Quote makes a user's value safe and short enough for a header, a log or a terminal.
func Quote(value string) string {
	return strconv.Quote(Clip(value, 80))
}

// Line is text from elsewhere, made fit for a header or a terminal.
func Line(text string, limit int) string {
	return strings.Map(func(r rune) rune {
		if !strconv.IsGraphic(r) {
			return '?'
		}
		return r
	}, strings.Join(strings.Fields(strings.ToValidUTF8(Clip(text, limit), "?")), " "))
}

// Clip cuts text to about limit bytes and marks the cut.
func Clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "..."
}
