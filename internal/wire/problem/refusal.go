package problem

import (
	"errors"
	"slices"
	"strings"
)

// Refuse returns the Error for a reason. It takes values whole, and shortens them where it must.
func Refuse(code string, reason Reason, args ...string) *Error {
	return &Error{Code: code, Text: reason.Explain(reason.Keep(args)), grounds: &grounds{reason: reason, args: args}}
}

// grounds is what the text of an Error was made from.
type grounds struct {
	reason Reason
	args   []string
	// libraryText is the ValueError's field of the same name.
	libraryText string
}

// Reason returns what to store in place of the text. For an Error that has only a text, that is
// Verbatim and the text.
func (e *Error) Reason() (reason Reason, args []string) {
	if e.grounds == nil {
		return Verbatim, []string{e.Text}
	}
	return e.grounds.reason, e.grounds.reason.Keep(e.grounds.args)
}

// TextWith returns the text with other names for the headers, such as those of a file's fields. The
// values that the text quotes are left as they are.
func (e *Error) TextWith(names *strings.Replacer) string {
	reason, args := e.Reason()
	format := reason.format(args)
	if strings.HasPrefix(format, ofValue) {
		args[0] = names.Replace(args[0])
	}
	return reason.explainWith(names.Replace(format), args)
}

// ValueError is the error of a function that reads a value, and does not know where the value came from. Its
// text leaves it to the caller to name the value, which [RefuseValue] does.
type ValueError struct {
	// Reason is one of the reasons that are about one value.
	Reason Reason
	// Details are the arguments after the name and the value.
	Details []string
	// LibraryText is what a library said about the value. Only [Error.ReleasedText] uses it.
	LibraryText string
}

// Because returns a ValueError.
func Because(reason Reason, details ...string) *ValueError {
	return &ValueError{Reason: reason, Details: details}
}

func (e *ValueError) Error() string {
	args := e.Reason.Keep(e.argsFor("", ""))
	return e.Reason.explainWith(strings.TrimPrefix(e.Reason.format(args), ofValue), args)
}

func (e *ValueError) argsFor(name, value string) []string {
	return slices.Concat([]string{name, value}, e.Details)
}

// RefuseValue returns the Error for the value of a header, a flag or a field. The result has a reason if
// err is a [ValueError].
func RefuseValue(code, name, value string, err error) *Error {
	var cause *ValueError
	if !errors.As(err, &cause) {
		return New(code, "%s %s: %v", name, Quote(value), err)
	}
	refusal := Refuse(code, cause.Reason, cause.argsFor(name, value)...)
	refusal.grounds.libraryText = cause.LibraryText
	return refusal
}
