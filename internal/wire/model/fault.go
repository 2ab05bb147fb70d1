package model

import (
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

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
// record. A fault that the tracker itself makes needs [FaultAt], since every version has to make it alike.
func NewFault(code, text string) *Fault {
	return &Fault{Code: code, Reason: problem.Verbatim, Args: []string{text}}
}

// FaultOf returns the fault with which a record reports a refusal.
func FaultOf(refusal *problem.Error) *Fault { return NewFault(refusal.Code, refusal.Text) }

// FaultAt returns the fault that the tracker keeps for a refusal of its own, at a format level.
func FaultAt(inForce level.Level, refusal *problem.Error) *Fault {
	if inForce.StoresRefusalTexts() {
		return NewFault(refusal.Code, refusal.ReleasedText())
	}
	reason, args := refusal.Reason()
	return &Fault{Code: refusal.Code, Reason: reason, Args: args}
}

// Recorded returns the words of a fault that came in a record. Unlike Text, it gives the same result in
// every version, so the tracker may keep it.
func (f *Fault) Recorded() string { return strings.Join(f.Args, " ") }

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
