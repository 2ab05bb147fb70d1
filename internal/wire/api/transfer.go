package api

import (
	"cmp"
	"time"
)

// The verbs behind "delayer export" and "delayer import". The messages travel in the binary frames
// of package codec, and not in JSON.
const (
	Export = "export"
	Import = "import"
	// ImportControls is a verb of its own, because permission to import messages must not also allow
	// stopping them.
	ImportControls = "import-controls"
)

// MaxImported is how many messages or controls one request may import.
const MaxImported = 2048

// ExportRequest asks a partition for a page of its pending messages, starting at the sequence From.
type ExportRequest struct {
	Selection
	Partition int    `json:"partition"`
	From      uint64 `json:"from,omitempty"`
	// Format is the newest format of an export that the asker knows. The first release leaves it out.
	Format int `json:"format,omitempty"`
	// Part, if set, asks for a ControlsPage instead of messages. The selection does not apply to it.
	Part ExportPart `json:"part,omitempty"`
	// After is the Next of the previous ControlsPage.
	After string `json:"after,omitempty"`
}

// ExportPart names some of a deployment's controls.
type ExportPart string

// The parts of an export besides its messages. Only the holds belong to a partition.
const (
	ProcessorsPart ExportPart = "processors"
	PausesPart     ExportPart = "pauses"
	BlocksPart     ExportPart = "blocks"
	// HoldsPart includes the runs that were skipped or sent early.
	HoldsPart ExportPart = "holds"
)

// ControlsPage is the reply to an ExportRequest for a part. Next is empty on the last page.
type ControlsPage struct {
	Controls []Control `json:"controls"`
	Next     string    `json:"next,omitempty"`
}

// Control is something besides a message that decides what is delivered. Exactly one field is set. Its
// JSON is also its line in an export.
type Control struct {
	Processors *File          `json:"processors,omitempty"`
	Pause      *PauseRequest  `json:"pause,omitempty"`
	Block      *ExportedBlock `json:"block,omitempty"`
	Hold       *ExportedHold  `json:"hold,omitempty"`
	SkippedRun *ExportedHold  `json:"skipped_run,omitempty"`
	SentRun    *ExportedHold  `json:"sent_run,omitempty"`
}

// AnyHold returns whichever of Hold, SkippedRun and SentRun is set, or nil. A tracker keeps all three as
// holds.
func (c *Control) AnyHold() *ExportedHold { return cmp.Or(c.Hold, c.SkippedRun, c.SentRun) }

// ExportedBlock is a key of the cancellation bucket. Its value is in Value if it is text, and otherwise
// in ValueBase64.
type ExportedBlock struct {
	Key         string `json:"key"`
	Value       string `json:"value,omitempty"`
	ValueBase64 []byte `json:"value_base64,omitempty"`
	// Until is zero if the block has no end.
	Until time.Time `json:"until,omitzero"`
}

// Bytes returns a copy of the value.
func (b *ExportedBlock) Bytes() []byte { return append([]byte(b.Value), b.ValueBase64...) }

// ExportedHold is a hold on either an ID or a tag.
type ExportedHold struct {
	// Subject is empty if a tag is held on every subject.
	Subject string    `json:"subject,omitempty"`
	ID      string    `json:"id,omitempty"`
	Tag     string    `json:"tag,omitempty"`
	Until   time.Time `json:"until"`
}

// ImportControlsRequest puts blocks and holds in force, and marks runs as skipped or sent. Processors and
// pauses have verbs of their own. The reply is an ImportReply.
type ImportControlsRequest struct {
	Controls []Control `json:"controls"`
	DryRun   bool      `json:"dry_run,omitempty"`
	// Receipt, if it is not empty, identifies the request. If the request is repeated, a block that has
	// been removed since then stays removed.
	Receipt string `json:"receipt,omitempty"`
}

// Outcome says what an import did with one message or control.
type Outcome byte

// The outcomes. In a dry run, Imported means that the message would be imported. For a control,
// StillPending means that it is in force already.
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

// ImportReply has one Outcome byte for each message or control. If some are Unknown, Failure says why.
type ImportReply struct {
	Outcomes string `json:"outcomes"`
	Failure  *Error `json:"failure,omitempty"`
}
