package api

// The verbs behind "delayer export" and "delayer import". The messages travel in the binary frames
// of package codec, and not in JSON.
const (
	Export = "export"
	Import = "import"
)

// MaxImported is how many messages one request may import.
const MaxImported = 2048

// ExportRequest asks a partition for a page of its pending messages, starting at the sequence From.
type ExportRequest struct {
	Selection
	Partition int    `json:"partition"`
	From      uint64 `json:"from,omitempty"`
}

// Outcome says what an import did with one message.
type Outcome byte

// The outcomes. In a dry run, Imported means that the message would be imported.
const (
	Imported     Outcome = 'i'
	StillPending Outcome = 'p'
	HasEnded     Outcome = 'e'
	TooLarge     Outcome = 'l'
	Unknown      Outcome = '?'
)

// DeadLettered is the code of an import's Failure when a message became a dead letter. Repeating
// the request does not help.
const DeadLettered = "dead_lettered"

// ImportReply has one Outcome byte for each message. If some are Unknown, Failure says why.
type ImportReply struct {
	Outcomes string `json:"outcomes"`
	Failure  *Error `json:"failure,omitempty"`
}
