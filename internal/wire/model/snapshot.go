package model

// SnapshotHead is the part of a tracker's state that does not grow with the number of pending
// messages. The whole state is the head, the rows, the holds and the final states.
type SnapshotHead struct {
	// Now is the log time.
	Now int64
	// Applied is the sequence of the last entry or record that was applied.
	Applied uint64
	// LastRecord is the sequence of the last record.
	LastRecord uint64

	Epoch     uint64
	Claim     Claim
	ClaimedAt int64

	// Ended counts the messages that have ended since the start of the log.
	Ended StateCounts
	// Forgotten is how many of their final states the history no longer holds.
	Forgotten uint64

	// InFlight lists the messages that are released and not yet settled, by sequence.
	InFlight []InFlight
	// OpenAnswers are the answers so far of the entries that wait for a settle.
	OpenAnswers []Answer
	// Backoffs lists the subject queues whose targets refuse messages, by subject.
	Backoffs []Backoff
	Pauses   []Pause
	Sources  Sources

	// TagCancels lists the large cancels by tag whose rows are still being removed. NextCancelled is the
	// sequence from which the next record looks for those rows. PassBegan is the position in the log at
	// which the records began their current pass over the rows.
	TagCancels    []TagCancel
	NextCancelled uint64
	PassBegan     uint64

	// Spent lists the keys of rate limits that have turns missing.
	Spent []SpentKeys
}

// TagCancel says that the waiting messages with a tag are cancelled, if they came before the entry at Seq.
type TagCancel struct {
	// Subject is empty if the cancel covers every subject.
	Subject string
	Tag     string
	Seq     uint64
}

// InFlight is a message that is released and not yet settled.
type InFlight struct {
	Seq        uint64
	ReleasedAt int64
	// Postponed lists the actions that wait for the settle, in log order.
	Postponed []PostponedAction
}

// PostponedAction is a cancel, a move, a replacement or a pause that waits for a message's settle.
type PostponedAction struct {
	// Kind is the tracker's number for the kind of action. It is at most MaxActionKind.
	Kind uint8
	// Answer is the position, counted from 1, of the action's answer among the head's open answers.
	// It is zero if no request waits for the result.
	Answer int
	// Due is the new due time of a move.
	Due int64
	// UnresolvedBy is the value that a move gives the Row's field of the same name.
	UnresolvedBy uint64
}

// MaxActionKind is the highest value of [PostponedAction.Kind].
const MaxActionKind = 5

// Backoff is the state of a subject queue whose target refuses messages.
type Backoff struct {
	Subject string
	// Since and Last are the times of the first and the latest of the consecutive refusals.
	Since int64
	Last  int64
	// NotBefore is when the target may be tried again.
	NotBefore int64
	Reason    string
}

// Hold is a cancel that also catches the messages which arrive later, until a given time.
type Hold struct {
	// Subject is empty if the hold covers every subject.
	Subject string
	// Text is a tag if IsTag is set, and otherwise an ID.
	Text  string
	IsTag bool
	Until int64
}
