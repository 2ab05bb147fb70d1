// Package tracker is the state machine of one partition: which messages wait, until when, and how
// each one ended.
//
// Its state is a function of the entries and records applied to it, in log order, and of nothing
// else. It does no I/O, reads no clock and starts no goroutine, so every instance that replays a
// log reaches the same state and gives the same answers. Times are Unix nanoseconds of the
// broker's clock. A Tracker is not safe for concurrent use.
package tracker
