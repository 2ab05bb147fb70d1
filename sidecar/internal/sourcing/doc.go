// Package sourcing makes sure that each message of a source is taken once.
//
// The server copies the messages of a user's stream, the origin, into the log. It may copy a message again,
// drop one, or stop at one. A partition ignores a repeat by itself (tracker/sources.go). This package does
// the rest. The [Keeper] works in rounds, and keeps all that it knows in the ledger:
//
//  1. It brings the partitions and the log's config up to date with the ledger (publish.go).
//  2. It reads the log's headers, and notes the gaps between the sequences that were copied (scan.go).
//  3. It notices an origin that was created again or restored (origin.go, lostend.go and replace.go).
//  4. It decides whether the server has dropped the origin's newest messages, or is stuck (tail.go).
//  5. It asks the origin what lies in each gap (gaps.go), and fetches what is missing (fetch.go).
//  6. It replaces the readings that have to end (readings.go).
//
// A reading is one pass of the server over an origin, for one source. Every change is made in the same way:
// the reading is closed, what it took is written down, and a new reading takes the rest. That serves a new
// filter or target, a new origin, and a message that the server cannot get past.
//
// One instance runs the rounds, but safety does not depend on that. The ledger is stored by compare-and-set
// before anything that follows from it is announced, and the partitions ignore a repeated or late entry.
package sourcing
