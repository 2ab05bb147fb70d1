package model

import "github.com/nats-delayer/delayer/internal/wire/problem"

// Fault says why a message was dead-lettered, or why it is failing. It must not be modified.
type Fault struct {
	// Code is one of the error codes in package problem.
	Code string
	// Reason and Args stand for the text. So a later version can reword the text, and still agree with
	// this version on how much memory the fault takes.
	Reason problem.Reason
	Args   []string
}

// NewFault returns a fault that keeps its text as it is. Use it for a text that reaches the tracker in a
// record. A fault that the tracker itself makes needs a reason, since every version has to make it alike.
func NewFault(code, text string) *Fault {
	return &Fault{Code: code, Reason: problem.Verbatim, Args: []string{text}}
}

// FaultOf returns the fault for a refusal.
func FaultOf(refusal *problem.Error) *Fault { return NewFault(refusal.Code, refusal.Text) }

// Text names the offending value and gives the fix.
func (f *Fault) Text() string { return f.Reason.Explain(f.Args) }

// Bytes returns how many bytes the fault counts for in the limits of the index and of the history. A nil
// fault counts for none.
func (f *Fault) Bytes() int {
	if f == nil {
		return 0
	}
	size := len(f.Code)
	for _, arg := range f.Args {
		size += len(arg)
	}
	return size
}
