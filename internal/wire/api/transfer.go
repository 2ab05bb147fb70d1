package api

// The verbs of the commands of the same names. Messages pass in frames of internal/wire/codec, and not in JSON.
const (
	Export = "export"
	Import = "import"
)

// MaxImported is how many messages one request may import.
const MaxImported = 2048

// ExportRequest asks a partition for the next of its pending messages.
type ExportRequest struct {
	Selection
	Partition int    `json:"partition"`
	From      uint64 `json:"from,omitempty"`
}

// Outcome is what became of a message to import.
type Outcome byte

// The outcomes. In a dry run a message is Imported if it would be.
const (
	Imported     Outcome = 'i'
	StillPending Outcome = 'p'
	HasEnded     Outcome = 'e'
	TooLarge     Outcome = 'l'
	Unknown      Outcome = '?'
)

// DeadLettered is the code of a Failure that asking again does not mend.
const DeadLettered = "dead_lettered"

// ImportReply has an Outcome for each message. Failure says why some are Unknown.
type ImportReply struct {
	Outcomes string `json:"outcomes"`
	Failure  *Error `json:"failure,omitempty"`
}
