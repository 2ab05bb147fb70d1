package model

import "github.com/nats-delayer/delayer/internal/wire/level"

// RawEntry is an entry as the log stores it, before its headers have been read.
type RawEntry struct {
	Seq uint64
	// Time is when the broker stored the entry.
	Time int64
	// Target is the subject to deliver to. It is empty in an entry that concerns every subject of the
	// partition: an admin command, or a cancel by tag.
	Target   string
	Header   map[string][]string
	BodySize int
	// Body is read only to find the ID of a message from a source.
	Body []byte
	// Admin is the decoded body, if the entry is an admin command.
	Admin *AdminCommand
}

// Entry says what an entry of the log asks for. The tracker makes it from a RawEntry.
//
// The cancels apply first, even if the rest of the entry is refused. After them comes at most one
// of an admin command, a new message and a move. The hold applies last.
type Entry struct {
	Seq  uint64
	Time int64
	// Subject is the target. It is empty in an entry that concerns every subject of the partition.
	Subject string

	CancelIDs  []string
	CancelTags []string
	// Hold is how long the cancels also catch messages that arrive later.
	Hold int64

	// Move is the ID of an earlier message that gets Due as its new due time.
	Move string
	// Due is the due time of the new message, or of the message that is moved.
	Due int64
	// Zoned is set if Due came from the time zone database, so that a Resolve has to confirm it.
	Zoned bool
	// Jitter is the most that is added to Due.
	Jitter int64

	// Content is set if the entry is itself a message, whether it is scheduled or refused.
	Content *Content
	// Keep is set if a pending message with the same ID stays, and the new message gives way.
	Keep bool
	// Beside is set if the pending messages with the same ID stay, and the new message is scheduled too.
	Beside bool
	// Fault is set if the message is refused. It then becomes a dead letter.
	Fault *Fault
	// Imported is set if the message comes from an export. It gives way to a message with the same ID
	// that is pending, or that ended at or after Scheduled.
	Imported bool
	// Scheduled is when an imported message was stored in the deployment that it came from.
	Scheduled int64
	// Spared is set if an imported message was pending although a hold covered it. No hold catches it.
	Spared bool

	// Admin is set if the entry is an admin command.
	Admin *AdminCommand
	// Sourced is set if the entry is a message of a user's stream that has not applied before.
	Sourced Sourced

	// Ask is the address of a request that waits for the result. It comes back in an Answer.
	Ask string
}

// AdminKind says what an admin command does. Its numbers are stored.
type AdminKind uint8

// The kinds of admin command.
const (
	PauseSubjects  AdminKind = iota // stop deliveries to the subjects that match Pattern
	ResumeSubjects                  // end the pause that has exactly this Pattern
	CancelEach                      // cancel the messages in Seqs
	MoveEach                        // move the messages in Seqs to Due
	SetSources                      // at level 1, replace the defaults of all sources with Sources
	AddHolds                        // put Holds in force, without cancelling the messages that are pending
	SetReadings                     // replace the readings with Readings, unless the partition has had Version or a later one
)

// AdminCommand is an operator's entry in a partition's log. It may concern any of its subjects.
type AdminCommand struct {
	// Level is the format level of the command's writer. Zero means the current level.
	Level level.Level
	Kind  AdminKind
	// Pattern is the subject pattern to pause or resume.
	Pattern string
	// Seqs are the messages to cancel or move.
	Seqs []uint64
	// Due is the time to move the messages to. Each message gets up to Jitter added to it.
	Due     int64
	Jitter  int64
	Sources []SourceDefaults
	// Holds are the holds that an import brings.
	Holds []Hold

	Version  uint64
	Readings []Reading
}

// Pause stops deliveries to every subject that matches a pattern.
type Pause struct {
	Pattern string
	Since   int64
}
