package model

import (
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/level"
)

// Record is what a partition's owner writes to the log. Everything that depends on a flag, a clock,
// a bucket or a processor reaches the tracker through a record. The parts apply in this order: the
// claim, the resolves, the settles, the releases, the refunds, the spends, the removal.
type Record struct {
	// Epoch is the epoch of the writer's claim. A record from any epoch but the current one is ignored.
	Epoch    uint64
	Claim    *Claim
	Resolves []Resolve
	Settles  []Settle

	// Barrier is the time up to which the releases were checked against the blocks. A message that is
	// due after it is not released.
	Barrier int64
	// Processors is the version of the processors that the releases went through.
	Processors uint64
	Releases   []Release

	// Refunds go with the settles, and Spends with the releases.
	Refunds []Refund
	Spends  []Spend

	// RemovesCancelled has the tracker remove some of the rows that large cancels by tag have left.
	RemovesCancelled bool
}

// Claim takes a partition over. It does so only if its record has a higher epoch than the last claim.
// The owner repeats its claim in the same epoch to change the settings.
type Claim struct {
	// Level is the format level by which the entries after the claim are read.
	Level level.Level
	Owner string
	Settings
}

// Settings are the deployment's settings that affect the tracker's state. They are part of the claim so
// that every replay changes to new values at the same place in the log.
type Settings struct {
	// History is how long final states are remembered.
	History int64
	// HistoryLimit is the most that the final states may take, in estimated bytes.
	HistoryLimit int64
	// IndexLimit is --index-limit: the estimated bytes at which new messages and holds are refused.
	IndexLimit int64
	// RetryFor is how long a message may keep failing before it is dead-lettered.
	RetryFor     int64
	AllowTargets []string
}

// Equal reports whether two sets of settings are the same.
func (s *Settings) Equal(other *Settings) bool {
	sameHistory := s.History == other.History && s.HistoryLimit == other.HistoryLimit
	return sameHistory && s.IndexLimit == other.IndexLimit && s.RetryFor == other.RetryFor &&
		slices.Equal(s.AllowTargets, other.AllowTargets)
}

// Resolve confirms a due time that came from a time zone. Instances may have different time zone
// databases, so the owner writes its own result to the log, and every instance takes that.
type Resolve struct {
	Seq uint64
	// Entry is the sequence of the entry or record that set the due time. The resolve is ignored if
	// the due time has been set again since.
	Entry uint64
	Due   int64
	// AfterTick is, for a series, how long after the run's tick Due is.
	AfterTick int64
}

// Verdict is what the owner decided about a message that came due. Its numbers are stored.
type Verdict uint8

// The verdicts.
const (
	Send       Verdict = iota // let the message leave
	Block                     // cancel it, because a block matches
	Filter                    // end it, because a processor dropped it
	DeadLetter                // dead-letter it with Fault
	Expire                    // end it if it has expired or run out of retries, and never send it
	Defer                     // put it off until Until
	Retry                     // put it off because of Fault, or dead-letter it after RetryFor
	Wait                      // leave it in place, and make its whole subject queue wait until Until
	Found                     // end it as delivered, because its target has it; Until is its due time
	// SetAside has it wait for the turn of a rate limit, out of the way of its subject's other messages.
	SetAside
	// SetAsideAndWait is the same, but those messages are not proposed before it.
	SetAsideAndWait
)

// Release proposes a verdict on a message. It takes effect only if, at the record's place in the
// log, the message is still waiting, is due, and is first in a subject queue that is not paused.
// Other messages that are set aside do not count as being ahead of it.
type Release struct {
	Seq     uint64
	Verdict Verdict
	Fault   *Fault
	Until   int64
}

// Outcome is what came of one attempt to send a message. Its numbers are stored.
type Outcome uint8

// The outcomes.
const (
	Accepted Outcome = iota // the target took the message
	Refused                 // it certainly did not arrive, and is tried again
	Unsure                  // it may have arrived, and is tried again
	Rejected                // it certainly did not arrive and never can, so it is dead-lettered
)

// Settle says what the target did with a message that was released.
type Settle struct {
	Seq     uint64
	Outcome Outcome
	// Fault is always set with Rejected, and may be set with Refused and Unsure.
	Fault *Fault
}
