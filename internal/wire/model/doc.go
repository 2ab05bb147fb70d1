// Package model holds the data types that the tracker shares with the rest of delayer: messages,
// the entries and records of the log, their effects, the parts of a snapshot, and queries.
//
// The rules that act on these types are in package tracker, and their stored forms are in package
// codec. Keeping the types here lets the other packages use them without importing the tracker.
//
// Every time is in Unix nanoseconds of the broker's clock, and every duration is in nanoseconds.
// A sequence is a position in the log. A message is identified by the sequence of the entry that
// scheduled it.
package model

import "math"

// Never is the time of something that is not going to happen. It is later than every other time.
const Never = math.MaxInt64
