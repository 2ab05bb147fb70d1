// Package tracker is a deterministic delay queue: the state machine that knows which messages wait,
// until when, and how each one ended.
//
// Its state depends only on the log that is applied to it. It does no I/O, reads no clock and starts no
// goroutine, so every program that applies the same log reaches the same state, and gives the same
// answers. The log has two kinds of message:
//
//   - An entry comes from a publisher. It schedules a message, or cancels one.
//   - A record comes from the one program that sends the messages. It releases messages before they
//     are sent, and settles them afterwards by saying what the target did.
//
// Putting both in one order is what makes the result of a cancel true. A cancel that comes before the
// release has won. A cancel that comes after it waits for the settle.
//
// Programs use [Tracker]. The other types with methods, [Partition], [Restorer] and [HistoryLoader],
// give delayer's sidecar the same state machine with all of its features. They are not part of the
// public API.
//
// # Reading the source
//
// The files in testdata state the rules as examples. The code is in these files:
//
//	partition.go   the state
//	admit.go       reads an entry's headers, and decides whether its message is refused
//	entry.go       applies an entry, and schedules or replaces a message
//	debounce.go    bounds how long replacements put off a delivery
//	retry.go       recognizes a retry that is stored twice
//	cancel.go      decides cancels and moves
//	tags.go        cancels by tag, and removes the rows of a large cancel in steps
//	holds.go       keeps the cancels that also catch later messages
//	admin.go       applies pauses and bulk changes
//	due.go         proposes what to release next
//	record.go      applies a record, and a new owner's claim
//	release.go     decides whether a message that came due leaves
//	aside.go       sets aside the messages that wait for the turn of a rate limit
//	spent.go       remembers the turns that have been spent
//	settle.go      applies what the target did
//	end.go         gives a message its final state
//	series.go      moves a series from one run to the next
//	runs.go        answers for a single run of a series
//	get.go         finds a message by its ID
//	query.go       counts and lists messages
//	snapshot.go    takes the state apart for a checkpoint
//	restore.go     puts it together again
//	late_history.go  works on until the history has been read too
//
// The rules keep their data in three packages under internal: queue orders the messages, rows stores
// them, and history remembers how they ended.
package tracker
