package problem

import "strings"

// Reason identifies an explanation, so that it can be stored without its text. Its numbers are stored.
type Reason uint16

// Verbatim is the reason whose only argument is the whole text.
const Verbatim Reason = 0

// Explain returns the text of a reason with its arguments.
func (r Reason) Explain(args []string) string { return strings.Join(args, " ") }
