package model

// Effects lists what applying one entry or record decided. The tracker reuses it, so it is valid
// only until the next entry or record is applied.
type Effects struct {
	// Released are the messages that the owner must now send, in this order.
	Released []Message
	// Answers go to the requests that wait for them.
	Answers []Answer
	// Cancels are written to the cancellation bucket as cancel records.
	Cancels []CancelResult
	// NoLongerAside are the sequences of the messages that were set aside, and no longer are.
	NoLongerAside []uint64
	// Spent has the keys of rate limits that have spent turns, or whose rate has changed.
	Spent []SpentKeys

	// The other fields are for the body store and the checkpoints, which handle them in this order.

	// Kept is set if the entry became a row, so that its headers and body must be kept.
	Kept bool
	// Changed are the sequences of the rows that changed.
	Changed []uint64
	// Gone are the rows that were removed.
	Gone []GoneRow
}

// GoneRow identifies a row that was removed, because its message does not have to be sent any more.
type GoneRow struct {
	Seq  uint64
	Size int
}

// Result is what came of a cancel or a move.
type Result uint8

// The results.
const (
	NotFound Result = iota // there is no such message, or it ended in another way without leaving
	Done                   // the message is cancelled, or was moved
	TooLate                // the message has left, or may have
)

// Answer is the result of an entry that had an Ask. It is final. If the entry met a message that was
// in flight, the answer comes with the record that settles that message.
type Answer struct {
	Ask string
	// Done and TooLate count the messages for which the entry's cancels or moves had that result.
	Done    int
	TooLate int
	// Message is the message that the entry scheduled, or else the last message that it met. Its
	// State is zero if there was none.
	Message Message
	// Refusal says why the entry was refused, if it was.
	Refusal *Fault
}

// CancelResult is the final result of a cancel for one message or ID.
type CancelResult struct {
	Subject string
	ID      string
	// Seq is the message's sequence, or zero if there was no such message.
	Seq    uint64
	Result Result
	// By is one of ByID, ByTag, ByHold and ByBlock.
	By string
	// Position is the sequence of the entry or record that decided the result, and At is the log time there.
	Position uint64
	At       int64
}

// The ways in which a message can be cancelled. Cancel records store these words.
const (
	ByID    = "id"
	ByTag   = "tag"
	ByHold  = "hold"
	ByBlock = "block"
)
