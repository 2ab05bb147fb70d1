// Package processing has the plain data types that the sidecar and package swap pass to each other.
// They are declared here, and not in swap, so that they do not become part of the public API.
package processing

import (
	"time"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Rules limit what a chain of processors may do to one message.
type Rules struct {
	// Committed is set if the message may have been sent already. No step can then filter it or
	// postpone it.
	Committed bool
	// Allowed checks the new subject whenever a step changes it. A refusal dead-letters the message.
	Allowed func(subject string) *problem.Error
	// Turns is nil in a dry run. A rate limit then only estimates when the message would have its turn.
	Turns Turns
}

// Verdict is what a chain of processors decided about a message.
type Verdict uint8

const (
	// Kept means that the message should be delivered.
	Kept Verdict = iota
	// Filtered means that the message ends without being delivered.
	Filtered
	// Deferred means that the message is postponed, and its subject's other messages go ahead.
	Deferred
	// Waiting means that the message is postponed, and its subject's other messages wait behind it.
	Waiting
	// Retrying means that a processor failed, and the message should be tried again.
	Retrying
	// Dead means that the message should be dead-lettered.
	Dead
)

// Outcome is a verdict with its details.
type Outcome struct {
	Verdict Verdict
	// Step is the name of the step that decided. It is empty for Kept.
	Step string
	// Deferred and Waiting have either Until, or ForTurn if the message waits for the turn of a rate limit.
	Until   time.Time
	ForTurn bool
	// Failure is set for Retrying and Dead.
	Failure *problem.Error
}
